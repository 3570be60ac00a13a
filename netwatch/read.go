package netwatch

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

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
	r := reader{opts: opts}
	err := r.read([]int{everyLink})
	return r.snap, err
}

// everyLink stands, among changed links, for all of them.
const everyLink = 0

// A reader keeps a Snapshot up to date.
type reader struct {
	opts Options
	snap Snapshot
	// routesDue is when a route expires, which brings no event. It is zero if none will.
	routesDue time.Time
}

// read reads the changed links afresh.
func (r *reader) read(changed []int) (err error) {
	for range dumpAttempts {
		if err = r.readOnce(changed); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("reading the host's network: %w", err)
	}
	return nil
}

func (r *reader) readOnce(changed []int) (err error) {
	next := r.snap
	if slices.Contains(changed, everyLink) || len(changed) > rereadLimit {
		next.Links, err = readAllLinks()
	} else {
		next.Links, err = readSomeLinks(r.snap.Links, changed)
	}
	if err != nil {
		return err
	}
	if r.opts.Routes && slices.ContainsFunc(changed, r.mayChangeRoutes) {
		var recheck time.Duration
		if next.DefaultRoutes, recheck, err = readDefaultRoutes(); err != nil {
			return err
		}
		now := time.Now()
		if !r.routesDue.After(now) {
			r.routesDue = time.Time{}
		}
		if due := now.Add(recheck); recheck > 0 && (r.routesDue.IsZero() || due.Before(r.routesDue)) {
			r.routesDue = due
		}
	}
	r.snap = next
	return nil
}

// mayChangeRoutes spares a host with many routes from reading them for each
// container. IPv4 routes vanish without an event when their link or address goes.
func (r *reader) mayChangeRoutes(index int) bool {
	if index == everyLink || index == loopbackIndex || slices.Contains(r.snap.DefaultRoutes, index) {
		return true
	}
	return slices.ContainsFunc(r.snap.Link(index).Addresses, func(a Address) bool { return a.Global })
}

func byIndex(l Link, index int) int { return cmp.Compare(l.Index, index) }

func readAllLinks() ([]Link, error) {
	links, err := queryLinks(everyLink)
	if err != nil {
		return nil, err
	}
	addresses, err := dumpAddresses(everyLink)
	if err != nil {
		return nil, err
	}
	links = slices.DeleteFunc(links, Link.holdsShadows)
	for i, l := range links {
		links[i] = l.with(addresses[l.Index])
	}
	slices.SortFunc(links, func(a, b Link) int { return byIndex(a, b.Index) })
	return links, nil
}

func readSomeLinks(base []Link, changed []int) ([]Link, error) {
	links := slices.Clone(base)
	for _, index := range changed {
		link, exists, err := readLink(index)
		if err != nil {
			return nil, err
		}
		at, known := slices.BinarySearchFunc(links, index, byIndex)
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
	found, err := queryLinks(index)
	if errors.Is(err, unix.ENODEV) || err == nil && found[0].holdsShadows() {
		return Link{}, false, nil
	} else if err != nil {
		return Link{}, false, err
	}
	addresses, err := dumpAddresses(index)
	if err != nil && !errors.Is(err, unix.ENODEV) {
		return Link{}, false, err
	}
	return found[0].with(addresses[index]), true, nil
}

func (l Link) with(addresses []Address) Link {
	for i := range addresses {
		if addresses[i].Label == l.Name {
			addresses[i].Label = ""
		}
	}
	l.Addresses = addresses
	return l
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
	attrs, err := attributes(payload)
	if err != nil {
		return Address{}, err
	}
	local, _ := netip.AddrFromSlice(attrs[unix.IFA_LOCAL])
	peer, _ := netip.AddrFromSlice(attrs[unix.IFA_ADDRESS])
	// IFA_ADDRESS is the far end of a point-to-point link, and our own end on any other.
	local = cmp.Or(local, peer)
	has := func(flag uint8) bool { return header.Flags&flag != 0 }
	// dhcpcd marks an IPv4 lease deprecated from its rebind time on. It works as before, and no other is meant to replace it.
	isIPv4Lease := local.Is4() && !has(unix.IFA_F_PERMANENT)
	return Address{
		Prefix:       netip.PrefixFrom(local, int(header.Prefixlen)),
		Label:        unix.ByteSliceToString(attrs[unix.IFA_LABEL]),
		Global:       header.Scope < unix.RT_SCOPE_LINK && local.IsGlobalUnicast(),
		PointToPoint: peer.IsValid() && peer != local,
		Leased:       !has(unix.IFA_F_PERMANENT),
		Secondary:    local.Is4() && has(unix.IFA_F_SECONDARY), // the same bit as IFA_F_TEMPORARY
		Temporary:    local.Is6() && has(unix.IFA_F_TEMPORARY),
		Deprecated:   has(unix.IFA_F_DEPRECATED) && !isIPv4Lease,
		Tentative:    has(unix.IFA_F_TENTATIVE),
		Duplicate:    has(unix.IFA_F_DADFAILED),
	}, nil
}
