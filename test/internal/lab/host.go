package lab

import (
	"context"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// A Host is one network namespace, with a folder for its files. The story's
// own sockets are on the first host, "web-1"; [Host.Do], [Host.Dial] and
// [Host.HTTPClient] reach any other.
type Host struct {
	T
	Name    string
	Netlink *netlink.Handle // for what [Link] does not offer

	namespace netns.NsHandle
	world     *world
}

// world is what the hosts of one lab share.
type world struct {
	home  netns.NsHandle // where every thread is, outside [Host.Do]
	wires *Host          // holds the far end of each link, out of sight
}

func firstHost(t T) *Host {
	t.Helper()
	home, err := netns.Get()
	require.NoError(t, err)
	w := &world{home: home}
	h := w.host(t, "web-1", home)
	w.wires = h.NewHost("wires")
	return h
}

// NewHost adds a host that has only loopback. [Link.Plug] connects it to others.
func (h *Host) NewHost(name string) *Host {
	h.Helper()
	var namespace netns.NsHandle
	require.NoError(h, h.Do(func() (err error) {
		namespace, err = netns.New()
		return err
	}))
	return h.world.host(h.T, name, namespace)
}

func (w *world) host(t T, name string, namespace netns.NsHandle) *Host {
	t.Helper()
	handle, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	require.NoError(t, err)
	h := &Host{T: t, Name: name, Netlink: handle, namespace: namespace, world: w}
	require.NoError(h, handle.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}))
	// As systemd sets it. Otherwise deleting an address takes along the newer
	// ones of its subnet.
	h.Sysctl("net/ipv4/conf/all/promote_secondaries", "1")
	h.Dir()
	return h
}

// Do calls f on a thread that is in the host's network namespace. Sockets and
// processes that f creates stay there.
func (h *Host) Do(f func() error) error {
	runtime.LockOSThread()
	defer func() {
		// A thread that can't return stays locked, and ends with its goroutine.
		if netns.Set(h.world.home) == nil {
			runtime.UnlockOSThread()
		}
	}()
	if err := netns.Set(h.namespace); err != nil {
		return err
	}
	return f()
}

// Dial connects from the host to a literal address or a unix socket.
func (h *Host) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = h.Do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Transport returns a new HTTP transport whose connections start on the host.
func (h *Host) Transport() *http.Transport {
	return &http.Transport{DialContext: h.Dial, MaxIdleConnsPerHost: 32}
}

// HTTPClient returns a new client whose connections start on the host.
func (h *Host) HTTPClient() *http.Client {
	return &http.Client{Transport: h.Transport()}
}

// Sysctl sets one of the host's network settings, such as "net/ipv4/ip_forward".
func (h *Host) Sysctl(name, value string) {
	h.Helper()
	require.NoError(h, h.Do(func() error {
		return os.WriteFile(filepath.Join("/proc/sys", name), []byte(value), 0)
	}))
}
