package follow

import (
	"net/netip"
	"slices"
)

// stillListens returns the paths of the fields that wait for an address, and whose workload has its port open.
// A socket outlives its address. A port that NAT publishes on every local address has none, but answers on loopback.
func (tracked TrackedFields) stillListens(probe Probe) map[string]bool {
	listens := map[string]bool{}
	for _, field := range tracked {
		isOpenOn := func(addr netip.Addr) bool {
			return addr.IsValid() && ServesAny(probe, field.Protocols, netip.AddrPortFrom(addr, field.Port)) != No
		}
		if !field.Goal.IsValid() && field.Port != 0 {
			listens[field.Path] = slices.ContainsFunc([]netip.Addr{field.At, field.origin(), loopback}, isOpenOn)
		}
	}
	return listens
}

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})
