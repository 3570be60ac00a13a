package registrar

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/readdress/readdress/netwatch"
)

// connectTimeout is ample for a connection that never leaves the host.
const connectTimeout = 250 * time.Millisecond

// A probe asks the kernel where workloads answer. It asks each question once,
// so it serves for one round. It is safe for concurrent use.
type probe struct {
	listeners func(netwatch.Protocol) map[uint16][]netwatch.Listener
	locate    func(netip.Addr) location
	connects  func(netip.AddrPort) bool
}

type location struct {
	link   int
	usable bool
}

func newProbe(ctx context.Context, network netwatch.Snapshot) probe {
	return probe{
		listeners: memoize(func(protocol netwatch.Protocol) map[uint16][]netwatch.Listener {
			table, _ := netwatch.Listeners(protocol) // a kernel without sock_diag leaves us to connect
			return table
		}),
		locate: memoize(func(addr netip.Addr) location {
			link, usable := network.Find(addr)
			return location{link.Index, usable}
		}),
		connects: memoize(func(at netip.AddrPort) bool {
			conn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", at.String())
			return err == nil && conn.Close() == nil
		}),
	}
}

func (p probe) Usable(addr netip.Addr) bool { return p.locate(addr).usable }

func (p probe) Serves(protocol netwatch.Protocol, at netip.AddrPort) bool {
	where := p.locate(at.Addr())
	for _, l := range p.listeners(protocol)[at.Port()] {
		if l.Accepts(at.Addr(), where.link) {
			return true
		}
	}
	// A port that NAT publishes has no socket here.
	return protocol == netwatch.TCP && where.usable && p.connects(at)
}

func (p probe) IsBound(protocol netwatch.Protocol, at netip.AddrPort) bool {
	return slices.ContainsFunc(p.listeners(protocol)[at.Port()], func(l netwatch.Listener) bool { return l.Addr == at })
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
