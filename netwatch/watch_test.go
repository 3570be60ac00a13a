package netwatch

import (
	"context"
	"fmt"
	"iter"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A watcher pulls snapshots from Watch.
type watcher struct {
	t      *testing.T
	next   func() (Snapshot, error, bool)
	last   Snapshot
	errors []error
}

func watch(t *testing.T, opts Options) *watcher {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	next, stop := iter.Pull2(Watch(ctx, opts))
	t.Cleanup(func() { stop(); cancel() })
	w := &watcher{t: t, next: next}
	w.until("a first snapshot", func(s Snapshot) bool { return len(s.Links) > 0 })
	return w
}

func (w *watcher) until(what string, holds func(Snapshot) bool) {
	w.t.Helper()
	for !holds(w.last) {
		snap, err, more := w.next()
		require.True(w.t, more, "never saw %s; the last snapshot is %+v", what, w.last)
		if err != nil {
			w.errors = append(w.errors, err)
		} else {
			w.last = snap
		}
	}
}

func (w *watcher) untilOnly(name, prefix string) {
	w.t.Helper()
	w.until(prefix+" alone on "+name, func(s Snapshot) bool {
		addresses := named(s, name).Addresses
		return len(addresses) == 1 && addresses[0].Prefix.String() == prefix
	})
}

func TestCarrierAndAddressesAreFollowed(t *testing.T) {
	link, peer := addLink(t, "eth0", "10.0.0.1/24")
	w := watch(t, Options{})
	w.untilOnly("eth0", "10.0.0.1/24")
	first := w.last

	require.NoError(t, netlink.AddrAdd(link, address("10.1.0.1/24")))
	require.NoError(t, netlink.AddrDel(link, address("10.0.0.1/24")))
	w.untilOnly("eth0", "10.1.0.1/24")
	assert.Equal(t, "10.0.0.1/24", named(first, "eth0").Addresses[0].Prefix.String(), "a snapshot never changes")

	require.NoError(t, netlink.LinkSetDown(peer))
	w.until("no carrier", func(s Snapshot) bool { return !named(s, "eth0").Carrier })
	holder, address := w.last.Find(netip.MustParseAddr("10.1.0.1"))
	usable := holder.Carries(address)
	assert.True(t, holder.Up)
	assert.False(t, usable)
}

func TestALinkThatIsMadeAgain(t *testing.T) {
	link, _ := addLink(t, "tun0", "10.8.0.2/24")
	w := watch(t, Options{})
	require.NoError(t, netlink.LinkDel(link))
	w.until("the link go", func(s Snapshot) bool { return named(s, "tun0").Name == "" })

	again, _ := addLink(t, "tun0", "10.9.0.2/24")
	w.untilOnly("tun0", "10.9.0.2/24")
	assert.Equal(t, again.Attrs().Index, named(w.last, "tun0").Index)
}

func TestDefaultRoutesComeByMetric(t *testing.T) {
	eth0, _ := addLink(t, "eth0", "10.0.0.1/24")
	eth1, _ := addLink(t, "eth1", "10.1.0.1/24")
	w := watch(t, Options{Routes: true})
	require.NoError(t, netlink.RouteAdd(&netlink.Route{Gw: net.IPv4(10, 0, 0, 254), Priority: 200}))
	require.NoError(t, netlink.RouteAdd(&netlink.Route{Gw: net.IPv4(10, 0, 0, 254), Priority: 1, Table: 7}))
	require.NoError(t, netlink.RouteAdd(&netlink.Route{Gw: net.IPv4(10, 1, 0, 254), Priority: 100}))
	w.until("both routes", routedBy(eth1, eth0))

	// The kernel drops this route without an event.
	require.NoError(t, netlink.AddrDel(eth1, address("10.1.0.1/24")))
	w.until("one route", routedBy(eth0))

	unasked, err := Read(Options{})
	require.NoError(t, err)
	assert.Empty(t, unasked.DefaultRoutes)
}

func TestAnOverflowEndsOnTheTruth(t *testing.T) {
	addLink(t, "eth0", "10.0.0.1/24")
	w := watch(t, Options{})
	// This process is stopped during the storm, so that nothing reads the socket.
	var storm strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&storm, "address add 10.1.%d.%d/32 dev eth0\naddress del 10.1.%[1]d.%[2]d/32 dev eth0\n", i/250, i%250)
	}
	storm.WriteString("address add 10.2.0.1/24 dev eth0\naddress del 10.0.0.1/24 dev eth0\n")
	batch := filepath.Join(t.TempDir(), "storm")
	require.NoError(t, os.WriteFile(batch, []byte(storm.String()), 0o600))
	output, err := exec.Command("sh", "-c", `trap 'kill -CONT $PPID' EXIT; kill -STOP $PPID; PATH=$PATH:/usr/sbin:/sbin ip -batch "$0"`, batch).CombinedOutput()
	require.NoError(t, err, "%s", output)

	w.until("the overflow", func(Snapshot) bool { return len(w.errors) > 0 })
	require.ErrorIs(t, w.errors[0], unix.ENOBUFS)
	w.untilOnly("eth0", "10.2.0.1/24")

	addLink(t, "eth1", "10.3.0.1/24")
	w.untilOnly("eth1", "10.3.0.1/24")
}

func TestAStormHoldsUpOnlyItsOwnLink(t *testing.T) {
	const noisy, quiet = 2, 3
	changes, now := newChangeSet(), time.Now()
	for range stormEvents {
		changes.add(noisy, now)
		due, _ := changes.take(now)
		require.Equal(t, []int{noisy}, due)
	}
	changes.add(noisy, now)
	changes.add(quiet, now)
	due, wait := changes.take(now)
	assert.Equal(t, []int{quiet}, due)
	due, _ = changes.take(now.Add(wait))
	assert.Equal(t, []int{noisy}, due)

	calm := now.Add(3 * stormWindow)
	changes.add(noisy, calm)
	due, _ = changes.take(calm)
	assert.Equal(t, []int{noisy}, due)
}
