// Package nomadlab runs a real Nomad, and jobs on it, on a lab's host.
package nomadlab

import (
	"cmp"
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
	// ServerAddress is where it listens there, and ServerName what the client calls it. Both are [lab.ServerAddress] if left out.
	ServerAddress, ServerName string
	// OneBox has one agent be both server and client.
	OneBox bool
	// DefaultAddresses leaves bind_addr and advertise unset, as most people do. Otherwise they are loopback.
	DefaultAddresses bool
}

// An Agent is a Nomad client, with a server of its own that stays up. A change
// to its Config counts from its next start. Scripts run it, so that readdress can restart it.
type Agent struct {
	lab.Scripts
	Config
	// ConfigDir is the folder that it loads.
	ConfigDir string

	host   *lab.Host
	http   *http.Client
	server *lab.Process
	// root is the management token, once there is one.
	root string
	// logFrom is where the log of the last start of ours begins.
	logFrom int
}

// Start starts an agent, and waits until it can run jobs.
func Start(h *lab.Host, config Config) *Agent {
	h.Helper()
	a := &Agent{Config: config, host: h, http: h.HTTPClient()}
	a.Scripts, a.ConfigDir = h.NewScripts("nomad", a.binary()), h.Dir("nomad.d")
	if !a.OneBox {
		a.startServer()
	}
	a.start()
	return a
}

// Block returns the nomad block with which readdress moves the agent on a host without systemd.
func (a *Agent) Block() string {
	return fmt.Sprintf("nomad {\nmove = true\nrestart = [%q]\n}\n", a.RestartScript)
}

// Log returns the client's, since [Start] or [Agent.Restart].
func (a *Agent) Log() string { return a.host.ReadFile(a.host.Path("nomad.log"))[a.logFrom:] }

// Stop ends the client. Tasks keep running.
func (a *Agent) Stop() {
	a.host.Helper()
	a.Scripts.Run(a.StopScript, "30")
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
	host, configs := a.host, []string{loopbackConfig, serverConfig, apartConfig}
	if a.Cluster != nil {
		host, configs = a.Cluster.ServerHost, append(configs, fmt.Sprintf(farServerConfig, cmp.Or(a.ServerAddress, lab.ServerAddress)))
	}
	server := host.Start("nomad-server", host.Command(a.binary(), append([]string{"agent"}, a.flags(host, "nomad-server", configs...)...)...))
	server.WaitReady(func() bool { return strings.Contains(server.Log(), "cluster leadership acquired") })
	a.server = server
}

// RestartServer kills the server, and starts it on its ServerAddress.
func (a *Agent) RestartServer() {
	a.host.Helper()
	a.server.Kill()
	a.startServer()
}

func (a *Agent) start() {
	a.host.Helper()
	addresses, role := loopbackConfig, ""
	if a.DefaultAddresses {
		addresses = ""
	}
	if a.OneBox {
		role = serverConfig
	}
	a.host.WriteFile("nomad.flags", strings.Join(a.flags(a.host, "nomad", addresses, role, a.clientConfig(), a.HCL), " "))
	a.logFrom += len(a.Log())
	a.Scripts.Run(a.StartScript)
	a.host.WaitFor("Nomad's client to register", func() bool { return a.logged("node registration complete") > 0 && a.logged(syncBegins) > 0 })
	require.Regexp(a.host, `skipped due to .*list.*env_aws`, a.Log(), "the fingerprint denylist is not in force")
}

// flags writes commonConfig and then configs into a folder, each as a file, and returns the flags that load them.
func (a *Agent) flags(h *lab.Host, name string, configs ...string) []string {
	h.Helper()
	common := commonConfig + fmt.Sprintf("data_dir = %q\nacl { enabled = %t }", h.Dir(name, "data"), a.ACL)
	for i, config := range append([]string{common}, configs...) {
		h.WriteFile(fmt.Sprintf("%s.d/%d.hcl", name, i), config+"\n")
	}
	return []string{"-config", h.Path(name + ".d")}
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

// Status returns what the server says of the client, such as "ready" or "down".
func (a *Agent) Status() string {
	a.host.Helper()
	var nodes []struct{ Status string }
	a.get("/v1/nodes", &nodes)
	require.Len(a.host, nodes, 1)
	return nodes[0].Status
}

// TemplateSettings returns the client's template block, as it is in effect.
func (a *Agent) TemplateSettings() map[string]any {
	a.host.Helper()
	var self struct {
		Config struct {
			Client struct{ TemplateConfig map[string]any }
		}
	}
	a.get("/v1/agent/self", &self)
	return self.Config.Client.TemplateConfig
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
