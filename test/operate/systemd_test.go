package operate

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// A manager is systemd's end of the notify socket.
type manager struct {
	host *lab.Host

	mu      sync.Mutex // guards notices
	notices []string   // those that no call of next has passed
}

// manage gives the daemon a notify socket at its next start.
func manage(h *lab.Host, d *lab.Daemon) *manager {
	h.Helper()
	path := h.Path("notify")
	socket, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path})
	require.NoError(h, err)
	require.NoError(h, os.Chmod(path, 0o666))
	h.Cleanup(func() { socket.Close() })
	d.Env = append(d.Env, "NOTIFY_SOCKET="+path)

	m := &manager{host: h}
	go func() {
		buffer := make([]byte, 4096)
		for {
			n, err := socket.Read(buffer)
			if err != nil {
				return
			}
			m.mu.Lock()
			m.notices = append(m.notices, string(buffer[:n]))
			m.mu.Unlock()
		}
	}()
	return m
}

// next waits for a notice that holds text, and passes it and all before it.
func (m *manager) next(text string) (notice string) {
	m.host.Helper()
	m.host.Eventually(func(t require.TestingT) {
		m.mu.Lock()
		defer m.mu.Unlock()
		i := slices.IndexFunc(m.notices, func(notice string) bool { return strings.Contains(notice, text) })
		require.GreaterOrEqual(t, i, 0, "no %s among %q", text, m.notices)
		notice, m.notices = m.notices[i], m.notices[i+1:]
	})
	return notice
}

// skip passes every notice so far.
func (m *manager) skip() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.notices = nil
}

func TestReadyWithNeitherConsulNorAddress(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		d := h.NewDaemon(onEth0)
		systemd := manage(h, d)

		d.Launch()
		systemd.next("READY=1")
		assert.Equal(h, 2, d.CLI("status").Exit, "it answers as soon as it is ready")

		assert.Zero(h, d.Stop())
		systemd.next("STOPPING=1")
	})
}

func TestStatusLineFollowsTheAddress(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		link := h.AddLink("eth0", "192.0.2.10/24")
		h.StartConsul()
		d := h.NewDaemon(onEth0)
		systemd := manage(h, d)
		d.Launch()
		assert.Contains(h, systemd.next("192.0.2.10"), "STATUS=")

		link.Renumber("192.0.2.10/24", "192.0.2.20/24")

		assert.Contains(h, systemd.next("192.0.2.20"), "STATUS=")
	})
}

func TestEveryReloadIsAnnouncedAndEnds(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		d := h.NewDaemon(onEth0)
		systemd := manage(h, d)
		d.Launch()
		systemd.next("READY=1")

		for _, config := range []string{onEth1, "client_interface = "} {
			d.SIGHUP(config)
			assert.Regexp(h, `MONOTONIC_USEC=[1-9]\d*`, systemd.next("RELOADING=1"))
			systemd.next("READY=1")
		}
		assert.Len(h, d.Logged("config refused"), 1)
	})
}

func TestWatchdogIsFedWhileConsulHangs(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		link := h.AddLink("eth0", "192.0.2.10/24")
		consul := h.StartConsul()
		consul.Register(service("web", "192.0.2.10"))
		front := consul.StartFront()
		d := h.NewDaemon(onEth0 + fmt.Sprintf("consul { address = %q }", front.Address))
		d.Env = []string{"WATCHDOG_USEC=200000"}
		systemd := manage(h, d)
		d.Start()
		d.WaitHealthy()

		hanging := make(chan *http.Request, 1)
		front.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
			select {
			case hanging <- r:
			default:
			}
			<-r.Context().Done()
		})
		link.Renumber("192.0.2.10/24", "192.0.2.20/24")
		h.WaitFor("a call to Consul", func() bool { return len(hanging) > 0 })
		systemd.skip()

		for range 5 {
			systemd.next("WATCHDOG=1")
		}
		assert.NoError(h, (<-hanging).Context().Err(), "the first call still hangs")
	})
}

// activate starts the daemon as a socket unit does, with listener as descriptor 3.
func activate(h *lab.Host, d *lab.Daemon, listener net.Listener) {
	h.Helper()
	file, err := listener.(interface{ File() (*os.File, error) }).File()
	require.NoError(h, err)
	defer file.Close()

	cmd := d.Command("run", "--config", d.ConfigPath, "--log-format", "json")
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `LISTEN_PID=$$ LISTEN_FDS=1 exec "$@"`, "sh"}, cmd.Args...)
	cmd.ExtraFiles = []*os.File{file}
	d.Process = h.Start("readdress", cmd)
}

func TestPassedSocketKeepsCallersThroughARestart(t *testing.T) {
	for _, network := range []string{"tcp", "unix"} {
		t.Run(network, func(t *testing.T) {
			lab.Run(t, func(h *lab.Host) {
				address, listen := "127.0.0.1:8550", "127.0.0.1:8550"
				if network == "unix" {
					address, listen = h.Path("consul.sock"), "unix://"+h.Path("consul.sock")
				}
				h.AddLink("eth0", "192.0.2.10/24")
				h.StartConsul()
				listener, err := net.Listen(network, address)
				require.NoError(h, err)
				d := h.NewDaemon(onEth0 + "proxy { listen = " + strconv.Quote(listen) + " }")

				for range 2 {
					caller, err := net.Dial(network, address)
					require.NoError(h, err, "with readdress stopped")
					activate(h, d, listener)
					assert.Contains(h, get(h, caller, "/v1/status/leader"), "127.0.0.1:8300")
					require.Zero(h, d.Stop())
				}
			})
		})
	}
}

func TestPassedSocketOfAnotherAddressIsNotTheProxy(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", "192.0.2.10/24")
		h.StartConsul()
		listener, err := net.Listen("tcp", "127.0.0.1:8550")
		require.NoError(h, err)
		d := h.NewDaemon(onEth0 + `proxy { listen = "127.0.0.1:8551" }`)

		activate(h, d, listener)
		d.WaitLogged("started", 1)

		caller, err := net.Dial("tcp", "127.0.0.1:8551")
		require.NoError(h, err)
		assert.Contains(h, get(h, caller, "/v1/status/leader"), "127.0.0.1:8300")
		assert.Contains(h, d.Log(), "127.0.0.1:8550", "callers of the passed socket would hang, so the log must name it")
	})
}

// get makes one HTTP call on a connection, and returns the whole answer.
func get(h *lab.Host, conn net.Conn, path string) string {
	h.Helper()
	defer conn.Close()
	require.NoError(h, conn.SetDeadline(time.Now().Add(lab.Patience)))
	_, err := fmt.Fprintf(conn, "GET %s HTTP/1.0\r\nHost: localhost\r\n\r\n", path)
	require.NoError(h, err)
	answer, err := io.ReadAll(conn)
	require.NoError(h, err)
	return string(answer)
}
