// Package nomadlab runs a real Nomad, and jobs on it, on a lab's host.
package nomadlab

import (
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
}

// An Agent is a Nomad server and client in one process. A change to its Config
// counts from its next start.
type Agent struct {
	*lab.Process
	Config

	host *lab.Host
	http *http.Client
}

// Start starts an agent, and waits until it can run jobs.
func Start(h *lab.Host, config Config) *Agent {
	h.Helper()
	a := &Agent{Config: config, host: h, http: h.HTTPClient()}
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

func (a *Agent) start() {
	a.host.Helper()
	a.writeConfig()
	a.Process = a.host.Start("nomad", a.host.Command(a.binary(), "agent", "-config", a.host.Path("nomad.d")))
	a.WaitReady(func() bool { return a.logged("node registration complete") > 0 && a.logged(syncBegins) > 0 })
}

func (a *Agent) binary() string { return a.host.Tool("nomad-" + string(a.Version)) }

// The fingerprinters on the denylist would call cloud metadata addresses.
const baseConfig = `
data_dir             = %[1]q
bind_addr            = "127.0.0.1"
log_level            = "trace"
disable_update_check = true

advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}

server {
  enabled          = true
  bootstrap_expect = 1
}

client {
  enabled           = true
  network_interface = %[2]q
  cpu_total_compute = 4000
  options = {
    "driver.allowlist"     = "raw_exec"
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
  }

  template {
    consul_retry {
      attempts = 0
    }
  }
}

consul {
  address          = %[3]q
  client_auto_join = false
  server_auto_join = false
}

plugin "raw_exec" {
  config {
    enabled = true
    %[4]s
  }
}
`

func (a *Agent) writeConfig() {
	a.host.Helper()
	var rawExec string
	if a.Version == V1_6 {
		rawExec = "no_cgroups = true"
	}
	a.host.WriteFile("nomad.d/base.hcl", fmt.Sprintf(baseConfig, a.host.Dir("nomad-data"), a.Interface, a.Consul, rawExec))
	a.host.WriteFile("nomad.d/story.hcl", a.HCL)
}

// cli runs a nomad command, which must succeed.
func (a *Agent) cli(args ...string) {
	a.host.Helper()
	result := a.host.Exec(a.host.Command(a.binary(), args...))
	require.Zero(a.host, result.Exit, result.Output())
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
	syncBegins = "consul.sync: execute sync"
	syncWrote  = "consul.sync: sync complete" // only for a sync that wrote, or tried to
)

func (a *Agent) logged(text string) int { return strings.Count(a.Log(), text) }

// WritingSyncs counts the syncs since the agent's start in which it registered
// or removed anything.
func (a *Agent) WritingSyncs() int { return a.logged(syncWrote) }

// WaitSyncs waits until Nomad has begun n further syncs with Consul.
func (a *Agent) WaitSyncs(n int) {
	a.host.Helper()
	want := a.logged(syncBegins) + n
	a.host.EventuallyWithin(time.Duration(n)*syncPeriod+lab.Patience, func(t require.TestingT) {
		require.GreaterOrEqual(t, a.logged(syncBegins), want, "Nomad's syncs with Consul")
	})
}
