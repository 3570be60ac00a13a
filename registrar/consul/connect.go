// Package consul does all I/O with the local Consul agent, for the registrar and the commands alike: it reads
// its API and its files, and carries out Writes. It decides nothing.
package consul

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/readdress/readdress/registrar/secret"
)

// Settings says how to reach the agent and its files. Where Consul has a CONSUL_* variable for an empty field, that is used.
type Settings struct {
	Address                                  string
	Token, TokenFile                         string
	CAFile, CertFile, KeyFile, TLSServerName string
	Namespace, Partition                     string

	// DataDir is asked of the agent when it is empty.
	DataDir string
	// ConfigDirs holds the agent's own config files and folders, in its order.
	ConfigDirs []string
	// MaxWritesPerSecond is 0 for no limit.
	MaxWritesPerSecond float64
}

// defaultAddress needs no name lookup, unlike the library's "localhost".
const defaultAddress = "127.0.0.1:8500"

// Connections is how many connections a Client keeps for its rounds.
const Connections = 2

// A Client talks to one agent.
type Client struct {
	*route
	// Aside is for calls that are no part of a round. It has connections of its own, and Waiting leaves its calls out.
	Aside *Client

	api                  *api.Client
	calls                *callsInFlight
	token                string
	Namespace, Partition string
}

// A route is the way to the agent. It outlives a reload that does not change it, and so do its connections.
type route struct {
	// Address is the agent's, for messages.
	Address string
	// URL is where requests go.
	URL *url.URL
	// Shared carries other programs' requests, and adds nothing to them.
	Shared *http.Transport
	// HasCertificate says that the agent sees our client certificate on every request.
	HasCertificate bool

	own, aside  *http.Transport
	shared      connectionCount
	where       whereabouts
	inRounds    callsInFlight
	fingerprint [sha256.Size]byte
}

// New reads the files that settings name. It takes over the connections of previous, which may be nil, if they still fit.
func New(settings Settings, previous *Client) (*Client, error) {
	conf := api.DefaultConfig()
	// A query is of no use to the library, and may hold a token that must not be shown.
	conf.Address, _, _ = strings.Cut(cmp.Or(settings.Address, os.Getenv(api.HTTPAddrEnvName), defaultAddress), "?")
	conf.Namespace = cmp.Or(settings.Namespace, conf.Namespace)
	conf.Partition = cmp.Or(settings.Partition, conf.Partition)
	conf.TLSConfig.Address = cmp.Or(settings.TLSServerName, conf.TLSConfig.Address)
	conf.TLSConfig.CAFile = cmp.Or(settings.CAFile, conf.TLSConfig.CAFile)
	conf.TLSConfig.CertFile = cmp.Or(settings.CertFile, conf.TLSConfig.CertFile)
	conf.TLSConfig.KeyFile = cmp.Or(settings.KeyFile, conf.TLSConfig.KeyFile)
	if settings.Token != "" || settings.TokenFile != "" {
		conf.Token, conf.TokenFile = settings.Token, settings.TokenFile
	}

	c := &Client{token: strings.TrimSpace(conf.Token), Namespace: conf.Namespace, Partition: conf.Partition}
	var err error
	if conf.TokenFile != "" {
		if c.token, err = secret.ReadToken(conf.TokenFile); err != nil {
			return nil, fmt.Errorf("consul.token_file: %w", err)
		}
	}
	if c.route, err = newRoute(conf); err != nil {
		return nil, err
	}
	if previous != nil && previous.fingerprint == c.fingerprint {
		c.route = previous.route
	}
	// The library would put a token of its own finding on any request that has
	// none, so authorizer decides the token and the library's is a dummy.
	conf.Address, conf.Token, conf.TokenFile = c.URL.String(), "unused", ""
	conf.HttpClient = &http.Client{Transport: authorizer{c.own}}
	if c.api, err = api.NewClient(conf); err != nil {
		return nil, err
	}
	c.calls = &c.inRounds

	c.Aside = c.As(c.token)
	c.Aside.calls = new(callsInFlight)
	conf.HttpClient = &http.Client{Transport: authorizer{c.aside}}
	c.Aside.api, err = api.NewClient(conf)
	return c, err
}

// Retire closes the idle connections that next does not use.
func (c *Client) Retire(next *Client) {
	if next.route != c.route {
		c.closeIdle()
	}
}

func (r *route) closeIdle() {
	r.own.CloseIdleConnections()
	r.aside.CloseIdleConnections()
	r.Shared.CloseIdleConnections()
}

func newRoute(conf *api.Config) (*route, error) {
	tlsConfig, err := api.SetupTLSConfig(&conf.TLSConfig)
	if err != nil {
		return nil, fmt.Errorf("TLS files for Consul: %w", err)
	}
	dialer := &net.Dialer{Timeout: 2 * time.Second}
	r := &route{Shared: &http.Transport{
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: readTimeout,
		DisableCompression:  true,
		MaxIdleConnsPerHost: 32,
		IdleConnTimeout:     time.Minute,
	}}
	r.Shared.DialContext = r.where.following(dialer.DialContext)
	address := conf.Address
	if socket, ok := strings.CutPrefix(address, "unix://"); ok {
		r.Shared.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", socket)
		}
		address, r.Address = "localhost", conf.Address
	}
	if !strings.Contains(address, "://") {
		address = conf.Scheme + "://" + address
	} else if conf.Scheme == "https" { // CONSUL_HTTP_SSL wins, as it does for the consul command
		address = strings.Replace(address, "http://", "https://", 1)
	}
	if r.URL, err = url.Parse(strings.TrimSuffix(address, "/")); err != nil || r.URL.User != nil || r.URL.Scheme != "http" && r.URL.Scheme != "https" {
		return nil, errAddress
	}
	r.Address = cmp.Or(r.Address, r.URL.String())
	r.HasCertificate = r.URL.Scheme == "https" && len(tlsConfig.Certificates) > 0

	r.own, r.aside = r.Shared.Clone(), r.Shared.Clone()
	r.own.MaxConnsPerHost, r.own.IdleConnTimeout = Connections, 0
	r.shared.limit.Store(defaultConnectionLimit)
	r.Shared.DialContext = r.shared.limited(r.Shared.DialContext)

	identity := fmt.Appendf(nil, "%s %s %+v", r.Address, r.URL, conf.TLSConfig)
	for _, path := range []string{conf.TLSConfig.CAFile, conf.TLSConfig.CertFile} {
		content, _ := os.ReadFile(path) // SetupTLSConfig has reported a file that can't be read
		identity = append(identity, content...)
	}
	if conf.TLSConfig.CAPath != "" { // a folder's content is not worth tracking
		identity = fmt.Append(identity, time.Now())
	}
	r.fingerprint = sha256.Sum256(identity)
	return r, nil
}

type (
	tokenKey struct{}
	wanKey   struct{}
)

// inWANPool marks a call as one about the WAN pool. The library's own calls for that take no context.
func inWANPool(ctx context.Context) context.Context { return context.WithValue(ctx, wanKey{}, true) }

// An authorizer gives each request exactly the token in its context, and the pool.
type authorizer struct{ next http.RoundTripper }

func (a authorizer) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Del("X-Consul-Token")
	if token, _ := req.Context().Value(tokenKey{}).(string); token != "" {
		req.Header.Set("X-Consul-Token", token)
	}
	if req.Context().Value(wanKey{}) != nil {
		req.URL.RawQuery = strings.TrimPrefix(req.URL.RawQuery+"&wan=1", "&")
	}
	return a.next.RoundTrip(req)
}
