package operate

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
	"github.com/readdress/readdress/test/internal/nomadlab"
)

// A lab has no systemd, so here setup only prints. "make test-systemd" has it carry its plans out.

// newSetup returns a daemon whose config is a folder that is not there yet.
func newSetup(h *lab.Host) *lab.Daemon {
	d := h.NewDaemon("")
	d.ConfigPath = h.Path("readdress.d")
	return d
}

func runSetup(h *lab.Host, d *lab.Daemon, input string) lab.Result {
	h.Helper()
	cmd := d.Command("setup", "--yes", "--config", d.ConfigPath)
	cmd.Stdin = strings.NewReader(input)
	return h.Exec(cmd)
}

// followSetup runs setup, writes the files that it prints, and returns its output.
func followSetup(h *lab.Host, d *lab.Daemon, token string) string {
	h.Helper()
	result := runSetup(h, d, token+"\r\n")
	h.FollowSetup(result, token)
	return result.Output()
}

func TestWhatSetupPrintsFollowsTheAgentsInterface(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", "198.51.100.10/24")
		link := h.AddLink("lan0", "192.0.2.10/24")
		consul := h.StartConsul(lab.WithBind("192.0.2.10"), lab.WithACL())
		consul.Register(service("web", "192.0.2.10"))
		d := newSetup(h)
		d.Env = []string{"CONSUL_HTTP_ADDR=192.0.2.99:8500"} // a server's, as in many a shell

		asked := d.CLI("setup").Stderr
		assert.Contains(h, asked, "no token was given")
		hostname, err := os.Hostname()
		require.NoError(h, err)
		policy := strings.Join(regexp.MustCompile(`(?m)^  .*`).FindAllString(asked, -1), "\n")
		policy = strings.ReplaceAll(policy, `"`+hostname, `"`+h.Name) // the lab's nodes are not called after the machine
		assert.Contains(h, policy, `node "`+h.Name+`-moving" { policy = "write" }`)
		token := consul.Token(policy)
		assert.Contains(h, runSetup(h, d, "wrong").Stderr, "refuses the token")
		output := followSetup(h, d, token)
		assert.NotContains(h, output, token)
		assert.Contains(h, output, "agent.restart", "nothing could restart the agent")

		assert.Contains(h, d.CLI("setup").Stdout, "nothing to change")
		d.Env = nil
		d.Start()
		d.WaitState("web", "current")
		link.Renumber("192.0.2.10/24", "192.0.2.20/24")
		consul.WaitAddress("web", "192.0.2.20")
	})
}

func TestSetupFindsAnAPIThatIsNotOnLoopbackAndKeepsTheOperatorsInterface(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", "198.51.100.10/24")
		h.AddLink("lan0", "192.0.2.10/24")
		d := newSetup(h)
		assert.Contains(h, d.CLI("setup").Stderr, "cure: start it")

		h.NewAgent("server = true\nbootstrap_expect = 1\n", lab.BoundTo("192.0.2.10")+`client_addr = "192.0.2.10"`).Start()
		h.WriteFile(filepath.Join(h.Dir("readdress.d"), "mine.hcl"), onEth0)
		output := followSetup(h, d, "")

		assert.Contains(h, output, `address = "192.0.2.10:8500"`)
		assert.Contains(h, output, `set it to "lan0"`)
		assert.Zero(h, d.CLI("validate").Exit)
	})
}

func TestWhatSetupPrintsPutsNomadBehindTheProxy(t *testing.T) {
	for _, version := range []nomadlab.Version{nomadlab.V1_6, nomadlab.V1_11} {
		t.Run(string(version), func(t *testing.T) {
			lab.Run(t, func(h *lab.Host) {
				h.AddLink("eth0", "192.0.2.10/24")
				h.StartConsul(lab.WithBind("192.0.2.10"))
				nomad := nomadlab.Start(h, nomadlab.Config{Version: version, Interface: "eth0", Consul: lab.ConsulHTTP, OneBox: true, ACL: true})
				d := newSetup(h)
				d.NetAdmin = true // and with that, the user namespace from which Nomad's process can be seen

				output := followSetup(h, d, nomad.Token(`agent { policy = "read" }
					node { policy = "read" }
					namespace "*" { capabilities = ["read-job"] }`))
				for _, text := range []string{"a server and a client", "move = true", "forward {}", nomad.ConfigDir + "/zz-readdress-proxy.hcl", "Restart Nomad"} {
					assert.Contains(h, output, text)
				}

				d.Start()
				nomad.Restart()
				again := d.CLI("setup").Stdout
				assert.Contains(h, again, "nothing to change")
				assert.NotContains(h, again, "Restart Nomad")
			})
		})
	}
}

