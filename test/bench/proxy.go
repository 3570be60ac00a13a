package main

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/readdress/readdress/test/internal/lab"
)

const (
	relayFlag    = "relay"
	relayAddress = "127.0.0.1:8560"
)

// serveRelay is the standard library's reverse proxy and nothing more. Like
// readdress, it is a process of its own.
func serveRelay() error {
	return http.ListenAndServe(relayAddress, httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: lab.ConsulHTTP}))
}

func (b *bench) proxy() {
	f := b.proxied(1)
	defer f.close()
	self, err := os.Executable()
	require.NoError(b, err)
	relay := f.Start("relay", f.Command(f.Expose(self), "-"+relayFlag))
	defer relay.Kill()
	relay.WaitReady(func() bool { return f.call(http.MethodGet, relayAddress, "/v1/status/leader", nil) == nil })

	require.NoError(b, f.call(http.MethodPut, lab.ConsulHTTP, "/v1/kv/value", bytes.Repeat([]byte("x"), 1024)))
	b.reads(f, "1 KB key", "/v1/kv/value?raw")
	b.blockingQueries(f, 1000)
	// The service has moved by now, so the proxy has to translate this answer.
	b.reads(f, "moved service", "/v1/agent/services")
}

func (b *bench) reads(f *follower, what, path string) {
	routes := []string{proxyAddress, lab.ConsulHTTP, relayAddress}
	took := map[string][]time.Duration{}
	for round := range 3000 {
		for turn := range routes {
			route, start := routes[(round+turn)%len(routes)], time.Now()
			require.NoError(b, f.call(http.MethodGet, route, path, nil))
			took[route] = append(took[route], time.Since(start))
		}
	}
	what = "proxy, reading a " + what + ": against "
	b.report.times(what+"direct", median(took[proxyAddress]), median(took[lab.ConsulHTTP]), 2)
	b.report.times(what+"a bare proxy", median(took[proxyAddress]), median(took[relayAddress]), 1.25)
}

// blockingQueries times moves while n queries wait in the proxy.
func (b *bench) blockingQueries(f *follower, n int) {
	const rounds = 15
	before := race(rounds, f)[0]

	_, meta, err := f.Consul.API.KV().Get("value", nil)
	require.NoError(b, err)
	var queries errgroup.Group
	var answered atomic.Int32
	for range n {
		queries.Go(func() error {
			defer answered.Add(1)
			return f.call(http.MethodGet, proxyAddress, fmt.Sprintf("/v1/kv/value?wait=10m&index=%d", meta.LastIndex), nil)
		})
	}
	f.WaitFor("the queries to reach the agent", func() bool {
		const establishedAtAgent = " 0100007F:2134 0100007F:" // 127.0.0.1:8500, as the kernel spells it
		return strings.Count(f.ReadFile(fmt.Sprintf("/proc/%d/net/tcp", f.Consul.PID())), establishedAtAgent) >= n
	})
	during := race(rounds, f)[0]
	require.Zero(b, answered.Load(), "queries that ended early")

	_, err = f.Consul.API.KV().Put(&api.KVPair{Key: "value"}, nil)
	require.NoError(b, err)
	require.NoError(b, queries.Wait())
	b.report.times(fmt.Sprintf("proxy: a move with %d blocking queries against none", n), during.median(shown), before.median(shown), noTarget)
}
