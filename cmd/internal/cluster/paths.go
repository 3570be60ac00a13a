package cluster

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/readdress/readdress/cmd/internal/history"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar"
)

// Reaches reports whether any of the servers takes a connection from an address of this host in time.
func Reaches(ctx context.Context, from netip.Addr, servers []Server, timeout time.Duration) (reached bool) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var dials sync.WaitGroup
	var first sync.Once
	for _, server := range servers {
		dials.Go(func() {
			if conn, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPortFrom(from, 0), server.RPC); err == nil {
				conn.Close()
				first.Do(func() { reached = true; cancel() })
			}
		})
	}
	dials.Wait()
	return reached
}

// dialTimeout allows for one lost packet.
const dialTimeout = 1300 * time.Millisecond

// wrongNetworks finds each new address that reaches no server, though the one that it replaces does.
func wrongNetworks(ctx context.Context, departures []history.Departure, servers []Server) (warnings []registrar.Problem) {
	for _, d := range departures {
		if d.Works() && d.To.IsValid() && Reaches(ctx, d.From, servers, dialTimeout) && !Reaches(ctx, d.To, servers, dialTimeout) {
			warnings = append(warnings, registrar.Problem{
				Code:    WrongNetwork,
				Message: fmt.Sprintf("a Consul server answers connections from %s, but none answers from the new address, %s", d.From, d.To),
				Cure:    fmt.Sprintf("check the VLAN, routes and firewall of %s before %s goes", d.To, d.From),
			})
		}
	}
	return warnings
}

// deadRoutes finds the routes to the servers that lead over a link without carrier, which the kernel keeps using.
func deadRoutes(network netwatch.Snapshot, servers []Server) (problems []registrar.Problem) {
	for _, server := range servers {
		addr := server.RPC.Addr()
		taken := netwatch.RouteTo(addr)
		via := network.Link(taken.LinkIndex)
		if via.Index == 0 || via.Carrier {
			continue // with no route at all, the servers do not answer, and that is said
		}
		link, family := via.Name, "ipv4"
		if addr.Is6() {
			family = "ipv6"
		}
		route := describeRoute(addr, taken, link)
		problem := registrar.Problem{
			Code:    DeadRoute,
			Message: fmt.Sprintf("the route to the Consul servers, %q, leads over %s, which has no carrier", route, link),
			Cure: fmt.Sprintf("have the kernel pass over such routes with `sysctl net.%s.conf.all.ignore_routes_with_linkdown=1`, "+
				"or remove this one with `ip route del %s`", family, route),
		}
		if !slices.Contains(problems, problem) {
			problems = append(problems, problem)
		}
	}
	return problems
}

// describeRoute spells the entry of the routing table that gave the taken route.
func describeRoute(to netip.Addr, taken netlink.Route, link string) string {
	entry := netlink.Route{Gw: taken.Gw}
	if entries, _ := netlink.RouteGetWithOptions(to.AsSlice(), &netlink.RouteGetOptions{FIBMatch: true}); len(entries) > 0 {
		entry.Dst, entry.Table = entries[0].Dst, entries[0].Table
	}
	return netwatch.DescribeRoute(entry, link)
}
