package lab

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Where an agent listens on its host.
const (
	ConsulHTTP  = "127.0.0.1:8500"
	ConsulHTTPS = "127.0.0.1:8501"
	consulDNS   = "127.0.0.1:8600"
)

// datacenter is where every service is.
const datacenter = "dc1"

// Consul is a real agent: by default a lone server, bound to loopback, whose
// node has its host's name.
type Consul struct {
	*Process

	API       *api.Client // holds RootToken, and a client certificate if one is needed
	URL       string
	DataDir   string
	ConfigDir string // Consul loads every file here
	RootToken string // empty without [WithACL]
	Bind      string // bind_addr at the next start

	host      *Host
	transport *http.Transport
	config    []string
	env       []string
	join      string
	dev       bool
}

// A ConsulOption adjusts an agent before its first start.
type ConsulOption func(*Consul)

// WithConfig adds HCL to the agent's configuration.
func WithConfig(hcl string) ConsulOption {
	return func(c *Consul) { c.config = append(c.config, hcl) }
}

// WithBind binds the agent to an address, which becomes its node's.
func WithBind(address string) ConsulOption { return func(c *Consul) { c.Bind = address } }

// WithServer makes the agent a client of the server at address.
func WithServer(address string) ConsulOption { return func(c *Consul) { c.join = address } }

// WithDevMode runs the agent with -dev, so that it stores nothing.
func WithDevMode() ConsulOption { return func(c *Consul) { c.dev, c.DataDir = true, "" } }

// WithDataDirOnDisk makes the agent's writes as slow as they are in production.
func WithDataDirOnDisk() ConsulOption {
	return func(c *Consul) { c.DataDir = c.host.DiskDir("consul-data") }
}

// WithACL turns on ACLs that deny by default.
func WithACL() ConsulOption {
	token := rand.Text() // the same for every agent of a cluster
	return func(c *Consul) {
		c.RootToken = token
		// On more threads, a client of Consul 1.7.3 with ACLs panics in one start of several hundred (its issue 7955).
		c.env = []string{"GOMAXPROCS=1"}
		WithConfig(fmt.Sprintf(`acl {
			enabled        = true
			default_policy = "deny"
			tokens {
				master = %[1]q
				agent  = %[1]q
			}
		}`, c.RootToken))(c)
	}
}

// WithTLS serves the API at [ConsulHTTPS] only, and only to callers that show
// a certificate from ca.
func WithTLS(ca *CA) ConsulOption {
	return func(c *Consul) {
		cert := ca.Issue("consul")
		c.URL = "https://" + ConsulHTTPS
		c.transport.TLSClientConfig = ca.ClientConfig(ca.Issue("lab"))
		WithConfig(fmt.Sprintf(`
			ports {
				http  = -1
				https = 8501
			}
			verify_incoming_https = true
			ca_file   = %q
			cert_file = %q
			key_file  = %q`, ca.File, cert.File, cert.KeyFile))(c)
	}
}

// StartConsul starts an agent and waits until it is in a working cluster.
func (h *Host) StartConsul(options ...ConsulOption) *Consul {
	h.Helper()
	c := h.NewConsul(options...)
	c.Start()
	return c
}

// NewConsul prepares an agent for [Consul.Start].
func (h *Host) NewConsul(options ...ConsulOption) *Consul {
	h.Helper()
	c := &Consul{
		URL:       "http://" + ConsulHTTP,
		DataDir:   h.Dir("consul-data"),
		ConfigDir: h.Dir("consul.d"),
		Bind:      "127.0.0.1",
		host:      h,
		transport: h.Transport(),
	}
	for _, option := range options {
		option(c)
	}
	c.API = c.Client(c.RootToken)
	return c
}

// Client returns a client of the agent that holds the given token.
func (c *Consul) Client(token string) *api.Client {
	c.host.Helper()
	client, err := api.NewClient(&api.Config{Address: c.URL, Token: token, HttpClient: &http.Client{Transport: c.transport}})
	require.NoError(c.host, err)
	return client
}

// Start starts the agent, or starts it again with the data that it had.
func (c *Consul) Start() {
	c.host.Helper()
	args := []string{"agent", "-node", c.host.Name, "-bind", c.Bind, "-config-dir", c.ConfigDir,
		"-hcl", "disable_update_check = true", "-hcl", "performance { raft_multiplier = 1 }"}
	switch {
	case c.dev:
		args = append(args, "-dev", "-log-level", "info")
	case c.join != "":
		args = append(args, "-data-dir", c.DataDir, "-retry-join", c.join, "-retry-interval", "1s")
	default:
		args = append(args, "-data-dir", c.DataDir, "-server", "-bootstrap-expect", "1")
	}
	for _, hcl := range c.config {
		args = append(args, "-hcl", hcl)
	}
	c.transport.CloseIdleConnections()
	cmd := c.host.Command(c.host.Tool("consul"), args...)
	cmd.Env = append(cmd.Env, c.env...)
	// For HideDataDir. It reaches no further than the files of the lab's user.
	cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_DAC_OVERRIDE}
	c.Process = c.host.Start("consul", cmd)
	c.WaitReady(c.inCatalog)
}

// inCatalog reports whether the agent has completed a sync with the servers,
// which alone gives a node its tagged addresses.
func (c *Consul) inCatalog() bool {
	node, _, err := c.API.Catalog().Node(c.host.Name, nil)
	return err == nil && node != nil && node.Node.TaggedAddresses["lan"] == c.Bind
}

// Restart kills the agent and starts it again.
func (c *Consul) Restart() {
	c.host.Helper()
	c.Kill()
	c.Start()
}

// Reload is `consul reload`.
func (c *Consul) Reload() {
	c.host.Helper()
	require.NoError(c.host, c.API.Agent().Reload())
}

// HideDataDir closes the data_dir to every process but the agent, until reveal
// is called.
func (c *Consul) HideDataDir() (reveal func()) {
	c.host.Helper()
	require.NoError(c.host, os.Chmod(c.DataDir, 0))
	return func() { require.NoError(c.host, os.Chmod(c.DataDir, 0o700)) }
}

// Token returns the secret of a new token that has exactly these ACL rules.
func (c *Consul) Token(rules string) string {
	c.host.Helper()
	var policy *api.ACLPolicy
	c.host.Eventually(func(t require.TestingT) { // A new server starts in legacy ACL mode.
		var err error
		policy, _, err = c.API.ACL().PolicyCreate(&api.ACLPolicy{Name: rand.Text(), Rules: rules}, nil)
		require.NoError(t, err)
	})
	token, _, err := c.API.ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	require.NoError(c.host, err)
	return token.SecretID
}
