package operate

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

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
		token, d := consul.Token(`agent_prefix "" { policy = "write" }
			node_prefix "" { policy = "read" }
			service_prefix "" { policy = "read" }`), newSetup(h)
		d.Env = []string{"CONSUL_HTTP_ADDR=192.0.2.99:8500"} // a server's, as in many a shell

		assert.Contains(h, d.CLI("setup").Stderr, "no token was given")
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
