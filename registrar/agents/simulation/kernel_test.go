package simulation

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/internal/nft"
	"github.com/readdress/readdress/registrar/problem"
)

var (
	addressA = netip.MustParseAddr("10.1.0.10")
	addressB = netip.MustParseAddr("10.1.0.20")
	addressC = netip.MustParseAddr("10.1.0.30")
	// deadEnd is a lease on a VLAN that leads nowhere.
	deadEnd = netip.MustParseAddr("10.3.0.10")
	onEth1  = netip.MustParseAddr("10.2.0.10")
)

// A network is the host's kernel.
type network struct {
	// eth0 is the lease, and is zero between two. The host also has onEth1, and link is the one that client_interface names.
	eth0 netip.Addr
	link string
	// routedAt is when the lease gets its route, and droppedUntil until when all packets are lost.
	routedAt, droppedUntil time.Time

	// goodbye is what the kernel does for one, since steeredAt. Its port has been closed since closedAt.
	goodbye             *nft.Goodbye
	steeredAt, closedAt time.Time
}

func (n *network) has(addr netip.Addr) bool {
	return addr.IsValid() && (addr == n.eth0 || addr == onEth1)
}

// binding returns the address that the services and agents belong on, or zero.
func (n *network) binding() netip.Addr {
	if n.link == "eth1" {
		return onEth1
	}
	return n.eth0
}

// isRouted reports that packets from an address of the host reach the other hosts, and that theirs come back.
func (n *network) isRouted(addr netip.Addr) bool {
	now := time.Now()
	return n.has(addr) && addr != deadEnd && !now.Before(n.droppedUntil) && (addr == onEth1 || !now.Before(n.routedAt))
}

// maySend is isRouted for a socket that is bound to an address, which a shadow helps.
func (n *network) maySend(from netip.Addr) bool {
	return n.isRouted(from) || n.goodbye != nil && n.goodbye.Lost == from && n.isRouted(n.goodbye.From)
}

func (n *network) isSteered() bool {
	return n.goodbye != nil && time.Since(n.steeredAt) < 30*time.Second
}

func (n *network) isCut(from netip.Addr) bool {
	return n.isSteered() && len(n.goodbye.Cut) > 0 && (!n.goodbye.CutFrom.IsValid() || n.goodbye.CutFrom == from)
}

// isClosedTo reports that other hosts can't call a process, since it has started behind a closed port.
func (n *network) isClosedTo(p *process) bool {
	return p != nil && n.isSteered() && n.goodbye.Closed != 0 && !p.startedAt.Before(n.closedAt)
}

func (n *network) snapshot() netwatch.Snapshot {
	link := func(index int, name string, addr netip.Addr) netwatch.Link {
		l := netwatch.Link{Index: index, Name: name, Up: true, Carrier: true}
		if addr.IsValid() {
			l.Addresses = []netwatch.Address{{Prefix: netip.PrefixFrom(addr, 24), Global: true, Leased: addr != onEth1}}
		}
		return l
	}
	return netwatch.Snapshot{Links: []netwatch.Link{link(2, "eth0", n.eth0), link(3, "eth1", onEth1)}}
}

func (s system) Connects(ctx context.Context, from netip.Addr, to netip.AddrPort) bool {
	return s.call(ctx, "connect"+to.String()+from.String(), func() error {
		if !from.IsValid() {
			from = s.binding()
		}
		if !s.isRouted(from) || !s.cluster.answersAt(to.Addr()) {
			return errHangs
		}
		return nil
	}) == nil
}

func (s system) Lookup(ctx context.Context, name string) (addrs []netip.Addr) {
	_ = s.call(ctx, "lookup", func() error {
		if addr, err := netip.ParseAddr(name); err == nil {
			addrs = []netip.Addr{addr}
		} else if s.isRouted(s.binding()) && !time.Now().Before(s.cluster.dnsDownUntil) {
			addrs = slices.Clone(s.cluster.inDNS)
		}
		return nil
	})
	return addrs
}

func (s system) Listener(port uint16) uint32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	agents := map[uint16]*supervisor{gossipPort: s.consul, nomadPort: s.nomad.supervisor}
	if agent := agents[port]; agent != nil && agent.process != nil && !agent.process.isDeaf {
		return agent.process.socket
	}
	return 0
}

func (s system) SaysGoodbye() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.goodbye != nil
}

func (s system) GoodbyeShadow() netip.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.goodbye, new(nft.Goodbye)).Lost
}

func (system) DeadRoute(netwatch.Snapshot, netip.Addr) problem.Problem { return problem.Problem{} }
func (system) Listens(context.Context, string) bool                    { return true }
func (system) Dialed() ([]netip.Addr, error)                           { return nil, nil }
func (system) MayHaveConnections(netip.Addr, []uint16) bool            { return true }
