package cluster

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// dial connects to an HTTP server on port 8080, from a local address if one is given.
func dial(h *lab.Host, from, to string) (conn net.Conn) {
	h.Helper()
	var local netip.AddrPort
	if from != "" {
		local = netip.AddrPortFrom(netip.MustParseAddr(from), 0)
	}
	require.NoError(h, h.Do(func() (err error) {
		conn, err = new(net.Dialer).DialTCP(context.Background(), "tcp", local, netip.AddrPortFrom(netip.MustParseAddr(to), 8080))
		return err
	}))
	requireAlive(h, conn)
	return conn
}

func requireAlive(h *lab.Host, conn net.Conn) {
	h.Helper()
	require.NoError(h, ask(conn), "from %s", conn.LocalAddr())
}

// ask makes one request.
func ask(conn net.Conn) error {
	_ = conn.SetDeadline(time.Now().Add(lab.Patience)) // on a closed one, the write fails too
	if _, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: workload\r\n\r\n"); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func requireClosed(h *lab.Host, conn net.Conn) {
	h.Helper()
	_, err := conn.Read(make([]byte, 1))
	require.ErrorIs(h, err, syscall.ECONNABORTED, "from %s", conn.LocalAddr())
}

// startCloser needs no agent.
func startCloser(h *lab.Host, config string) (*lab.Cluster, *lab.Daemon) {
	h.Helper()
	c := h.NewCluster()
	c.FarHost.ServeHTTP(":8080")
	return c, c.NewDaemon(config)
}

func TestOnlyTheConnectionsOfALostAddressAreClosed(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c, d := startCloser(h, lab.UseEth0)
		c.Eth0.Add(lab.OnEth0IPv6 + "/64")
		require.NoError(h, h.Netlink.RouteAdd(c.Eth0.DefaultRoute("fd00:1::1", 100)))
		h.ServeHTTP(":8080")
		listener := h.ServeTCP(lab.OnEth0 + ":9090")
		d.Start()
		require.Zero(h, d.Status().Warning("dead_connections"))
		dead, deadIPv6 := dial(h, lab.OnEth0, lab.FarAddress), dial(h, lab.OnEth0IPv6, "fd00:9::3")
		dial(c.FarHost, "", lab.OnEth0) // accepted by a socket of both families
		working := []net.Conn{dial(h, lab.OnEth1, lab.FarAddress), dial(h, "", "127.0.0.1"), dial(c.FarHost, "", lab.OnEth1)}

		c.DHCP.Renumber(fresh)

		requireClosed(h, dead)
		require.EqualValues(h, 2, d.WaitLogged("dead connections closed", 1)["connections"])
		requireAlive(h, deadIPv6)

		c.Eth0.Renumber(lab.OnEth0IPv6+"/64", "fd00:1::77/64")

		requireClosed(h, deadIPv6)
		for _, conn := range working {
			requireAlive(h, conn)
		}
		c.DHCP.Renumber(lab.OnEth0)
		_, err := c.FarHost.Dial(t.Context(), "tcp", lab.OnEth0+":9090")
		require.NoError(h, err, "a listener on the address that was lost")
		listener.Close()
	})
}

func TestAfterAFailoverWhatStillWorksStaysOpen(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c, d := startCloser(h, useBoth)
		h.ServeHTTP(":8080")
		container := h.NewHost("container")
		h.AddLink("docker0", "172.17.0.1/24").Plug("docker")
		require.NoError(h, container.Netlink.RouteAdd(container.AddLink("eth0", "172.17.0.2/24").Plug("docker").DefaultRoute("172.17.0.1", 0)))
		d.Start()
		dead := dial(h, lab.OnEth0, lab.FarAddress)
		working := []net.Conn{dial(h, lab.OnEth0, lab.OnEth0), dial(container, "", lab.OnEth0)}

		c.Eth0.SetCarrier(false)

		requireClosed(h, dead)
		d.WaitLogged("dead connections closed", 1)
		for _, conn := range working {
			requireAlive(h, conn)
		}
	})
}

func TestASwapClosesNothingWhileTheOldAddressWorks(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c, d := startCloser(h, lab.UseEth0)
		d.Start()
		conn := dial(h, lab.OnEth0, lab.FarAddress)

		d.Reload(lab.UseEth1)
		requireAlive(h, conn)

		c.DHCP.Release()
		requireClosed(h, conn)
	})
}

func TestStatusSaysWhenConnectionsCannotBeClosed(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", lab.OnEth0+"/24")
		h.StartConsul().Register(web("_nomad-client-1", "127.0.0.1"))
		d := h.StartDaemon(lab.UseEth0 + "close_dead_connections = false")
		require.Contains(h, d.WaitWarning("dead_connections").Cure, "close_dead_connections = false")
		require.Contains(h, d.Plan().Warning("dead_connections").Message, "allocations")

		d.Reload(lab.UseEth0)

		warning := d.WaitHealthy().Warning("dead_connections")
		require.Contains(h, warning.Message, "CAP_NET_ADMIN")
		require.Contains(h, warning.Cure, "package")
	})
}
