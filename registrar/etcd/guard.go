package etcd

import (
	"net/netip"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/services/follow"
)

// answersOnlyHere reports a TCP port that a workload of this host listens on, and that no next holder of a lost address answers on.
func answersOnlyHere(ports follow.Probe, lost netip.AddrPort, successor netip.Addr) bool {
	isHere := ports.IsBound(netwatch.TCP, lost) == follow.Yes ||
		successor.IsValid() && ports.Serves(netwatch.TCP, netip.AddrPortFrom(successor, lost.Port())) == follow.Yes
	return isHere && ports.ServedElsewhere(lost) == follow.No
}
