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
	"golang.org/x/sys/unix"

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
		taken, err := netlink.RouteGet(addr.AsSlice())
		if err != nil || len(taken) == 0 {
			continue // with no route at all, the servers do not answer, and that is said
		}
		i := slices.IndexFunc(network.Links, func(l netwatch.Link) bool { return l.Index == taken[0].LinkIndex && !l.Carrier })
		if i < 0 {
			continue
		}
		link, family := network.Links[i].Name, "ipv4"
		if addr.Is6() {
			family = "ipv6"
		}
		route := describeRoute(addr, taken[0], link)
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

// describeRoute spells the entry that gave the taken route as `ip route` does.
func describeRoute(to netip.Addr, taken netlink.Route, link string) string {
	text := "default"
	entries, _ := netlink.RouteGetWithOptions(to.AsSlice(), &netlink.RouteGetOptions{FIBMatch: true})
	if len(entries) > 0 && entries[0].Dst != nil && !entries[0].Dst.IP.IsUnspecified() {
		text = entries[0].Dst.String()
	}
	if taken.Gw != nil {
		text += " via " + taken.Gw.String()
	}
	text += " dev " + link
	if len(entries) > 0 && entries[0].Table != unix.RT_TABLE_MAIN {
		text += fmt.Sprint(" table ", entries[0].Table)
	}
	return text
}
