package kernel

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/netwatch"
)

// A shadow keeps a socket usable after its address has left the host. It has up to three parts:
//
//   - a "local" route in our routing table, which delivers to the socket;
//   - a rule that sends only packets with our mark to that table, so that all others
//     reach the address's next holder, and the host answers no ARP request for it;
//   - for IPv4, the address on a link that is down, or the kernel would route no reply from it.
//
// It is made while the address is still there, so that losing the address
// loses no packet, even while the daemon is stopped.

const (
	// ourProtocol labels our routes and rules, by which they are found under any settings.
	ourProtocol = 173
	// rulePriority is ahead of the rules of VPNs and CNI plugins, which would take the packet elsewhere.
	rulePriority  = 5
	loopbackIndex = 1
)

// shadows is what the kernel has of ours beside the table.
type shadows struct {
	link    netlink.Link // nil if there is none
	addrs   []netip.Addr
	rules   []routingRule
	routes  []route
	changed bool
}

type routingRule struct {
	family int
	Settings
}

type route struct {
	to    netip.Addr
	table int
}

func readRules() (ours []routingRule, err error) {
	all, err := netlink.RuleList(netlink.FAMILY_ALL)
	for _, r := range all {
		if r.Protocol == ourProtocol && r.Priority == rulePriority {
			ours = append(ours, routingRule{r.Family, Settings{Mark: r.Mark, Table: r.Table}})
		}
	}
	return ours, err
}

func readShadows() (s *shadows, err error) {
	s = &shadows{}
	if s.rules, err = readRules(); err != nil {
		return nil, err
	}
	if s.routes, err = readRoutes(); err != nil {
		return nil, err
	}
	s.link, err = netlink.LinkByName(netwatch.ShadowLink)
	if errors.As(err, new(netlink.LinkNotFoundError)) {
		return s, nil
	} else if err != nil {
		return nil, err
	}
	addrs, err := netlink.AddrList(s.link, netlink.FAMILY_V4)
	for _, a := range addrs {
		s.addrs = append(s.addrs, netwatch.AddrOf(a.IP))
	}
	return s, err
}

// readRoutes has the kernel do the filtering. netlink.RouteListFiltered would fetch every route of the host.
func readRoutes() (routes []route, err error) {
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	_ = unix.SetsockoptInt(socket.GetFd(), unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1) // without it, the loop below filters
	req := nl.NewNetlinkRequest(unix.RTM_GETROUTE, unix.NLM_F_DUMP)
	req.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: {Socket: socket}}
	req.AddData(&nl.RtMsg{RtMsg: unix.RtMsg{Protocol: ourProtocol, Type: unix.RTN_LOCAL}})
	messages, err := req.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWROUTE)
	if err != nil {
		return nil, err
	}
	for _, m := range messages {
		header := nl.DeserializeRtMsg(m)
		attrs, err := nl.ParseRouteAttrAsMap(m[header.Len():])
		if err != nil {
			return nil, err
		}
		if to := netwatch.AddrOf(attrs[unix.RTA_DST].Value); header.Protocol == ourProtocol && to.IsValid() {
			routes = append(routes, route{to, int(nl.NativeEndian().Uint32(attrs[unix.RTA_TABLE].Value))})
		}
	}
	return routes, nil
}

