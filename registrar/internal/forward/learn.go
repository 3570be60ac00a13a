package forward

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/internal/nft"
	"github.com/readdress/readdress/registrar/internal/probe"
	"github.com/readdress/readdress/registrar/services/follow"
)

// connectsAtOnce bounds the file descriptors in use, and the time that ports behind a firewall take.
const connectsAtOnce = 128

// listeners holds the host's sockets, by protocol and port.
type listeners map[netwatch.Protocol]map[uint16][]netwatch.Listener

func readListeners() (listeners, error) {
	tcp, tcpErr := netwatch.Listeners(netwatch.TCP)
	udp, udpErr := netwatch.Listeners(netwatch.UDP)
	return listeners{netwatch.TCP: tcp, netwatch.UDP: udp}, errors.Join(tcpErr, udpErr)
}

func (l listeners) equal(other listeners) bool {
	return maps.EqualFunc(l, other, func(a, b map[uint16][]netwatch.Listener) bool { return maps.EqualFunc(a, b, slices.Equal) })
}

func newHost(network netwatch.Snapshot, sockets listeners) host {
	return host{network: network, listeners: sockets, targets: map[follow.Port]Target{}}
}

// A retry paces the attempts at a port that does not answer: every second at first, and in the end every ten.
type retry struct{ since, last time.Time }

func (r retry) isDue(now time.Time) bool {
	return now.Sub(r.last) >= min(now.Sub(r.since)/4, 10*time.Second)
}

func (r retry) tried(now time.Time) retry {
	if r.since.IsZero() {
		r.since = now
	}
	r.last = now
	return r
}

// learn fills in h.targets, for each place of each need. Afresh asks about published ports again.
func (f *Forwarder) learn(ctx context.Context, h host, afresh bool) {
	now, silent := time.Now(), map[netip.AddrPort]retry{}
	forwarded := f.State().Taken
	var traces []*trace
	for at, protocols := range f.ports() {
		t := &trace{at: at, protocols: protocols, targets: map[netwatch.Protocol]Target{}}
		plain := false
		for _, protocol := range protocols {
			p := follow.Port{Protocol: protocol, At: at}
			if old, known := f.targets[p]; known && h.isAlive(protocol, old) {
				t.targets[protocol], h.targets[p] = old, old
			}
			plain = plain || h.listensEverywhere(p) || h.targets[p].To == at
		}
		switch pace := f.silent[at]; {
		case plain:
		case !h.network.Has(at.Addr()):
			if f.dry && at.Addr().Is4() && !t.isAnswered() {
				t.isForeseen, traces = true, append(traces, t)
			}
		case !afresh && (t.isAnswered() || forwarded[follow.Port{Protocol: protocols[0], At: at}]):
		case afresh || pace.isDue(now):
			traces = append(traces, t)
		default:
			silent[at] = pace
		}
	}
	settings := sync.OnceValue(func() nft.Settings {
		inForce, _ := nft.InForce() // after a change of the mark, the rules still have the last one
		return nft.Settings{Mark: f.settings.Kernel.Mark | inForce.Mark}
	})
	each(traces, func(t *trace) { t.run(ctx, settings(), h, afresh) })
	for _, t := range traces {
		for _, protocol := range t.protocols {
			delete(h.targets, follow.Port{Protocol: protocol, At: t.at})
		}
		for protocol, target := range t.targets {
			h.targets[follow.Port{Protocol: protocol, At: t.at}] = target
		}
		if !t.isAnswered() {
			silent[t.at] = f.silent[t.at].tried(now)
		}
	}
	f.targets, f.silent = h.targets, silent
}

// ports returns every port that a workload may be on or move to, with TCP before UDP.
func (f *Forwarder) ports() map[netip.AddrPort][]netwatch.Protocol {
	ports := map[netip.AddrPort][]netwatch.Protocol{}
	add := func(at netip.AddrPort, protocols ...netwatch.Protocol) {
		ports[at] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(ports[at], protocols))))
	}
	for _, s := range f.services {
		for _, n := range s.Needs {
			for _, addr := range n.places(forwardsOf(s.ID, f.outcomes)) {
				add(n.on(addr), n.Protocols...)
			}
		}
	}
	for _, d := range f.draining {
		add(d.forward.Home, d.forward.Protocol)
	}
	return ports
}

func each[T any](items []T, do func(T)) {
	var group errgroup.Group
	group.SetLimit(connectsAtOnce)
	for _, item := range items {
		group.Go(func() error {
			do(item)
			return nil
		})
	}
	_ = group.Wait() // none fails
}

// A trace finds out where one port leads. It begins with what was known.
type trace struct {
	at        netip.AddrPort
	protocols []netwatch.Protocol
	targets   map[netwatch.Protocol]Target
	// isForeseen says that a plan asks about an address which the host does not have yet.
	isForeseen bool
}

// isAnswered goes by TCP where that is a protocol: it is the one that has no target until a container listens.
func (t *trace) isAnswered() bool { return t.targets[t.protocols[0]].To.IsValid() }

func (t *trace) run(ctx context.Context, settings nft.Settings, h host, afresh bool) {
	if t.isForeseen {
		t.foresee(ctx, settings, h)
		return
	}
	for _, protocol := range t.protocols {
		old, known := t.targets[protocol]
		if known && !afresh {
			continue
		}
		found, err := locate(ctx, settings, h, follow.Port{Protocol: protocol, At: t.at})
		switch {
		case known && found != old && !netwatch.IsLocal(t.at.Addr()):
			return // the address has gone just now, and with it the means to tell
		case err == nil && (found.LinkIndex != 0 || h.isAlive(protocol, found)):
			t.targets[protocol] = found
			if found == old && len(t.targets) == len(t.protocols) || found.To == t.at {
				return // TCP speaks for UDP here, which spares the workload a datagram
			}
		case err == nil, errors.Is(err, unix.ECONNREFUSED) && known && nft.Answers(ctx, old.To):
			delete(t.targets, protocol) // it is not published any more, as opposed to down for a moment
		}
	}
}

// foresee finds the container of a port that is published on every address, as CNI does for Nomad.
func (t *trace) foresee(ctx context.Context, settings nft.Settings, h host) {
	at := netip.AddrPortFrom(probe.AnyLocal, t.at.Port())
	for _, protocol := range t.protocols {
		found, err := locate(ctx, settings, h, follow.Port{Protocol: protocol, At: at})
		if err == nil && found.LinkIndex != 0 {
			t.targets[protocol] = found
		}
	}
}

func locate(ctx context.Context, settings nft.Settings, h host, p follow.Port) (t Target, err error) {
	if t.To, err = settings.Trace(ctx, p.Protocol, p.At); err != nil || t.To.Addr() == p.At.Addr() {
		return t, err
	}
	if t.To.Addr().IsLoopback() { // a rule for this host's own connections, which says nothing about others'
		return Target{To: p.At}, nil
	}
	return containerAt(h.network, t.To)
}

func containerAt(network netwatch.Snapshot, to netip.AddrPort) (t Target, err error) {
	t.To = to
	if t.Subnet, t.LinkIndex, err = nft.Locate(network, to.Addr()); err != nil {
		return t, err
	}
	t.LinkName = network.Link(t.LinkIndex).Name
	if t.LinkName == "" {
		return t, errors.New("its link is too new")
	}
	return t, nil
}
