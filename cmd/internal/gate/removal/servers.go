package removal

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/netwatch"
)

// servers blocks if the address would take the last route to a Consul server with it. Like catalog, it asks nothing
// with a blocker in hand. It is for IPv4 alone, since an IPv6 route outlives the address that reached its gateway.
func (in *inspection) servers(ctx context.Context) error {
	if in.link.Index == 0 || !in.Address.Is4() || len(in.report.Blockers) > 0 {
		return nil
	}
	peers, err := in.Consul.Peers(ctx)
	if err != nil {
		return fmt.Errorf("can't tell whether the Consul servers stay in reach without %s, since they can't be listed: %w", in.Address, err)
	}
	var cutOff []netip.Addr
	for _, server := range peers {
		if server.Addr().Is4() && !in.hasOtherAddressNear(server.Addr()) {
			cutOff = append(cutOff, server.Addr())
		}
	}
	// A route in any table counts, whatever the rules say: a blocker must be certain.
	err = netlink.RouteListFilteredIter(netlink.FAMILY_V4, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE, func(r netlink.Route) bool {
		cutOff = slices.DeleteFunc(cutOff, func(server netip.Addr) bool {
			return (r.Dst == nil || r.Dst.Contains(server.AsSlice())) && in.stays(r)
		})
		return len(cutOff) > 0
	})
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return fmt.Errorf("listing routes: %w", err)
	}
	for _, server := range cutOff {
		in.block(Route, "to "+server.String(), fmt.Sprintf("without %s, this host has no route to that Consul server", in.Address),
			"add a route over the new address, such as `ip route add default via GATEWAY metric 200`")
	}
	return nil
}

// stays reports whether a route still carries packets once the address is gone.
func (in *inspection) stays(r netlink.Route) bool {
	hasGateway := func(gateway net.IP, flags int) bool {
		return gateway == nil || flags&unix.RTNH_F_ONLINK != 0 || !in.losesGateway(gateway) || in.hasOtherAddressNear(netwatch.AddrOf(gateway))
	}
	switch {
	case r.Type != unix.RTN_UNICAST && r.Type != unix.RTN_LOCAL, netwatch.AddrOf(r.Src) == in.Address:
		return false
	case len(r.MultiPath) > 0:
		return slices.ContainsFunc(r.MultiPath, func(hop *netlink.NexthopInfo) bool { return hasGateway(hop.Gw, hop.Flags) })
	default:
		return hasGateway(r.Gw, r.Flags)
	}
}

// hasOtherAddressNear reports whether the host keeps an address in the subnet of peer.
func (in *inspection) hasOtherAddressNear(peer netip.Addr) bool {
	for _, link := range in.Network.Links {
		for _, a := range link.Addresses {
			if a.Prefix.Addr() != in.Address && a.Prefix.Contains(peer) {
				return true
			}
		}
	}
	return false
}
