package nft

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
//   - a "local" route in our routing table, which delivers to the socket what NAT has sent there;
//   - a rule that sends only packets with our mark to that table, so that all others
//     reach the address's next holder, and the host answers no ARP request for it;
//   - for IPv4, the address on a link that is down, or the kernel would route no reply from it.
//
// A forward's is made while the address is still there, so that losing the address
// loses no packet, even while the daemon is stopped.

// An owner of shadows has a link of its own, and labels its routes and rules with a protocol
// number, by which they are found under any settings. So neither owner removes the other's.
type owner struct {
	linkName string
	protocol uint8
}

var (
	forwarding = owner{netwatch.ForwardLink, 173}
	goodbye    = owner{netwatch.GoodbyeLink, 174}
)

const (
	// rulePriority is ahead of the rules of VPNs and CNI plugins, which would take the packet elsewhere.
	rulePriority  = 5
	loopbackIndex = 1
)

// shadows is what the kernel has of ours beside the table.
type shadows struct {
	owner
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

func (o owner) readRules() (ours []routingRule, err error) {
	all, err := netlink.RuleList(netlink.FAMILY_ALL)
	for _, r := range all {
		if r.Protocol == o.protocol && r.Priority == rulePriority {
			ours = append(ours, routingRule{r.Family, Settings{Mark: r.Mark, Table: r.Table}})
		}
	}
	return ours, err
}

func (o owner) read() (*shadows, error) {
	// Another program's change interrupts a dump, which is no fault of ours.
	s, err := o.readOnce()
	for tries := 1; errors.Is(err, netlink.ErrDumpInterrupted) && tries < 20; tries++ {
		s, err = o.readOnce()
	}
	if err != nil {
		return nil, fmt.Errorf("reading the routing: %w", err)
	}
	return s, nil
}

func (o owner) readOnce() (s *shadows, err error) {
	s = &shadows{owner: o}
	if s.rules, err = o.readRules(); err != nil {
		return nil, err
	}
	if s.routes, err = o.readRoutes(); err != nil {
		return nil, err
	}
	s.link, err = netlink.LinkByName(o.linkName)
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
func (o owner) readRoutes() (routes []route, err error) {
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	_ = unix.SetsockoptInt(socket.GetFd(), unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1) // without it, the loop below filters
	req := nl.NewNetlinkRequest(unix.RTM_GETROUTE, unix.NLM_F_DUMP)
	req.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: {Socket: socket}}
	req.AddData(&nl.RtMsg{RtMsg: unix.RtMsg{Protocol: o.protocol}})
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
		if to := netwatch.AddrOf(attrs[unix.RTA_DST].Value); header.Protocol == o.protocol && to.IsValid() {
			routes = append(routes, route{to, int(nl.NativeEndian().Uint32(attrs[unix.RTA_TABLE].Value))})
		}
	}
	return routes, nil
}

