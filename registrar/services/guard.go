package services

import (
	"context"
	"net/netip"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/internal/probe"
	"github.com/readdress/readdress/registrar/services/follow"
)

// A Guard tells where workloads answer, for registrations that are not Consul's. It asks each question once, and is safe for concurrent use.
type Guard struct{ probe *probe.Probe }

// NewGuard returns a Guard of a network as it is now.
func NewGuard(ctx context.Context, network netwatch.Snapshot) Guard {
	return Guard{probe.New(ctx, network)}
}

// CutsOff reports a port that answers on an old address, and not on its successor.
func (g Guard) CutsOff(old netip.AddrPort, successor netip.Addr) bool {
	return follow.CutsOff(g.probe, old, successor)
}

// AnswersOnlyHere reports a TCP port that a workload of this host listens on, and that no next holder of a lost address answers on.
func (g Guard) AnswersOnlyHere(lost netip.AddrPort, successor netip.Addr) bool {
	isHere := g.probe.IsBound(netwatch.TCP, lost) == follow.Yes ||
		successor.IsValid() && g.probe.Serves(netwatch.TCP, netip.AddrPortFrom(successor, lost.Port())) == follow.Yes
	return isHere && g.probe.ServedElsewhere(lost) == follow.No
}
