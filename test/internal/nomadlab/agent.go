// Package nomadlab runs a real Nomad, and jobs on it, on a lab's host.
package nomadlab

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// A Version is a release of Nomad that test/tools.sh can install.
type Version string

// The releases that are run.
const (
	V1_6  Version = "1.6.3"
	V1_11 Version = "1.11.3" // needs [StartFront]; registers with replace-existing-checks
)

// syncPeriod is how often Nomad compares its services with Consul's. No
// setting changes it.
const syncPeriod = 30 * time.Second

// Config is what a story decides about an agent.
type Config struct {
	Version   Version
	Interface string // client.network_interface
	Consul    string // consul.address
	HCL       string // further settings
	// ACL turns ACLs on. Only [Agent.Token] works then.
	ACL bool
	// Cluster, if it is set, has the server run on its server's host, across the network.
	Cluster *lab.Cluster
}

// An Agent is a Nomad client, with a server of its own that stays up. A change
// to its Config counts from its next start.
type Agent struct {
	*lab.Process
	Config

	host *lab.Host
	http *http.Client
	// root is the management token, once there is one.
	root string
}

// Start starts an agent, and waits until it can run jobs.
func Start(h *lab.Host, config Config) *Agent {
	h.Helper()
	a := &Agent{Config: config, host: h, http: h.HTTPClient()}
	a.startServer()
	a.start()
	return a
}

// Restart stops the agent and starts it again, and waits for its first sync
// with Consul. Tasks keep running.
func (a *Agent) Restart() {
	a.host.Helper()
	a.Stop()
	a.start()
}

// startServer waits for a leader, since a client that finds none tries again
// only much later.
func (a *Agent) startServer() {
	a.host.Helper()
	host, configs := a.host, []string{serverConfig}
	if a.Cluster != nil {
		host, configs = a.Cluster.ServerHost, append(configs, farServerConfig)
	}
	server := a.launch(host, "nomad-server", configs...)
	server.WaitReady(func() bool { return strings.Contains(server.Log(), "cluster leadership acquired") })
}

func (a *Agent) start() {
	a.host.Helper()
	a.Process = a.launch(a.host, "nomad", a.clientConfig(), a.HCL)
	a.WaitReady(func() bool { return a.logged("node registration complete") > 0 && a.logged(syncBegins) > 0 })
	require.Regexp(a.host, `skipped due to .*list.*env_aws`, a.Log(), "the fingerprint denylist is not in force")
}

// launch runs an agent with commonConfig and then configs, each as a file.
func (a *Agent) launch(h *lab.Host, name string, configs ...string) *lab.Process {
	h.Helper()
	args := []string{"agent", "-data-dir", h.Dir(name, "data")}
	for i, config := range append([]string{commonConfig + fmt.Sprintf("acl { enabled = %t }", a.ACL)}, configs...) {
		args = append(args, "-config", h.WriteFile(fmt.Sprintf("%s/%d.hcl", name, i), config))
	}
	return h.Start(name, h.Command(a.binary(), args...))
}

func (a *Agent) binary() string { return a.host.Tool("nomad-" + string(a.Version)) }

// cli runs a nomad command, which must succeed, and returns its output.
func (a *Agent) cli(args ...string) string {
	a.host.Helper()
	result := a.host.Exec(a.host.Command(a.binary(), args...))
	require.Zero(a.host, result.Exit, result.Output())
	return result.Stdout
}

// Token returns a new token with these rules.
func (a *Agent) Token(rules string) string {
	a.host.Helper()
	secret := func(args ...string) string {
		var token struct{ SecretID string }
		require.NoError(a.host, json.Unmarshal([]byte(a.cli(args...)), &token))
		return token.SecretID
	}
	if a.root == "" {
		a.root = secret("acl", "bootstrap", "-json")
	}
	name := rand.Text()
	a.cli("acl", "policy", "apply", "-token", a.root, name, a.host.WriteFile(name+".hcl", rules))
	return secret("acl", "token", "create", "-token", a.root, "-json", "-policy", name)
}

// get decodes an answer of Nomad's API.
func (a *Agent) get(path string, answer any) {
	a.host.Helper()
	response, err := a.http.Get("http://127.0.0.1:4646" + path)
	require.NoError(a.host, err)
	defer response.Body.Close()
	require.Equal(a.host, http.StatusOK, response.StatusCode, path)
	require.NoError(a.host, json.NewDecoder(response.Body).Decode(answer))
}

// What Nomad logs about Consul. Reading it there, and not from the wire, leaves
// nothing between Nomad and the proxy.
const (
	syncBegins         = "consul.sync: execute sync"
	periodicSyncBegins = syncBegins + ": reason=periodic"
	syncWrote          = "consul.sync: sync complete" // only for a sync that wrote, or tried to
)

func (a *Agent) logged(text string) int { return strings.Count(a.Log(), text) }

// WritingSyncs counts the syncs since the agent's start in which it registered
// or removed anything.
func (a *Agent) WritingSyncs() int { return a.logged(syncWrote) }

// WaitSyncs waits until Nomad has begun n further periodic syncs with Consul.
func (a *Agent) WaitSyncs(n int) {
	a.host.Helper()
	want := a.logged(periodicSyncBegins) + n
	a.host.EventuallyWithin(time.Duration(n)*syncPeriod+lab.Patience, func(t require.TestingT) {
		require.GreaterOrEqual(t, a.logged(periodicSyncBegins), want, "Nomad's syncs with Consul")
	})
}

// WaitHeartbeats waits until the server has answered n further heartbeats of the client.
func (a *Agent) WaitHeartbeats(n int) {
	a.host.Helper()
	const answered = "client: next heartbeat"
	want := a.logged(answered) + n
	a.host.WaitFor("Nomad's heartbeats", func() bool { return a.logged(answered) >= want })
}