// withEachNomad runs a story on a host with Consul on eth0, and a daemon that is not set up.
func withEachNomad(t *testing.T, story func(*lab.Host, *lab.Daemon, nomadlab.Config), options ...lab.ConsulOption) {
	t.Parallel()
	for _, version := range []nomadlab.Version{nomadlab.V1_6, nomadlab.V1_11} {
		t.Run(string(version), func(t *testing.T) {
			lab.Run(t, func(h *lab.Host) {
				h.AddLink("eth0", "192.0.2.10/24")
				consul := h.StartConsul(append([]lab.ConsulOption{lab.WithBind("192.0.2.10")}, options...)...)
				front := nomadlab.StartFront(consul)
				d := newSetup(h)
				d.NetAdmin = true
				h.WriteFile(h.Dir("readdress.d")+"/own.hcl", fmt.Sprintf("consul { address = %q }", front.Address))
				story(h, d, nomadlab.Config{Version: version, Interface: "eth0", Consul: front.Address, OneBox: true})
			})
		})
	}
}

func TestSetupSeesToWhatNomadNeedsAndNamesTheTasksThatWouldRestart(t *testing.T) {
	withEachNomad(t, func(h *lab.Host, d *lab.Daemon, config nomadlab.Config) {
		h.AddLink("eth1", "10.9.0.10/24")
		config.HCL = `client {
			host_network "storage" { cidr = "10.9.0.0/24" }
			host_network "local" { cidr = "127.0.0.1/32" }
			template { function_denylist = ["plugin", "toUpper"] }
		}`
		nomad := nomadlab.Start(h, config)
		nomad.Run(nomadlab.Job{Name: "plain"}, nomadlab.Job{Name: "stamped", Stamped: true})
		plain, stamped, before := nomad.Allocation("plain"), nomad.Allocation("stamped"), nomad.TemplateSettings()

		output := followSetup(h, d, "")
		assert.Contains(h, output, `network "storage" { interface = "eth1" }`)
		assert.NotContains(h, output, `"local"`)
		assert.Regexp(h, `restarts these tasks.*: stamped/server\.\n`, output)

		d.Start()
		nomad.Restart()
		h.WaitFor("the task that was named to restart", func() bool { return nomad.Allocation("stamped") != stamped })
		assert.Equal(h, plain, nomad.Allocation("plain"))
		after := nomad.TemplateSettings()
		retry, _ := after["ConsulRetry"].(map[string]any)
		assert.Empty(h, retry["Attempts"], "Nomad would give up on the proxy")
		assert.Equal(h, before["FunctionDenylist"], after["FunctionDenylist"], "the operator's template block")
		again := d.CLI("setup").Stdout
		assert.Contains(h, again, "nothing to change")
		assert.NotContains(h, again, "Left for you")
	})
}

func TestSetupDoesNotCutNomadOffFromConsulsGRPC(t *testing.T) {
	withEachNomad(t, func(h *lab.Host, d *lab.Daemon, config nomadlab.Config) {
		config.Consul = "192.0.2.10:8500"
		nomad := nomadlab.Start(h, config)

		output := runSetup(h, d, "").Stdout
		assert.Contains(h, output, "Have Consul serve gRPC on 127.0.0.1")
		assert.NotContains(h, output, "zz-readdress-proxy.hcl")
		needs := d.CLI("can-remove", "192.0.2.10", "--config", h.WriteFile("asks.hcl", onEth0+"nomad {}"))
		assert.Contains(h, needs.Stdout, "! nomad consul.address:")

		nomad.HCL = `consul { grpc_address = "192.0.2.10:8502" }`
		nomad.Restart()
		output = runSetup(h, d, "").Stdout
		assert.Contains(h, output, "grpc_address is 192.0.2.10:8502, and no move changes it")
		assert.Contains(h, output, "zz-readdress-proxy.hcl")
	}, lab.WithConfig(`addresses { http = "0.0.0.0", grpc = "192.0.2.10" }`+"\nports { grpc = 8502 }"))
}

func TestSetupAdvisesNamesForTheServers(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		const advice = "DNS names of the servers"
		c := h.StartCluster()
		agent := c.StartAgent(lab.BoundTo(lab.OnEth0))
		d := newSetup(h)
		assert.Contains(h, runSetup(h, d, "").Stdout, advice)

		h.WriteFile(filepath.Join(agent.ConfigDir, "names.hcl"), `retry_join = ["localhost"]`)
		agent.Run(agent.RestartScript)
		h.Eventually(func(t require.TestingT) {
			output := runSetup(h, d, "").Stdout
			require.Contains(t, output, "as a client")
			require.NotContains(t, output, advice)
		})
	})
}
