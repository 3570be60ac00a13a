// Package proxy passes Consul's HTTP API through to the agent. It rewrites
// registrations on their way in, and shows their owners what they registered.
package proxy

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/readdress/readdress/registrar/internal/agent"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/stored"
)

// A Ledger decides where registrations go, and remembers them. Each of its
// writes calls send at most once, while no other write to that service runs;
// send reports whether the agent took it.
type Ledger interface {
	Agent() *agent.Client
	// Called notes a sign of life from a program that may own services.
	Called(caller string, isNomad bool)

	Register(ctx context.Context, reg Registration, send func(definition.Placement) bool) error
	DeregisterService(ctx context.Context, id string, send func() bool) error
	DeregisterCheck(ctx context.Context, id string, send func() bool) error

	// Edition changes whenever Show's answers may. AnyHidden says that a Treatment is more than Translated.
	Edition() (edition uint64, anyHidden bool)
	Treatment(serviceID string) Treatment
	// Show changes a service as the agent lists it into what its owner registered.
	Show(serviceID string, listed definition.Body) (changed bool)
}

// A Registration is a service, or one check, as its owner sent it.
type Registration struct {
	definition.Service
	Caller         string
	ReplacesChecks bool
}

// A Treatment is how a service appears in the agent's lists.
type Treatment int

// Each treatment includes those before it.
const (
	AsItIs Treatment = iota
	Translated
	ChecksHidden
	Hidden
)

type handler struct {
	ledger Ledger
	log    *zap.Logger
	// via marks the requests that we have passed on, to catch one that comes back.
	via    string
	nomad  *nomadSpotter
	shared httputil.ReverseProxy
	// lastView spares an owner that polls the work of translating the same answer again.
	lastView atomic.Pointer[translation]
}

// New returns the proxy.
func New(ledger Ledger, log *zap.Logger) http.Handler {
	errorLog, _ := zap.NewStdLogAt(log, zap.DebugLevel) // fails only for an unknown level
	return &handler{
		ledger: ledger,
		log:    log,
		via:    "1.1 readdress-" + rand.Text()[:8],
		nomad:  &nomadSpotter{},
		shared: httputil.ReverseProxy{ErrorLog: errorLog, BufferPool: &buffers{}},
	}
}

// An exchange is one call, on its way to one agent.
type exchange struct {
	*handler
	agent *agent.Client
}

type roundTrip func(*http.Request) (*http.Response, error)

func (f roundTrip) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func (h *handler) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	x := exchange{h, h.ledger.Agent()}
	if slices.ContainsFunc(req.Header["Via"], func(via string) bool { return strings.Contains(via, h.via) }) {
		http.Error(w, "readdress: the proxy is pointed at itself; set consul.address to the agent's own address", http.StatusLoopDetected)
		return
	}
	if x.agent.HasCertificate && !isVouchedFor(req) {
		http.Error(w, "readdress: Consul demands a client certificate, and so does its proxy", http.StatusForbidden)
		return
	}
	h.ledger.Called(caller(req), h.nomad.spots(req))

	reverse := h.shared
	reverse.Rewrite, reverse.Transport, reverse.ErrorHandler = x.rewrite, x.route(req), x.fail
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

func (x exchange) route(req *http.Request) http.RoundTripper {
	route, isAgents := strings.CutPrefix(req.URL.Path, "/v1/agent/")
	if !isAgents || !x.isOurs(req.URL.Query().Get("ns"), req.Header.Get("X-Consul-Namespace")) {
		return x.agent.Shared
	}
	call := req.Method + " " + route
	if id, ok := strings.CutPrefix(call, "PUT service/deregister/"); ok {
		return x.deregister(x.ledger.DeregisterService, id)
	}
	if id, ok := strings.CutPrefix(call, "PUT check/deregister/"); ok && definition.IsMaintenance(id) {
		return roundTrip(x.keepMaintenance)
	} else if ok {
		return x.deregister(x.ledger.DeregisterCheck, id)
	}
	if id, ok := strings.CutPrefix(call, "GET service/"); ok {
		return x.view(func(body []byte) ([]byte, bool) { return x.showService(id, body) })
	}
	switch call {
	case "PUT service/register":
		return x.register(definition.ParseServiceRequest)
	case "PUT check/register":
		return x.register(definition.ParseCheckRequest)
	case "GET services":
		return x.view(x.showServices)
	case "GET checks":
		if _, anyHidden := x.ledger.Edition(); anyHidden {
			return x.view(x.showChecks)
		}
	}
	return x.agent.Shared
}

// isOurs reports whether a call that names these namespaces is about the one that the registrar works in.
func (x exchange) isOurs(namespaces ...string) bool {
	for _, namespace := range namespaces {
		if namespace != "" {
			return stored.SameNamespace(namespace, x.agent.Namespace)
		}
	}
	return true
}

func (x exchange) fail(w http.ResponseWriter, _ *http.Request, err error) {
	if errors.As(err, new(*http.MaxBytesError)) {
		http.Error(w, fmt.Sprintf("readdress: a registration may be at most %d MiB", MaxRegistration>>20), http.StatusRequestEntityTooLarge)
		return
	}
	http.Error(w, fmt.Sprintf("readdress: the Consul agent at %s does not answer: %v", x.agent.Address, err), http.StatusBadGateway)
}

// buffers spares each response the allocation of its own.
type buffers struct{ pool sync.Pool }

type buffer = [16 << 10]byte

func (b *buffers) Get() []byte {
	if pooled, ok := b.pool.Get().(*buffer); ok {
		return pooled[:]
	}
	return new(buffer)[:]
}

func (b *buffers) Put(used []byte) { b.pool.Put((*buffer)(used)) }
