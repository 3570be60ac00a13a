package lab

import (
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
)

// FrontAddress is where [Consul.StartFront] listens.
const FrontAddress = "127.0.0.1:8510"

// A Front stands before an agent, records the calls that pass, and can spoil
// them.
type Front struct {
	*Workload
	Address string

	interceptor atomic.Pointer[Interceptor]
}

// An Interceptor answers a call in the agent's place, or hands it to agent.
type Interceptor func(w http.ResponseWriter, r *http.Request, agent http.Handler)

// StartFront starts a front at [FrontAddress]. The agent need not be running.
func (c *Consul) StartFront() *Front {
	c.host.Helper()
	return c.StartFrontAt(FrontAddress)
}

// StartFrontAt starts a front at an address of the caller's choice.
func (c *Consul) StartFrontAt(address string) *Front {
	c.host.Helper()
	target, err := url.Parse(c.URL)
	require.NoError(c.host, err)
	agent := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport: c.transport,
		// An agent that is down drops the connection; it sends no 502.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}
	f := &Front{Address: address}
	f.Intercept(nil)
	f.Workload = c.host.Serve(address, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if intercept := *f.interceptor.Load(); intercept != nil {
			intercept(w, r, agent)
		} else {
			agent.ServeHTTP(w, r)
		}
	}))
	return f
}

// Intercept sends every further call through i. Nil ends that.
func (f *Front) Intercept(i Interceptor) { f.interceptor.Store(&i) }

// Writes returns the calls since the last Reset that were not reads.
func (f *Front) Writes() []Request {
	return slices.DeleteFunc(f.Requests(), func(r Request) bool { return r.Method == http.MethodGet })
}

// WaitSyncs waits until readdress has begun and finished n further comparisons
// with the agent. It causes none, so it needs a short sync_interval.
func (f *Front) WaitSyncs(n int) {
	f.host.Helper()
	since := time.Now()
	f.host.WaitFor("further syncs", func() bool {
		listings := slices.DeleteFunc(f.Requests(), func(r Request) bool {
			return r.Path != "/v1/agent/services" || r.Time.Before(since)
		})
		return len(listings) > n // Only the start of the next one shows that a sync is over.
	})
}
