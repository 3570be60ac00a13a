package follow

import (
	"net/netip"

	"github.com/readdress/readdress/netwatch"
)

// CutsOff is the guard's rule for a bare port, whose protocol is not known. In doubt it holds.
func CutsOff(probe Probe, old netip.AddrPort, successor netip.Addr) bool {
	next := netip.AddrPortFrom(successor, old.Port())
	return isLost(probe, netwatch.TCP, old, next) != No || isLost(probe, netwatch.UDP, old, next) != No
}
