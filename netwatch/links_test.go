package netwatch

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

func TestALinkWithAHugeMessageHidesNothing(t *testing.T) {
	const names = 495
	eth0, _ := addLink(t, "eth0", "10.0.0.1/24")
	big, _ := addLink(t, "big", "10.1.0.1/24")
	before := watch(t, Options{})
	for i := range names {
		require.NoError(t, netlink.LinkAddAltName(big, fmt.Sprintf("%0127d", i)))
	}
	_, err := netlink.LinkList()
	require.Error(t, err, "the message is over the library's limit")

	require.NoError(t, netlink.AddrAdd(eth0, address("10.2.0.1/24")))
	require.NoError(t, netlink.AddrDel(eth0, address("10.0.0.1/24")))
	for _, w := range []*watcher{before, watch(t, Options{})} {
		w.untilOnly("eth0", "10.2.0.1/24")
		w.until("every name", func(s Snapshot) bool { return len(named(s, "big").AltNames) == names })
		w.errors = nil // so many events may overflow the socket
	}

	require.NoError(t, netlink.LinkSetDown(big))
	before.until("it go down", func(s Snapshot) bool { return !named(s, "big").Up })
	assert.Empty(t, before.errors)
}

func TestABridgeAndItsPortsAreKnown(t *testing.T) {
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "cni0"}}
	require.NoError(t, netlink.LinkAdd(bridge))
	t.Cleanup(func() { require.NoError(t, netlink.LinkDel(bridge)) })
	port, _ := addLink(t, "veth0")
	w := watch(t, Options{})

	require.NoError(t, netlink.LinkSetMaster(port, bridge))

	w.until("the port", func(s Snapshot) bool { return named(s, "veth0").Master == bridge.Index })
	assert.Equal(t, []string{"bridge", "veth"}, []string{named(w.last, "cni0").Kind, named(w.last, "veth0").Kind})
	assert.Zero(t, named(w.last, "veth0").VRF)
}

func TestTheShadowLinkIsLeftOut(t *testing.T) {
	before := watch(t, Options{})
	addLink(t, ForwardLink, "10.0.0.1/32")
	addLink(t, "eth0", "10.1.0.1/24")

	for _, w := range []*watcher{before, watch(t, Options{})} {
		w.untilOnly("eth0", "10.1.0.1/24")
		assert.Zero(t, named(w.last, ForwardLink))
	}
}

// Not every kernel has VRFs, so the message is made here, as rtnl_link_fill makes it.
func TestAListenerInAVRFAcceptsOnItsLinks(t *testing.T) {
	const eth0, red, blue = 2, 7, 8
	header, info := nl.NewIfInfomsg(unix.AF_UNSPEC), nl.NewRtAttr(unix.IFLA_LINKINFO, nil)
	header.Index = eth0
	info.AddRtAttr(unix.IFLA_INFO_SLAVE_KIND, nl.ZeroTerminated("vrf"))
	link, err := parseLink(slices.Concat(header.Serialize(), nl.NewRtAttr(unix.IFLA_MASTER, nl.Uint32Attr(red)).Serialize(), info.Serialize()))
	require.NoError(t, err)

	addr, wildcard := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddrPort("0.0.0.0:80")
	assert.True(t, Listener{Addr: wildcard, Link: red}.AcceptsOn(addr, link))
	assert.True(t, Listener{Addr: wildcard, Link: eth0}.AcceptsOn(addr, link))
	assert.False(t, Listener{Addr: wildcard, Link: blue}.AcceptsOn(addr, link))
}
