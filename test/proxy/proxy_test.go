// Package proxy_test runs the proxy between real owners and a real Consul: a
// plain Go client, the consul CLI, and Nomad.
package proxy_test

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

const (
	oldIP   = "192.0.2.10"    // on eth0
	newIP   = "198.51.100.10" // on eth1
	thirdIP = "203.0.113.10"

	proxyAddress = "127.0.0.1:8550"
	proxyURL     = "http://" + proxyAddress
)

// twoLinks gives the host eth0, eth1 and an agent.
func twoLinks(h *lab.Host, options ...lab.ConsulOption) (consul *lab.Consul, eth0 *lab.Link) {
	h.Helper()
	eth0 = h.AddLink("eth0", oldIP+"/24")
	h.AddLink("eth1", newIP+"/24")
	return h.StartConsul(options...), eth0
}

// on returns a config that follows link, with further blocks.
func on(link string, blocks ...string) string {
	return fmt.Sprintf("client_interface = %q\n%s\n", link, strings.Join(blocks, "\n"))
}

// block returns an HCL block of string settings, given as names and values.
func block(name string, settings ...string) string {
	var body strings.Builder
	for i := 0; i < len(settings); i += 2 {
		fmt.Fprintf(&body, "  %s = %q\n", settings[i], settings[i+1])
	}
	return fmt.Sprintf("%s {\n%s}", name, &body)
}

var plainProxy = block("proxy", "listen", proxyAddress)

func maintenance(serviceID string) string { return api.ServiceMaintPrefix + serviceID }

// An owner registers services through the proxy.
type owner struct {
	*api.Agent

	h    *lab.Host
	url  string
	http *http.Client
}

// newOwner returns a caller of plainProxy that holds no token.
func newOwner(h *lab.Host) *owner { return ownerAt(h, proxyURL, h.Transport(), "") }

func ownerAt(h *lab.Host, url string, transport *http.Transport, token string) *owner {
	h.Helper()
	o := &owner{h: h, url: url, http: &http.Client{Transport: transport}}
	client, err := api.NewClient(&api.Config{Address: url, Token: token, HttpClient: o.http})
	require.NoError(h, err)
	o.Agent = client.Agent()
	return o
}

// web is a service as an owner that knows only oldIP registers it.
func web() *api.AgentServiceRegistration {
	return &api.AgentServiceRegistration{
		ID: "web", Name: "web", Address: oldIP, Port: 8080, Tags: []string{"v1"},
		Checks: api.AgentServiceChecks{{CheckID: "web-http", HTTP: "http://" + oldIP + ":8080/health", Interval: "1s"}},
	}
}

func (o *owner) register(service *api.AgentServiceRegistration) {
	o.h.Helper()
	require.NoError(o.h, o.ServiceRegister(service))
}

// view returns the agent's services as the owner is shown them.
func (o *owner) view() map[string]*api.AgentService {
	o.h.Helper()
	services, err := o.Services()
	require.NoError(o.h, err)
	return services
}

// An answer is a whole HTTP response.
type answer struct {
	Status int
	Header http.Header
	Body   string
}

// call makes a request that consul/api can't, without a token unless header
// names and values give one.
func (o *owner) call(method, path, body string, header ...string) answer {
	o.h.Helper()
	request, err := http.NewRequest(method, o.url+path, strings.NewReader(body))
	require.NoError(o.h, err)
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := o.http.Do(request)
	require.NoError(o.h, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(o.h, err)
	return answer{response.StatusCode, response.Header, string(text)}
}

// put is a call that must succeed.
func (o *owner) put(path, body string) {
	o.h.Helper()
	got := o.call(http.MethodPut, path, body)
	require.Equal(o.h, http.StatusOK, got.Status, "PUT %s %s: %s", path, body, got.Body)
}

// waitPassingOn waits until a check has passed against address.
func waitPassingOn(h *lab.Host, consul *lab.Consul, checkID, address string) {
	h.Helper()
	h.Eventually(func(t require.TestingT) {
		check := consul.Checks()[checkID]
		require.NotNil(t, check, "the agent has no check %q", checkID)
		require.Equal(t, api.HealthPassing, check.Status, check.Output)
		require.Contains(t, check.Output, address+":")
	})
}

// tagged is [web] with another tag.
func tagged(tag string) *api.AgentServiceRegistration {
	service := web()
	service.Tags = []string{tag}
	return service
}

func stateFile(daemon *lab.Daemon) string { return filepath.Join(daemon.StateDir, "state.json") }

// waitForQuery waits until a call whose query holds text has reached the agent.
func waitForQuery(h *lab.Host, front *lab.Front, text string) {
	h.Helper()
	h.WaitFor("a query with "+text, func() bool {
		return slices.ContainsFunc(front.Requests(), func(r lab.Request) bool { return strings.Contains(r.Query, text) })
	})
}

// A pending is a call that blocks while the story goes on.
type pending[T any] struct {
	done   atomic.Bool
	result T
	err    error
}

func inBackground[T any](call func() (T, error)) *pending[T] {
	p := new(pending[T])
	go func() {
		p.result, p.err = call()
		p.done.Store(true)
	}()
	return p
}

// wait returns the result of the call, which must succeed.
func (p *pending[T]) wait(h *lab.Host) T {
	h.Helper()
	h.WaitFor("a call to return", p.done.Load)
	require.NoError(h, p.err)
	return p.result
}
