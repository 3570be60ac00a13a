package proxy_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// A crowd is callers that each send one request, and count their answers.
type crowd struct{ refused, ended atomic.Int32 }

func (c *crowd) call(h *lab.Host, request string) {
	conn, err := h.Dial(context.Background(), "tcp", proxyAddress)
	require.NoError(h, err)
	h.Cleanup(func() { conn.Close() })
	go func() { _, _ = conn.Write([]byte(request)) }()
	go func() {
		answer := make([]byte, 100)
		if n, _ := conn.Read(answer); strings.Contains(string(answer[:n]), " 429 ") {
			c.refused.Add(1)
		}
		c.ended.Add(1)
	}()
}

func TestOnlyAFewCallersMayStallInALargeRegistration(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		twoLinks(h)
		h.StartDaemon(on("eth0", plainProxy))
		const callers, size = 300, 1 << 20
		stalling := fmt.Sprintf("PUT %s HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", registerService, size, strings.Repeat(" ", size-1))
		var c crowd
		for range callers {
			c.call(h, stalling)
		}

		h.WaitFor("all but 16 to be refused", func() bool { return c.refused.Load() == callers-16 })
		newOwner(h).register(web())
	})
}

func TestBlockingQueriesLeaveUsAConnectionAfterARestartOfConsul(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h, lab.WithConfig(`limits { http_max_conns_per_client = 200 }`))
		daemon := h.StartDaemon(on("eth0", plainProxy))
		newOwner(h).register(web())
		consul.Restart()

		var c crowd
		for range 220 {
			c.call(h, "GET /v1/kv/colour?index=999999999&wait=10m HTTP/1.1\r\nHost: a\r\n\r\n")
		}
		h.WaitFor("the surplus to be refused", func() bool { return c.refused.Load() >= 220-192 })
		daemon.Reload(on("eth1", plainProxy))

		consul.WaitAddress("web", newIP)
		require.Equal(h, c.refused.Load(), c.ended.Load(), "the agent itself has turned nobody away")
	})
}

func TestAReplacedCAFileEndsTheConnectionsThatItDoesNotVouchFor(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		twoLinks(h)
		server, kept, dropped := h.NewCA("server"), h.NewCA("kept"), h.NewCA("dropped")
		caFile := h.WriteFile("callers.pem", h.ReadFile(kept.File)+h.ReadFile(dropped.File))
		config := on("eth0", tlsProxy(server, "ca_file", caFile))
		daemon := h.StartDaemon(config)
		// A stream shows the connection's end, where a call would just be made again.
		stream := func(ca *lab.CA) *http.Response {
			response, err := (&http.Client{Transport: overTLS(h, server.ClientConfig(ca.Issue("owner")))}).Get(tlsProxyURL + "/v1/agent/monitor?loglevel=debug")
			require.NoError(h, err)
			h.Cleanup(func() { response.Body.Close() })
			return response
		}
		staying, going := stream(kept), stream(dropped) //nolint:bodyclose // closed by Cleanup
		ends := func(r *http.Response) *pending[int64] {
			return inBackground(func() (int64, error) { return io.Copy(io.Discard, r.Body) })
		}
		stays, goes := ends(staying), ends(going)

		h.WriteFile(caFile, h.ReadFile(kept.File))
		daemon.Reload(config)

		h.WaitFor("the connection to end", goes.done.Load)
		daemon.Sync(1)
		require.False(h, stays.done.Load())
	})
}
