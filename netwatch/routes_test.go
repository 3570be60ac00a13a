package netwatch

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
)

// ip runs ip(8), for what the library can't do.
func ip(t *testing.T, commands ...string) {
	t.Helper()
	for _, command := range commands {
		output, err := exec.Command("sh", "-c", "PATH=$PATH:/usr/sbin:/sbin ip "+command).CombinedOutput()
		require.NoError(t, err, "ip %s: %s", command, output)
	}
}

func routedBy(links ...netlink.Link) func(Snapshot) bool {
	return func(s Snapshot) bool {
		return slices.EqualFunc(s.DefaultRoutes, links, func(index int, l netlink.Link) bool { return index == l.Attrs().Index })
	}
}

func TestDefaultRoutesByNexthopObjects(t *testing.T) {
	for _, mode := range []string{"0", "1"} {
		t.Run("nexthop_compat_mode="+mode, func(t *testing.T) {
			require.NoError(t, os.WriteFile("/proc/sys/net/ipv4/nexthop_compat_mode", []byte(mode), 0))
			eth0, _ := addLink(t, "eth0", "10.0.0.1/24")
			eth1, _ := addLink(t, "eth1", "10.1.0.1/24")
			ip(t, "nexthop add id 1 via 10.0.0.254 dev eth0", "nexthop add id 2 via 10.1.0.254 dev eth1", "nexthop add id 3 group 2",
				"route add default nhid 1 metric 100", "route add default nhid 3 metric 200")
			w := watch(t, Options{Routes: true})
			w.until("both routes", routedBy(eth0, eth1))

			ip(t, "nexthop del id 1")
			w.until("the second alone", routedBy(eth1))

			ip(t, "nexthop replace id 2 via 10.0.0.254 dev eth0")
			w.until("its new link", routedBy(eth0))
		})
	}
}

func TestEachHopOfAMultipathRouteCounts(t *testing.T) {
	eth0, _ := addLink(t, "eth0", "10.0.0.1/24")
	eth1, _ := addLink(t, "eth1", "10.1.0.1/24")
	w := watch(t, Options{Routes: true})

	ip(t, "route add default nexthop via 10.1.0.254 nexthop via 10.0.0.254")

	w.until("both hops", routedBy(eth1, eth0))
}

func TestAnExpiredRouteDoesNotCount(t *testing.T) {
	// The kernel announces the end of the route only when it collects it, up to 30 s later.
	addLink(t, "eth0")
	eth1, _ := addLink(t, "eth1")
	ip(t, "-6 route add default via fe80::1 dev eth1 metric 200", "-6 route add default via fe80::1 dev eth0 metric 100 expires 1")

	watch(t, Options{Routes: true}).until("the lasting route alone", routedBy(eth1))

	routes, err := dumpDefaultRoutes()
	require.NoError(t, err)
	require.Len(t, routes, 2, "the kernel still lists the expired one")
}
