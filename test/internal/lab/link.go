package lab

import (
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A Link is a host's end of a veth pair. The host can't see the other end.
type Link struct {
	Name   string
	Device netlink.Link

	host *Host
	far  netlink.Link
}

var linksMade atomic.Int32

// AddLink adds a link that is up, has carrier, and holds the given addresses,
// each with its prefix length: "192.0.2.10/24".
func (h *Host) AddLink(name string, prefixes ...string) *Link {
	h.Helper()
	wires := h.world.wires
	attrs := netlink.NewLinkAttrs()
	attrs.Name = name
	pair := netlink.NewVeth(attrs)
	pair.PeerName = fmt.Sprintf("wire%d", linksMade.Add(1))
	pair.PeerNamespace = netlink.NsFd(wires.namespace)
	require.NoError(h, h.Netlink.LinkAdd(pair))

	l := &Link{Name: name, Device: h.device(name), host: h, far: wires.device(pair.PeerName)}
	require.NoError(h, wires.Netlink.LinkSetUp(l.far))
	l.SetUp(true)
	for _, prefix := range prefixes {
		l.Add(prefix)
	}
	return l
}

func (h *Host) device(name string) netlink.Link {
	h.Helper()
	device, err := h.Netlink.LinkByName(name)
	require.NoError(h, err)
	return device
}

// Plug connects the link to every other one plugged into the same segment.
func (l *Link) Plug(segment string) *Link {
	l.host.Helper()
	wires := l.host.world.wires
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
	bridge.Name = segment
	if _, err := wires.Netlink.LinkByName(segment); err != nil {
		require.NoError(l.host, wires.Netlink.LinkAdd(bridge))
		require.NoError(l.host, wires.Netlink.LinkSetUp(bridge))
	}
	require.NoError(l.host, wires.Netlink.LinkSetMaster(l.far, wires.device(segment)))
	return l
}

// SetUp is `ip link set up` or `down`.
func (l *Link) SetUp(up bool) {
	l.host.Helper()
	l.set(l.host, l.Device, up)
}

// SetCarrier plugs the cable in, or pulls it. The link keeps its addresses.
func (l *Link) SetCarrier(on bool) {
	l.host.Helper()
	l.set(l.host.world.wires, l.far, on)
}

// set raises or lowers one end, and waits for the kernel to work out the state
// of the host's end, which it does in the background.
func (l *Link) set(holder *Host, end netlink.Link, up bool) {
	l.host.Helper()
	change := holder.Netlink.LinkSetDown
	if up {
		change = holder.Netlink.LinkSetUp
	}
	require.NoError(l.host, change(end))
	l.host.WaitFor("the state of "+l.Name, func() bool {
		attrs := l.host.device(l.Name).Attrs()
		return (attrs.OperState == netlink.OperUp) == (attrs.RawFlags&unix.IFF_LOWER_UP != 0)
	})
}

// Delete removes the link from the host.
func (l *Link) Delete() {
	l.host.Helper()
	require.NoError(l.host, l.host.Netlink.LinkDel(l.Device))
}

// An AddrOption adjusts an address that is being added.
type AddrOption func(*netlink.Addr)

// Label makes the address an alias, such as "eth0:1".
func Label(label string) AddrOption { return func(a *netlink.Addr) { a.Label = label } }

// Lease gives the address a lifetime, as DHCP and SLAAC do.
func Lease(seconds int) AddrOption {
	return func(a *netlink.Addr) { a.ValidLft, a.PreferedLft = seconds, seconds }
}

// Deprecated leaves the address valid but no longer preferred.
func Deprecated(a *netlink.Addr) { a.ValidLft, a.PreferedLft = 3600, 0 }

// DetectDuplicates leaves an IPv6 address tentative until the kernel has found
// it unique. Without this option it is usable at once.
func DetectDuplicates(a *netlink.Addr) { a.Flags &^= unix.IFA_F_NODAD }

// Peer makes the address the local end of a point-to-point link.
func Peer(prefix string) AddrOption { return func(a *netlink.Addr) { a.Peer = ipNet(prefix) } }

// Add adds an address, or renews one that the link has.
func (l *Link) Add(prefix string, options ...AddrOption) {
	l.host.Helper()
	addr := &netlink.Addr{IPNet: ipNet(prefix)}
	if addr.IP.To4() == nil {
		addr.Flags = unix.IFA_F_NODAD
	}
	for _, option := range options {
		option(addr)
	}
	require.NoError(l.host, l.host.Netlink.AddrReplace(l.Device, addr))
}

// Remove deletes an address.
func (l *Link) Remove(prefix string) {
	l.host.Helper()
	require.NoError(l.host, l.host.Netlink.AddrDel(l.Device, &netlink.Addr{IPNet: ipNet(prefix)}))
}

// Renumber deletes one address and then adds another, as a DHCP client does.
func (l *Link) Renumber(from, to string) {
	l.host.Helper()
	l.Remove(from)
	l.Add(to)
}

// DefaultRoute returns a default route over the link, for [Host.Netlink] to
// add or delete.
func (l *Link) DefaultRoute(gateway string, metric int) *netlink.Route {
	return &netlink.Route{LinkIndex: l.Device.Attrs().Index, Gw: net.ParseIP(gateway), Priority: metric}
}

func ipNet(prefix string) *net.IPNet {
	p := netip.MustParsePrefix(prefix)
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
