package netwatch

import (
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func TestReadTellsAddressesApart(t *testing.T) {
	link, _ := addLink(t, "eth0", "10.0.0.1/24", "10.0.0.2/24", "169.254.0.1/16")
	alias, lease, tunnel, old := address("10.1.0.1/24"), address("10.2.0.1/24"), address("10.3.0.1/32"), address("fd00::1/64")
	alias.Label = "eth0:1"
	lease.ValidLft, lease.PreferedLft = 3600, 3600
	tunnel.Peer = address("10.3.0.2/32").IPNet
	old.ValidLft, old.Flags = 3600, unix.IFA_F_NODAD
	for _, a := range []*netlink.Addr{alias, lease, tunnel, old} {
		require.NoError(t, netlink.AddrAdd(link, a))
	}
	snap, err := Read(Options{})
	require.NoError(t, err)
	prefix := netip.MustParsePrefix
	assert.ElementsMatch(t, []Address{
		{Prefix: prefix("10.0.0.1/24"), Global: true},
		{Prefix: prefix("10.0.0.2/24"), Global: true, Secondary: true},
		{Prefix: prefix("10.1.0.1/24"), Global: true, Label: "eth0:1"},
		{Prefix: prefix("10.2.0.1/24"), Global: true, Leased: true},
		{Prefix: prefix("10.3.0.1/32"), Global: true, PointToPoint: true},
		{Prefix: prefix("fd00::1/64"), Global: true, Leased: true, Deprecated: true},
	}, named(snap, "eth0").Addresses)
}

func TestListenersKnowTheirFamilies(t *testing.T) {
	link, _ := addLink(t, "eth0", "10.0.0.1/24", "10.0.0.2/24")
	accepts := func(protocol Protocol, port uint16) (got [3]bool) {
		byPort, err := Listeners(protocol)
		require.NoError(t, err)
		require.Len(t, byPort[port], 1)
		for i, addr := range []string{"10.0.0.1", "10.0.0.2", "fd00::1"} {
			got[i] = byPort[port][0].Accepts(netip.MustParseAddr(addr), link.Attrs().Index)
		}
		return got
	}
	for _, c := range []struct {
		version, address string
		want             [3]bool
	}{
		{"", "10.0.0.1:80", [3]bool{true, false, false}},
		{"4", "0.0.0.0:80", [3]bool{true, true, false}},
		{"6", "[::]:80", [3]bool{false, false, true}},
		{"", "[::]:80", [3]bool{true, true, true}},
	} {
		stream, err := net.Listen("tcp"+c.version, c.address)
		require.NoError(t, err)
		assert.Equal(t, c.want, accepts(TCP, 80), "tcp%s %s", c.version, c.address)
		stream.Close()

		packets, err := net.ListenPacket("udp"+c.version, c.address)
		require.NoError(t, err)
		assert.Equal(t, c.want, accepts(UDP, 80), "udp%s %s", c.version, c.address)
		packets.Close()
	}
}

func TestAConnectedSocketIsNoListener(t *testing.T) {
	addLink(t, "eth0", "10.0.0.1/24")
	conn, err := net.Dial("udp", "10.0.0.2:53")
	require.NoError(t, err)
	defer conn.Close()
	byPort, err := Listeners(UDP)
	require.NoError(t, err)
	assert.Empty(t, byPort)
}
