package netwatch

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	// dumpAttempts bounds how often a dump that a change interrupted is begun again.
	dumpAttempts = 20
	// rereadLimit is the number of changed links past which one dump of all is cheaper.
	rereadLimit = 64
)

// Options says what to read beside links and addresses.
type Options struct {
	// Routes fills in Snapshot.DefaultRoutes. It is costly on a host with a full routing table.
	Routes bool
}

// Read returns the host's network as it is now.
func Read(opts Options) (Snapshot, error) {
	return reread(Snapshot{}, nil, opts)
}

// reread returns base with the changed links read afresh. With no base it reads all.
func reread(base Snapshot, changed []int, opts Options) (snap Snapshot, err error) {
	for range dumpAttempts {
		if len(base.Links) == 0 || len(changed) > rereadLimit {
			snap.Links, err = readAllLinks()
		} else {
			snap.Links, err = readSomeLinks(base.Links, changed)
		}
		// IPv4 routes vanish without an event when their link or address goes,
		// so they are read after any change.
		if err == nil && opts.Routes {
			snap.DefaultRoutes, err = readDefaultRoutes()
		}
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	if err != nil {
		return Snapshot{}, fmt.Errorf("reading the host's network: %w", err)
	}
	return snap, nil
}

func readAllLinks() ([]Link, error) {
	raw, err := netlink.LinkList()
	if err != nil {
		return nil, err
	}
	addresses, err := dumpAddresses(0)
	if err != nil {
		return nil, err
	}
	links := make([]Link, len(raw))
	for i, l := range raw {
		links[i] = newLink(l.Attrs(), addresses[l.Attrs().Index])
	}
	slices.SortFunc(links, func(a, b Link) int { return cmp.Compare(a.Index, b.Index) })
	return links, nil
}

func readSomeLinks(base []Link, changed []int) ([]Link, error) {
	links := slices.Clone(base)
	for _, index := range changed {
		link, exists, err := readLink(index)
		if err != nil {
			return nil, err
		}
		at, known := slices.BinarySearchFunc(links, index, func(l Link, index int) int { return cmp.Compare(l.Index, index) })
		switch {
		case exists && known:
			links[at] = link
		case exists:
			links = slices.Insert(links, at, link)
		case known:
			links = slices.Delete(links, at, at+1)
		}
	}
	return links, nil
}

func readLink(index int) (link Link, exists bool, err error) {
	// The link comes first. That request waits for the kernel's RTNL lock, so
	// the change behind the event is complete before the addresses are read.
	raw, err := netlink.LinkByIndex(index)
	if errors.As(err, new(netlink.LinkNotFoundError)) {
		return Link{}, false, nil
	} else if err != nil {
		return Link{}, false, err
	}
	addresses, err := dumpAddresses(index)
	if err != nil && !errors.Is(err, unix.ENODEV) {
		return Link{}, false, err
	}
	return newLink(raw.Attrs(), addresses[index]), true, nil
}

func newLink(attrs *netlink.LinkAttrs, addresses []Address) Link {
	for i := range addresses {
		if addresses[i].Label == attrs.Name {
			addresses[i].Label = ""
		}
	}
	return Link{
		Index:    attrs.Index,
		Name:     attrs.Name,
		AltNames: attrs.AltNames,
		Up:       attrs.RawFlags&unix.IFF_UP != 0,
		// The operational state trails the carrier by up to a second, and tun
		// and WireGuard never set it. It only tells of a link that awaits 802.1X.
		Carrier:   attrs.RawFlags&unix.IFF_LOWER_UP != 0 && attrs.OperState != netlink.OperDormant,
		Addresses: addresses,
	}
}

// dumpAddresses lists the addresses of one link, or of all for index 0.
// netlink.AddrList would fetch every link's and filter them here.
func dumpAddresses(index int) (map[int][]Address, error) {
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	// Kernels before 4.20 refuse the option and answer for all links, which is only slower.
	_ = unix.SetsockoptInt(socket.GetFd(), unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1)

	req := nl.NewNetlinkRequest(unix.RTM_GETADDR, unix.NLM_F_DUMP)
	req.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: {Socket: socket}}
	filter := nl.NewIfAddrmsg(unix.AF_UNSPEC)
	filter.Index = uint32(index)
	req.AddData(filter)
	messages, err := req.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWADDR)
	if err != nil {
		return nil, err
	}
	byLink := map[int][]Address{}
	for _, m := range messages {
		header := nl.DeserializeIfAddrmsg(m)
		if header.Family != unix.AF_INET && header.Family != unix.AF_INET6 {
			continue
		}
		address, err := parseAddress(header, m[header.Len():])
		if err != nil {
			return nil, err
		}
		byLink[int(header.Index)] = append(byLink[int(header.Index)], address)
	}
	return byLink, nil
}

func parseAddress(header *nl.IfAddrmsg, payload []byte) (Address, error) {
	attrs, err := nl.ParseRouteAttr(payload)
	if err != nil {
		return Address{}, err
	}
	var local, peer netip.Addr
	var label string
	for _, attr := range attrs {
		switch attr.Attr.Type {
		case unix.IFA_LOCAL:
			local, _ = netip.AddrFromSlice(attr.Value)
		case unix.IFA_ADDRESS:
			peer, _ = netip.AddrFromSlice(attr.Value)
		case unix.IFA_LABEL:
			label = unix.ByteSliceToString(attr.Value)
		}
	}
	// IFA_ADDRESS is the far end of a point-to-point link, and our own end on any other.
	local = cmp.Or(local, peer)
	has := func(flag uint8) bool { return header.Flags&flag != 0 }
	return Address{
		Prefix:       netip.PrefixFrom(local, int(header.Prefixlen)),
		Label:        label,
		Global:       header.Scope < unix.RT_SCOPE_LINK && local.IsGlobalUnicast(),
		PointToPoint: peer.IsValid() && peer != local,
		Leased:       !has(unix.IFA_F_PERMANENT),
		Secondary:    local.Is4() && has(unix.IFA_F_SECONDARY), // the same bit as IFA_F_TEMPORARY
		Temporary:    local.Is6() && has(unix.IFA_F_TEMPORARY),
		Deprecated:   has(unix.IFA_F_DEPRECATED),
		Tentative:    has(unix.IFA_F_TENTATIVE),
		Duplicate:    has(unix.IFA_F_DADFAILED),
	}, nil
}

func readDefaultRoutes() ([]int, error) {
	var indexes []int
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		// A filter on the empty destination selects the default routes of the main table.
		routes, err := netlink.RouteListFiltered(family, &netlink.Route{Type: unix.RTN_UNICAST}, netlink.RT_FILTER_DST|netlink.RT_FILTER_TYPE)
		if err != nil {
			return nil, err
		}
		slices.SortStableFunc(routes, func(a, b netlink.Route) int { return cmp.Compare(a.Priority, b.Priority) })
		for _, route := range routes {
			if route.LinkIndex != 0 {
				indexes = append(indexes, route.LinkIndex)
			}
			for _, hop := range route.MultiPath {
				indexes = append(indexes, hop.LinkIndex)
			}
		}
	}
	return indexes, nil
}
