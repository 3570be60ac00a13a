package netwatch

import (
	"net"
	"net/netip"
)

// sharedSpace is that of carrier-grade NAT, and of VPNs such as Tailscale.
var sharedSpace = netip.MustParsePrefix("100.64.0.0/10")

// IsPrivate reports an address that can't be reached from the internet. A wildcard can.
func IsPrivate(addr netip.Addr) bool {
	return addr.IsPrivate() || sharedSpace.Contains(addr) || addr.IsLoopback() || addr.IsLinkLocalUnicast()
}

// Exposes reports that what is on from would become public by a move to to.
func Exposes(from, to netip.Addr) bool { return IsPrivate(from) && !IsPrivate(to) }

// AddrOf converts an address of the netlink library. It is zero for nil.
func AddrOf(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}