// add makes the routing rules of some families, and the shadows of some addresses, as far as the kernel lacks them.
func (s *shadows) add(settings Settings, inUse map[int]bool, wanted map[netip.Addr]bool) error {
	// The routing rule comes first. On a host with none of its own, the kernel takes
	// a shortcut that drops whatever comes from an address that is on any link.
	for family := range inUse {
		if rule := (routingRule{family, settings}); !slices.Contains(s.rules, rule) {
			if err := s.did("adding a routing rule", netlink.RuleAdd(s.rule(rule))); err != nil {
				return err
			}
		}
	}
	for addr := range wanted {
		if r := (route{addr, settings.Table}); !slices.Contains(s.routes, r) {
			if err := s.did("adding a route", netlink.RouteAdd(s.route(r))); err != nil {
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

// addAddress must undo the local route that the kernel adds with an address, since that would make the host
// answer ARP requests for it. Until then, a throw route ahead of it keeps it from being found.
func (s *shadows) addAddress(addr netip.Addr) error {
	if err := s.addLink(); err != nil {
		return err
	}
	if !slices.Contains(s.addrs, addr) {
		if guard := (route{addr, unix.RT_TABLE_LOCAL}); !netwatch.IsLocal(addr) && !slices.Contains(s.routes, guard) {
			if err := s.did("adding a throw route", netlink.RouteAdd(s.route(guard))); err != nil {
				return err
			}
			s.routes = append(s.routes, guard) // for prune
		}
		// With this scope, it is never chosen as the source of a packet to another host.
		if err := s.did("adding a shadow address", netlink.AddrAdd(s.link, &netlink.Addr{IPNet: hostNet(addr), Scope: unix.RT_SCOPE_HOST})); err != nil {
			return err
		}
	}
	if err := netlink.RouteDel(s.claim(addr)); !errors.Is(err, unix.ESRCH) {
		return s.did("removing a shadow's local route", err)
	}
	return nil
}

// claim returns the route that the kernel adds with an IPv4 address on our link.
func (s *shadows) claim(addr netip.Addr) *netlink.Route {
	return &netlink.Route{
		Dst: hostNet(addr), Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: unix.RT_SCOPE_HOST,
		LinkIndex: s.link.Attrs().Index, Protocol: unix.RTPROT_KERNEL,
	}
}

// letBind lets new sockets bind a shadow, until the next add and prune.
func (s *shadows) letBind(addr netip.Addr) error {
	if addr.Is4() {
		return netlink.RouteAppend(s.claim(addr))
	}
	if _, err := netlink.LinkByName(s.linkName); err != nil { // prune has removed any that there was
		s.link = nil
	}
	if err := s.addLink(); err != nil {
		return err
	}
	// As a deprecated address, it is never chosen as the source of a packet.
	return netlink.AddrAdd(s.link, &netlink.Addr{IPNet: hostNet(addr), Flags: unix.IFA_F_NODAD, ValidLft: 60})
}

// addLink uses a bridge, since not every kernel has dummy links.
func (s *shadows) addLink() error {
	if s.link == nil {
		bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
		bridge.Name = s.linkName
		s.link = bridge
		return s.did("adding the link "+bridge.Name, netlink.LinkAdd(bridge))
	}
	if s.link.Attrs().Flags&net.FlagUp != 0 {
		return s.did("taking down "+s.linkName, netlink.LinkSetDown(s.link))
	}
	return nil
}

// prune removes what add would not make, in the reverse order.
func (s *shadows) prune(settings Settings, inUse map[int]bool, wanted map[netip.Addr]bool) (err error) {
	for _, addr := range s.addrs {
		if !wanted[addr] {
			err = errors.Join(err, s.did("removing a shadow address", netlink.AddrDel(s.link, &netlink.Addr{IPNet: hostNet(addr)})))
		}
	}
	if s.link != nil && !slices.ContainsFunc(slices.Collect(maps.Keys(wanted)), netip.Addr.Is4) {
		err = errors.Join(err, s.did("removing the link "+s.linkName, netlink.LinkDel(s.link)))
	}
	for _, r := range s.routes {
		if !wanted[r.to] || r.table != settings.Table {
			err = errors.Join(err, s.did("removing a route", netlink.RouteDel(s.route(r))))
		}
	}
	for _, r := range s.rules {
		if !inUse[r.family] || r.Settings != settings {
			err = errors.Join(err, s.did("removing a routing rule", netlink.RuleDel(s.rule(r))))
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

func (o owner) rule(r routingRule) *netlink.Rule {
	rule := netlink.NewRule()
	rule.Family, rule.Priority, rule.Protocol = r.family, rulePriority, o.protocol
	rule.Mark, rule.Mask, rule.Table = r.Mark, &r.Mark, r.Table
	return rule
}

// route returns r as it is in a table of ours. In the kernel's local table, ours is a throw route: see addAddress.
func (o owner) route(r route) *netlink.Route {
	made := &netlink.Route{Dst: hostNet(r.to), Table: r.table, Type: unix.RTN_THROW, Protocol: netlink.RouteProtocol(o.protocol)}
	if r.table != unix.RT_TABLE_LOCAL {
		made.Type, made.Scope, made.LinkIndex = unix.RTN_LOCAL, unix.RT_SCOPE_HOST, loopbackIndex
	}
	return made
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
