package canremove

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/netwatch"
)

// maxListed is how many connections or routes get a warning of their own. A router has a million routes.
const maxListed = 20

// dhcpClientPorts are where a DHCP client renews its lease, for IPv4 and IPv6. They go with the lease.
var dhcpClientPorts = []uint16{68, 546}

// neighbours finds the secondary IPv4 addresses that the kernel would delete along with their primary.
func (in *inspection) neighbours() error {
	link, own := in.link, in.own
	if !own.Prefix.Addr().Is4() || own.Secondary {
		return nil
	}
	for _, scope := range []string{"all", link.Name} {
		promotes, err := os.ReadFile(filepath.Join("/proc/sys/net/ipv4/conf", scope, "promote_secondaries"))
		if err != nil || strings.TrimSpace(string(promotes)) != "0" {
			return err
		}
	}
	for _, a := range link.Addresses {
		if a.Secondary && a.Prefix.Masked() == own.Prefix.Masked() {
			in.block(Address, a.Prefix.Addr().String(), fmt.Sprintf("it is a secondary address of %s, which the kernel deletes along with %s", link.Name, in.Address),
				"run `sysctl -w net.ipv4.conf.all.promote_secondaries=1`")
		}
	}
	return nil
}

func (in *inspection) listeners() error {
	for _, protocol := range []netwatch.Protocol{netwatch.TCP, netwatch.UDP} {
		byPort, err := netwatch.Listeners(protocol)
		if err != nil {
			return err
		}
		for _, port := range slices.Sorted(maps.Keys(byPort)) {
			isBound := slices.ContainsFunc(byPort[port], func(l netwatch.Listener) bool { return l.Addr.Addr() == in.Address })
			isDHCP := protocol == netwatch.UDP && slices.Contains(dhcpClientPorts, port)
			if isBound && !in.explained[port] && !isDHCP {
				in.warn(Listener, fmt.Sprintf("%d/%s", port, protocol), fmt.Sprintf("a program listens on %s", netip.AddrPortFrom(in.Address, port)),
					fmt.Sprintf("find it with `ss -lnp --%s sport = %d`, and make it listen on the new address or on all", protocol, port))
			}
		}
	}
	return nil
}

// connections counts incoming connections by our port, and outgoing ones by their far end.
func (in *inspection) connections() error {
	listeners, err := netwatch.Listeners(netwatch.TCP)
	if err != nil {
		return err
	}
	connections, err := netwatch.Connections(0)
	if err != nil {
		return err
	}
	counts, exceptions := map[string]int{}, map[string]string{}
	for _, c := range connections {
		switch port := c.Local.Port(); {
		case !c.Established || c.Local.Addr() != in.Address:
		case len(listeners[port]) > 0:
			end := fmt.Sprint("to our port ", port)
			counts[end]++
			if in.forwarded[port] {
				exceptions[end] = ", unless they came through the forward"
			}
		default:
			counts[fmt.Sprint("to ", c.Peer)]++
		}
	}

	ends := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], strings.Compare(a, b)) })
	cure := "let them end, or set close_dead_connections = true so that their owners connect again at once"
	if in.Config.CloseDeadConnections {
		cure = "nothing, if their owners connect again: readdress closes them once the address has gone"
	}
	for _, end := range ends[:min(len(ends), maxListed)] {
		in.warn(Connection, end, fmt.Sprintf("%d open on %s, and will end when that address goes%s", counts[end], in.Address, exceptions[end]), cure)
	}
	if more := len(ends) - maxListed; more > 0 {
		in.warn(Connection, "to other peers", fmt.Sprintf("`ss -tnp` shows those to %d more", more), cure)
	}
	return nil
}

// losesGateway reports that a gateway is in the address's subnet, and that the link has no other address there.
func (in *inspection) losesGateway(gateway net.IP) bool {
	return in.own.Prefix.Contains(netwatch.AddrOf(gateway)) && !slices.ContainsFunc(in.link.Addresses, func(a netwatch.Address) bool {
		return a != in.own && a.Prefix.Contains(netwatch.AddrOf(gateway))
	})
}

// routes warns of each route that needs the address, and that no other stands behind.
func (in *inspection) routes() error {
	const cure = "add a route over the new address in its place"
	needsAddress := func(r netlink.Route) bool {
		return netwatch.AddrOf(r.Src) == in.Address || in.losesGateway(r.Gw) ||
			slices.ContainsFunc(r.MultiPath, func(hop *netlink.NexthopInfo) bool { return in.losesGateway(hop.Gw) })
	}

	var needy []netlink.Route
	err := eachRoute(netlink.FAMILY_ALL, func(r netlink.Route) bool {
		if !isPartOfAddress(r) && needsAddress(r) {
			needy = append(needy, r)
		}
		return len(needy) <= maxListed
	})
	if err != nil || len(needy) == 0 {
		return err
	}
	if len(needy) > maxListed {
		needy = needy[:maxListed]
		in.warn(Route, "others", "`ip route show table all` has more routes that need "+in.Address.String(), cure)
	}
	err = eachRoute(needy[0].Family, func(other netlink.Route) bool {
		works := other.Type == unix.RTN_UNICAST && other.Flags&unix.RTNH_F_LINKDOWN == 0 && !needsAddress(other)
		needy = slices.DeleteFunc(needy, func(r netlink.Route) bool {
			// The kernel deletes an IPv4 route with its link's last address. Any other stays, and wins by a lower metric.
			takesOver := other.Priority < r.Priority || in.Address.Is4() && len(in.otherIPv4()) == 0 && other.LinkIndex != in.link.Index
			return works && takesOver && r.Table == other.Table && r.Dst.String() == other.Dst.String()
		})
		return len(needy) > 0
	})
	for _, r := range needy {
		reason := "its source address is %s"
		if netwatch.AddrOf(r.Src) != in.Address {
			reason = "its gateway is in reach only from %s"
		}
		in.warn(Route, netwatch.DescribeRoute(r, ""), fmt.Sprintf(reason, in.Address), cure)
	}
	return err
}

// isPartOfAddress reports a route that comes and goes with an address: the one to its own
// subnet, and those that a DHCP client adds for the gateway and the servers of its lease.
func isPartOfAddress(r netlink.Route) bool {
	if r.Protocol != unix.RTPROT_DHCP || r.Dst == nil {
		return r.Protocol == unix.RTPROT_KERNEL
	}
	ones, bits := r.Dst.Mask.Size()
	return ones == bits || ones > 0 && r.Gw == nil && len(r.MultiPath) == 0
}

// eachRoute visits the routes of all tables, until visit returns false.
func eachRoute(family int, visit func(netlink.Route) bool) error {
	err := netlink.RouteListFilteredIter(family, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE, visit)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return fmt.Errorf("listing routes: %w", err)
	}
	return nil
}