// add makes what rules need and the kernel lacks.
func (s *shadows) add(settings Settings, rules []Rule) error {
	// The routing rule comes first. On a host with none of its own, the kernel takes
	// a shortcut that drops whatever comes from an address that is on any link.
	for family := range familiesOf(rules) {
		if rule := (routingRule{family, settings}); !slices.Contains(s.rules, rule) {
			if err := s.did("adding a routing rule", netlink.RuleAdd(rule.netlink())); err != nil {
				return err
			}
		}
	}
	for addr := range shadowed(rules) {
		if r := (route{addr, settings.Table}); !slices.Contains(s.routes, r) {
			if err := s.did("adding a route", netlink.RouteAdd(r.netlink())); err != nil {
				return err
			}
		}
		if addr.Is4() {
			if err := s.addAddress(addr); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *shadows) addAddress(addr netip.Addr) error {
	if err := s.addLink(); err != nil {
		return err
	}
	if !slices.Contains(s.addrs, addr) {
		// With this scope, it is never chosen as the source of a packet to another host.
		if err := s.did("adding a shadow address", netlink.AddrAdd(s.link, &netlink.Addr{IPNet: hostNet(addr), Scope: unix.RT_SCOPE_HOST})); err != nil {
			return err
		}
	}
	// The kernel adds this route with the address, and it would make the host answer ARP requests.
	claim := route{addr, unix.RT_TABLE_LOCAL}.netlink()
	claim.LinkIndex, claim.Protocol = s.link.Attrs().Index, unix.RTPROT_KERNEL
	if err := netlink.RouteDel(claim); !errors.Is(err, unix.ESRCH) {
		return s.did("removing a shadow's local route", err)
	}
	return nil
}

// addLink uses a bridge, since not every kernel has dummy links.
func (s *shadows) addLink() error {
	if s.link == nil {
		bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
		bridge.Name = netwatch.ShadowLink
		s.link = bridge
		return s.did("adding the link "+bridge.Name, netlink.LinkAdd(bridge))
	}
	if s.link.Attrs().Flags&net.FlagUp != 0 {
		return s.did("taking down "+netwatch.ShadowLink, netlink.LinkSetDown(s.link))
	}
	return nil
}

// prune removes what rules don't need, in the reverse order.
func (s *shadows) prune(settings Settings, rules []Rule) (err error) {
	wanted, inUse := shadowed(rules), familiesOf(rules)
	for _, addr := range s.addrs {
		if !wanted[addr] {
			err = errors.Join(err, s.did("removing a shadow address", netlink.AddrDel(s.link, &netlink.Addr{IPNet: hostNet(addr)})))
		}
	}
	if s.link != nil && !slices.ContainsFunc(slices.Collect(maps.Keys(wanted)), netip.Addr.Is4) {
		err = errors.Join(err, s.did("removing the link "+netwatch.ShadowLink, netlink.LinkDel(s.link)))
	}
	for _, r := range s.routes {
		if !wanted[r.to] || r.table != settings.Table {
			err = errors.Join(err, s.did("removing a route", netlink.RouteDel(r.netlink())))
		}
	}
	for _, r := range s.rules {
		if !inUse[r.family] || r.Settings != settings {
			err = errors.Join(err, s.did("removing a routing rule", netlink.RuleDel(r.netlink())))
		}
	}
	return err
}

// did notes a change, or names the one that failed.
func (s *shadows) did(what string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	s.changed = true
	return nil
}

func (r routingRule) netlink() *netlink.Rule {
	rule := netlink.NewRule()
	rule.Family, rule.Priority, rule.Protocol = r.family, rulePriority, ourProtocol
	rule.Mark, rule.Mask, rule.Table = r.Mark, &r.Mark, r.Table
	return rule
}

func (r route) netlink() *netlink.Route {
	return &netlink.Route{Dst: hostNet(r.to), Table: r.table, Type: unix.RTN_LOCAL, Scope: unix.RT_SCOPE_HOST, LinkIndex: loopbackIndex, Protocol: ourProtocol}
}

// familiesOf counts forwards to containers too. They need no routing rule, but InForce goes by it.
func familiesOf(rules []Rule) map[int]bool {
	found := map[int]bool{}
	for _, r := range rules {
		found[routingFamily(r.From.Addr())] = true
	}
	return found
}

func routingFamily(addr netip.Addr) int { return nl.GetIPFamily(addr.AsSlice()) }

func hostNet(addr netip.Addr) *net.IPNet { return netlink.NewIPNet(addr.AsSlice()) }
