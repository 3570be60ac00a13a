package canremove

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
	"github.com/readdress/readdress/registrar/consul"
)

// servers blocks if the address would take the last route to a Consul server with it. Like catalog, it asks nothing
// with a blocker in hand. It is for IPv4 alone, since an IPv6 route outlives the address that reached its gateway.
func (in *inspection) servers(ctx context.Context) error {
	if in.link.Index == 0 || !in.Address.Is4() || len(in.report.Blockers) > 0 {
		return nil
	}
	servers, err := in.Consul.Peers(ctx)
	if err != nil {
		return fmt.Errorf("can't tell whether the Consul servers stay in reach without %s, since they can't be listed: %w", in.Address, err)
	}
	servers = slices.DeleteFunc(servers, func(server netip.AddrPort) bool { return !server.Addr().Is4() })
	now, err := readRouting(servers)
	if err != nil {
		return err
	}
	in.judgeRoutes(now, servers)
	return nil
}

func (in *inspection) judgeRoutes(now routing, servers []netip.AddrPort) {
	const cure = "add a route over the new address to the main table, such as `ip route add default via GATEWAY metric 200`"
	after := routing{now.rules, slices.DeleteFunc(slices.Clone(now.routes), in.goesWithAddress)}
	// An agent's RPC and gossip leave from its bind_addr, but the connection by which it joins has no source address.
	bound, unbound := in.self.AddressOf(consul.SerfLAN), netip.IPv4Unspecified()
	if !bound.Is4() {
		bound = unbound
	}
	for _, server := range servers {
		switch id := "to " + server.Addr().String(); {
		case after.reaches(bound, server) && after.reaches(unbound, server):
		case after.reaches(bound, server):
			in.warn(Route, id, fmt.Sprintf("without %s, only packets from %s have a route to that Consul server, so the agent could not join after its next restart", in.Address, bound), cure)
		case now.reaches(bound, server):
			in.block(Route, id, fmt.Sprintf("without %s, this host has no route to that Consul server that the agent would use", in.Address), cure)
		default:
			in.warn(Route, id, "the agent reaches that Consul server by a VRF, or by a rule for a mark or a user, which readdress does not follow",
				"make sure that this route works without "+in.Address.String())
		}
	}
}

// goesWithAddress reports a route that carries no packet once the address is gone.
func (in *inspection) goesWithAddress(r netlink.Route) bool {
	others := in.otherIPv4()
	goes := func(link int, gateway net.IP, flags int) bool {
		// With a link's last IPv4 address, the kernel deletes all its routes.
		return link == in.link.Index && (len(others) == 0 || flags&unix.RTNH_F_ONLINK == 0 && in.losesGateway(gateway))
	}
	switch {
	case netwatch.AddrOf(r.Src) == in.Address: // but the subnet's own route comes back with a secondary address that is promoted
		return r.Protocol != unix.RTPROT_KERNEL || !slices.ContainsFunc(others, func(a netwatch.Address) bool { return a.Prefix.Masked() == in.own.Prefix.Masked() })
	case len(r.MultiPath) > 0:
		return !slices.ContainsFunc(r.MultiPath, func(hop *netlink.NexthopInfo) bool { return !goes(hop.LinkIndex, hop.Gw, hop.Flags) })
	default:
		return goes(r.LinkIndex, r.Gw, r.Flags)
	}
}

// otherIPv4 returns the IPv4 addresses that the link keeps.
func (in *inspection) otherIPv4() []netwatch.Address {
	return slices.DeleteFunc(slices.Clone(in.link.Addresses), func(a netwatch.Address) bool { return a == in.own || !a.Prefix.Addr().Is4() })
}

// routing is the kernel's IPv4 rules, in order, and those of its routes that lead to a server.
// The kernel can only be asked where a packet goes now, and not where it would go without an address.
type routing struct {
	rules  []netlink.Rule
	routes []netlink.Route
}

func readRouting(servers []netip.AddrPort) (r routing, err error) {
	if r.rules, err = netlink.RuleList(netlink.FAMILY_V4); errors.Is(err, unix.EOPNOTSUPP) { // a kernel without policy routing
		r.rules = []netlink.Rule{{Table: unix.RT_TABLE_LOCAL, SuppressPrefixlen: -1}, {Table: unix.RT_TABLE_MAIN, SuppressPrefixlen: -1}}
	} else if err != nil {
		return r, fmt.Errorf("listing routing rules: %w", err)
	}
	err = eachRoute(netlink.FAMILY_V4, func(route netlink.Route) bool {
		if slices.ContainsFunc(servers, func(server netip.AddrPort) bool { return covers(route.Dst, server.Addr()) }) {
			r.routes = append(r.routes, route)
		}
		return true
	})
	return r, err
}

// reaches looks up a route as the kernel does, for a TCP packet of this host's that has no mark.
func (r routing) reaches(from netip.Addr, to netip.AddrPort) bool {
	var skipUntil int
	for _, rule := range r.rules {
		if rule.Priority < skipUntil || !selects(rule, from, to) {
			continue
		}
		route, found := r.best(rule.Table, to.Addr())
		switch {
		case rule.Goto > 0:
			skipUntil = rule.Goto
		case !found || route.Type == unix.RTN_THROW:
		case route.Type != unix.RTN_UNICAST && route.Type != unix.RTN_LOCAL:
			return false
		case prefixLength(route.Dst) > rule.SuppressPrefixlen:
			return true
		}
	}
	return false
}

func selects(rule netlink.Rule, from netip.Addr, to netip.AddrPort) bool {
	matches := covers(rule.Src, from) && covers(rule.Dst, to.Addr()) &&
		(rule.IifName == "" || rule.IifName == "lo") && rule.OifName == "" &&
		(rule.IPProto == 0 || rule.IPProto == unix.IPPROTO_TCP) &&
		(rule.Dport == nil || rule.Dport.Start <= to.Port() && to.Port() <= rule.Dport.End) &&
		rule.Mark == 0 && rule.Tos == 0 && rule.Sport == nil && rule.UIDRange == nil
	return matches != rule.Invert
}

// best returns a table's route with the longest prefix, and of those the lowest metric. It passes over a link without carrier.
func (r routing) best(table int, to netip.Addr) (best netlink.Route, found bool) {
	for _, route := range r.routes {
		if route.Table != table || !covers(route.Dst, to) || route.Flags&unix.RTNH_F_LINKDOWN != 0 {
			continue
		}
		longer := prefixLength(route.Dst) - prefixLength(best.Dst)
		if !found || longer > 0 || longer == 0 && route.Priority < best.Priority {
			best, found = route, true
		}
	}
	return best, found
}

// covers takes nil for all addresses, as netlink does.
func covers(network *net.IPNet, addr netip.Addr) bool {
	return network == nil || network.Contains(addr.AsSlice())
}

func prefixLength(network *net.IPNet) (bits int) {
	if network != nil {
		bits, _ = network.Mask.Size()
	}
	return bits
}
