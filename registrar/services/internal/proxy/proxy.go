// Package proxy passes Consul's HTTP API through to the agent. It rewrites
// registrations on their way in, and shows their owners what they registered.
package proxy

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/consul/stored"
	"github.com/readdress/readdress/registrar/event"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/internal/plan"
	"github.com/readdress/readdress/registrar/services/internal/schedule"
	"github.com/readdress/readdress/registrar/services/internal/store"
)

// Options is the rest of the registrar, as the proxy needs it.
type Options struct {
	Log      *zap.Logger
	Store    *store.Store
	Schedule *schedule.Schedule
	Watcher  *stored.Watcher
	// Current returns the agent and the settings that are in force.
	Current func() (*consul.Client, plan.Settings)
}

type handler struct {
	Options
	// via marks the requests that we have passed on, to catch one that comes back.
	via   string
	nomad nomadSpotter
	// large has an entry for each large registration that is in memory.
	large chan struct{}
	// failures keeps an outage from flooding the log. errorLog leads there too.
	failures rate.Sometimes
	errorLog *log.Logger
}

// New returns the proxy.
func New(opts Options) http.Handler {
	h := &handler{
		Options:  opts,
		via:      "1.1 readdress-" + rand.Text()[:8],
		large:    make(chan struct{}, largeAtOnce),
		failures: rate.Sometimes{Interval: 10 * time.Second},
	}
	h.errorLog = log.New(brokenAnswers{h}, "", 0)
	return h
}

// An exchange is one call, on its way to one agent.
type exchange struct {
	*handler
	agent    *consul.Client
	settings plan.Settings
	from     connection
	// resemblance is the caller's to Nomad.
	resemblance resemblance
}

type roundTrip func(*http.Request) (*http.Response, error)

func (f roundTrip) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func (h *handler) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	x := exchange{handler: h, from: connectionOf(req)}
	x.agent, x.settings = h.Current()
	if slices.ContainsFunc(req.Header["Via"], func(via string) bool { return strings.Contains(via, h.via) }) {
		http.Error(w, "readdress: the proxy is pointed at itself; set consul.address to the agent's own address", http.StatusLoopDetected)
		return
	}
	if x.agent.HasCertificate && !isVouchedFor(req) {
		http.Error(w, "readdress: Consul demands a client certificate, and so does its proxy", http.StatusForbidden)
		return
	}
	h.Store.Called(caller(req))
	x.resemblance = h.nomad.note(req, time.Now())
	if x.resemblance == likelyNomad {
		h.Store.NomadIsStillThere()
	}
	if req.URL.Path == "/v1/snapshot" { // the one body that may take long to send
		_ = http.NewResponseController(w).SetReadDeadline(time.Time{}) // without it, the server's own limit holds
	}

	reverse := httputil.ReverseProxy{Rewrite: x.rewrite, Transport: x.route(req), ErrorHandler: x.fail, ErrorLog: h.errorLog}
	reverse.ServeHTTP(w, req)
}

// isVouchedFor reports a caller that has shown a certificate, or has passed a unix socket's permissions.
func isVouchedFor(req *http.Request) bool {
	_, overUnix := req.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return overUnix || req.TLS != nil && len(req.TLS.VerifiedChains) > 0
}

func caller(req *http.Request) string {
	const longest = 64
	name := req.UserAgent()
	return strings.ToValidUTF8(name[:min(len(name), longest)], "")
}

// rewrite undoes what ReverseProxy does for a proxy that faces the internet. This one must be invisible.
func (x exchange) rewrite(pr *httputil.ProxyRequest) {
	pr.SetURL(x.agent.URL)
	pr.Out.Host, pr.Out.URL.RawQuery = pr.In.Host, pr.In.URL.RawQuery
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, given := pr.In.Header[name]; given {
			pr.Out.Header[name] = values
		}
	}
	pr.Out.Header.Add("Via", x.via)
}

// route returns what handles a call. Most go to the agent untouched, through x.agent.Shared.
func (x exchange) route(req *http.Request) http.RoundTripper {
	route, isAgents := strings.CutPrefix(req.URL.Path, "/v1/agent/")
	if !isAgents || !x.isOurNamespace(req.URL.Query().Get("ns"), req.Header.Get("X-Consul-Namespace")) {
		return x.agent.Shared
	}
	call := req.Method + " " + route
	if id, ok := strings.CutPrefix(call, "PUT service/deregister/"); ok {
		return x.deregister(x.deregisterService, id)
	}
	if id, ok := strings.CutPrefix(call, "PUT check/deregister/"); ok {
		if !definition.IsDefined(id) {
			return roundTrip(x.keepCheck)
		}
		return x.deregister(x.deregisterCheck, id)
	}
	if id, ok := strings.CutPrefix(call, "GET service/"); ok {
		return x.edited(func(body []byte) ([]byte, bool) { return x.viewOf(id).edit(body) })
	}
	switch call {
	case "PUT service/register":
		return x.register(definition.ParseServiceRequest)
	case "PUT check/register":
		return x.register(definition.ParseCheckRequest)
	case "GET services":
		return x.edited(x.showServices)
	case "GET checks":
		return x.edited(x.showChecks)
	}
	return x.agent.Shared
}

// isOurNamespace reports whether a call that names these namespaces is about the one that the registrar works in.
func (x exchange) isOurNamespace(namespaces ...string) bool {
	for _, namespace := range namespaces {
		if namespace != "" {
			return stored.SameNamespace(namespace, x.agent.Namespace)
		}
	}
	return true
}

func (x exchange) fail(w http.ResponseWriter, req *http.Request, err error) {
	status, message := http.StatusBadGateway, fmt.Sprintf("the Consul agent at %s does not answer: %v", x.agent.Address, err)
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		status, message = http.StatusRequestEntityTooLarge, fmt.Sprintf("a registration may be at most %d MiB", MaxRegistration>>20)
	case errors.Is(err, errStalled):
		status, message = http.StatusRequestTimeout, errStalled.Error()
	case errors.Is(err, errCrowded):
		status, message = http.StatusTooManyRequests, errCrowded.Error()
	case errors.Is(err, consul.ErrNoConnectionLeft):
		status, message = http.StatusTooManyRequests, consul.ErrNoConnectionLeft.Error()
	}
	if req.Context().Err() == nil { // or else the caller has hung up, which is its right
		x.warn(message, zap.Int("status", status))
	}
	http.Error(w, "readdress: "+message, status)
}

func (h *handler) warn(reason string, fields ...zap.Field) {
	fields = append(fields, event.Event{Kind: event.ProxyCallFailed, Reason: reason}.Field())
	h.failures.Do(func() { h.Log.Warn("the proxy could not pass a call on", fields...) })
}

// brokenAnswers takes what ReverseProxy has to say of an answer that broke off.
type brokenAnswers struct{ *handler }

func (b brokenAnswers) Write(line []byte) (int, error) {
	b.warn(strings.TrimSpace(string(line)))
	return len(line), nil
}
