// Package probe asks the kernel who answers on a port: yes, no, or unknown.
package probe

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/services/follow"
)

const (
	// connectTimeout is ample for a connection that never leaves the host.
	connectTimeout = 250 * time.Millisecond
	// remoteTimeout allows for one lost packet on the way to another machine.
	remoteTimeout = 1200 * time.Millisecond
	// rehearsalTimeout is for a busy host. A plan has no later round that would correct it.
	rehearsalTimeout = 2 * time.Second
	// atOnce bounds the connections that are open. A firewall can make each wait for its timeout.
	atOnce = 256
)

// AnyLocal is an address of every host, on which nobody would publish a port.
// So one that answers there is published on all.
var AnyLocal = netip.AddrFrom4([4]byte{127, 73, 23, 1})

// A Probe is a follow.Probe that asks each question once. It is safe for concurrent use.
type Probe struct {
	network netwatch.Snapshot
	// dropped holds the ports where a connection has timed out. Those that Fresh returns share it.
	dropped *sync.Map
	err     atomic.Pointer[error]
	// rehearses says that an address which the host lacks may be one that it is about to get.
	rehearses bool

	// listeners returns a table that has at least this port.
	listeners   func(netwatch.Protocol, uint16) socketTable
	locate      func(netip.Addr) location
	connects    func(netip.AddrPort) follow.Answer
	certificate func(netip.AddrPort) shown
}

// A socketTable holds the listening sockets by port. It is nil if it could not be read.
type socketTable map[uint16][]netwatch.Listener

type location struct {
	link   netwatch.Link
	usable bool
}

// New returns a Probe of a network. Once ctx has ended, what takes a connection is unknown.
func New(ctx context.Context, network netwatch.Snapshot) *Probe {
	p := &Probe{network: network, dropped: &sync.Map{}}
	whole := memoize(func(protocol netwatch.Protocol) socketTable { return p.table(netwatch.Listeners(protocol)) })
	p.listeners = func(protocol netwatch.Protocol, _ uint16) socketTable { return whole(protocol) }
	p.locate = memoize(func(addr netip.Addr) location {
		link, address := network.Find(addr)
		return location{link, link.Carries(address)}
	})
	p.connects = memoize(func(at netip.AddrPort) follow.Answer {
		switch {
		case p.rehearses:
			return p.connect(ctx, at, rehearsalTimeout)
		case p.Usable(at.Addr()):
			return p.connect(ctx, at, connectTimeout)
		}
		return p.connect(ctx, at, remoteTimeout)
	})
	p.certificate = memoize(func(at netip.AddrPort) shown { return p.handshake(ctx, at) })
	return p
}

// ForRehearsal is New for a plan.
func ForRehearsal(ctx context.Context, network netwatch.Snapshot) *Probe {
	p := New(ctx, network)
	p.rehearses = true
	return p
}

// ForOneService is New for a few ports. It asks about each by itself, and so costs the same however many sockets there are.
func ForOneService(ctx context.Context, network netwatch.Snapshot) *Probe {
	type question struct {
		protocol netwatch.Protocol
		port     uint16
	}
	p := New(ctx, network)
	one := memoize(func(q question) socketTable {
		listeners, err := netwatch.ListenersOn(q.protocol, q.port)
		return p.table(socketTable{q.port: listeners}, err)
	})
	p.listeners = func(protocol netwatch.Protocol, port uint16) socketTable { return one(question{protocol, port}) }
	return p
}

// Fresh is ForOneService, but does not wait again for a port that a firewall drops.
func (p *Probe) Fresh(ctx context.Context) *Probe {
	next := ForOneService(ctx, p.network)
	next.dropped, next.locate = p.dropped, p.locate
	return next
}

// WithoutConnecting returns a Probe that takes a port with no socket for closed.
func (p *Probe) WithoutConnecting() *Probe {
	return &Probe{
		listeners: p.listeners, locate: p.locate,
		connects:    func(netip.AddrPort) follow.Answer { return follow.No },
		certificate: func(netip.AddrPort) shown { return shown{} },
	}
}

