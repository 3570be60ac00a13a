package netwatch

import (
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// RouteTo returns the route that a packet to addr takes at this instant. It is zero if there is none.
func RouteTo(addr netip.Addr) netlink.Route {
	if routes, _ := netlink.RouteGet(addr.AsSlice()); len(routes) > 0 {
		return routes[0]
	}
	return netlink.Route{}
}

// IsLocal reports that the host takes packets for addr at this instant, by an address or by a route. A shadow does not count.
func IsLocal(addr netip.Addr) bool { return RouteTo(addr).Type == unix.RTN_LOCAL }

// DescribeRoute spells a route as `ip route` does. Link may be empty.
func DescribeRoute(r netlink.Route, link string) string {
	text := "default"
	if r.Dst != nil && !r.Dst.IP.IsUnspecified() {
		text = r.Dst.String()
	}
	if r.Gw != nil {
		text += " via " + r.Gw.String()
	}
	if link != "" {
		text += " dev " + link
	}
	if r.Table != unix.RT_TABLE_MAIN && r.Table != unix.RT_TABLE_UNSPEC {
		text += fmt.Sprint(" table ", r.Table)
	}
	return text
}

// DescribeRouteTo spells the entry of the routing table that a packet to addr takes over a link.
func DescribeRouteTo(addr netip.Addr, link string) string {
	entry := netlink.Route{Gw: RouteTo(addr).Gw}
	if entries, _ := netlink.RouteGetWithOptions(addr.AsSlice(), &netlink.RouteGetOptions{FIBMatch: true}); len(entries) > 0 {
		entry.Dst, entry.Table = entries[0].Dst, entries[0].Table
	}
	return DescribeRoute(entry, link)
}
