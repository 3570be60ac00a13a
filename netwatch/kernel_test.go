package netwatch

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"go.uber.org/goleak"
)

// TestMain runs the tests again in a network namespace of their own, where they are root.
func TestMain(m *testing.M) {
	const inside = "NETWATCH_TEST_NAMESPACE"
	if os.Getenv(inside) != "" {
		if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}); err != nil {
			panic(err)
		}
		goleak.VerifyTestMain(m)
		return
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), inside+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "the tests in their namespace:", err)
		os.Exit(1)
	}
}

// addLink makes a link that is up, and the peer that gives it carrier.
func addLink(t *testing.T, name string, addresses ...string) (link, peer netlink.Link) {
	t.Helper()
	link = &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: name}, PeerName: name + "-peer"}
	require.NoError(t, netlink.LinkAdd(link))
	t.Cleanup(func() {
		if err := netlink.LinkDel(link); !errors.Is(err, syscall.ENODEV) {
			require.NoError(t, err)
		}
	})
	peer, err := netlink.LinkByName(name + "-peer")
	require.NoError(t, err)
	require.NoError(t, netlink.LinkSetUp(link))
	require.NoError(t, netlink.LinkSetUp(peer))
	for _, text := range addresses {
		require.NoError(t, netlink.AddrAdd(link, address(text)))
	}
	return link, peer
}

func address(text string) *netlink.Addr {
	prefix := netip.MustParsePrefix(text)
	return &netlink.Addr{IPNet: &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}}
}

// named returns the link with this name, with only its global addresses, or the zero Link.
func named(snap Snapshot, name string) Link {
	i := slices.IndexFunc(snap.Links, func(l Link) bool { return l.Name == name })
	if i < 0 {
		return Link{}
	}
	link := snap.Links[i]
	link.Addresses = slices.DeleteFunc(slices.Clone(link.Addresses), func(a Address) bool { return !a.Global })
	return link
}