// Err returns why an answer was unknown, unless that was only for the context's ending.
func (p *Probe) Err() error {
	if err := p.err.Load(); err != nil {
		return *err
	}
	return nil
}

// Usable implements follow.Probe.
func (p *Probe) Usable(addr netip.Addr) bool { return p.locate(addr).usable }

// Serves implements follow.Probe.
func (p *Probe) Serves(protocol netwatch.Protocol, at netip.AddrPort) follow.Answer {
	where := p.locate(at.Addr())
	inTable := p.listeners(protocol, at.Port()).has(at.Port(), func(l netwatch.Listener) bool { return l.AcceptsOn(at.Addr(), where.link) })
	switch {
	case inTable == follow.Yes || protocol != netwatch.TCP:
	case where.usable:
		return p.connects(at) // a port that NAT publishes has no socket here
	case p.rehearses && where.link.Index == 0 && at.Addr().Is4():
		return p.connects(netip.AddrPortFrom(AnyLocal, at.Port()))
	}
	return inTable
}

// TimedOut reports a port that has neither taken a connection nor refused it.
func (p *Probe) TimedOut(at netip.AddrPort) bool {
	_, isDropped := p.dropped.Load(at)
	return isDropped
}

// IsBound implements follow.Probe.
func (p *Probe) IsBound(protocol netwatch.Protocol, at netip.AddrPort) follow.Answer {
	return p.listeners(protocol, at.Port()).has(at.Port(), func(l netwatch.Listener) bool { return l.Addr == at })
}

// ServedElsewhere implements follow.Probe.
func (p *Probe) ServedElsewhere(at netip.AddrPort) follow.Answer { return p.connects(at) }

func (t socketTable) has(port uint16, match func(netwatch.Listener) bool) follow.Answer {
	if t == nil {
		return follow.Unknown
	}
	return follow.YesIf(slices.ContainsFunc(t[port], match))
}

func (p *Probe) table(table socketTable, err error) socketTable {
	switch {
	case err == nil:
		return table
	case isAny(err, syscall.ENOENT, syscall.EPROTONOSUPPORT, syscall.EAFNOSUPPORT, syscall.EOPNOTSUPP):
		return socketTable{} // a kernel without sock_diag will never tell, and leaves us to connect
	default:
		p.err.Store(&err)
		return nil
	}
}

func (p *Probe) connect(ctx context.Context, at netip.AddrPort, patience time.Duration) follow.Answer {
	if p.TimedOut(at) {
		return follow.No
	}
	conn, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, "tcp", at.String())
	timeout, isNetError := errors.AsType[net.Error](err)
	switch {
	case err == nil:
		_ = conn.Close()
		return follow.Yes
	case isAny(err, syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.EHOSTUNREACH, syscall.ENETUNREACH, syscall.EPERM, syscall.EACCES):
		return follow.No
	case ctx.Err() != nil:
		return follow.Unknown
	case isNetError && timeout.Timeout():
		p.dropped.Store(at, nil)
		return follow.No
	default:
		p.err.Store(&err)
		return follow.Unknown
	}
}

func isAny(err error, codes ...syscall.Errno) bool {
	code, _ := errors.AsType[syscall.Errno](err)
	return slices.Contains(codes, code)
}

// Guard puts each question to the guard, many at once.
func Guard[K comparable](probe follow.Probe, questions map[K]follow.Question) map[K]follow.GuardResult {
	results := make(map[K]follow.GuardResult, len(questions))
	var mu sync.Mutex
	var workers errgroup.Group
	workers.SetLimit(atOnce)
	for k, q := range questions {
		workers.Go(func() error {
			result := follow.Guard(q, probe)
			mu.Lock()
			defer mu.Unlock()
			results[k] = result
			return nil
		})
	}
	_ = workers.Wait() // none fails
	return results
}

func memoize[K comparable, V any](compute func(K) V) func(K) V {
	var mu sync.Mutex
	answers := map[K]func() V{}
	return func(question K) V {
		mu.Lock()
		answer, asked := answers[question]
		if !asked {
			answer = sync.OnceValue(func() V { return compute(question) })
			answers[question] = answer
		}
		mu.Unlock()
		return answer()
	}
}
