package renumber

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
	"github.com/readdress/readdress/test/internal/nomadlab"
)

const (
	readPolicy = `agent_prefix "" { policy = "read" }
		node_prefix "" { policy = "read" }
		service_prefix "" { policy = "read" }`

	// The job "published" listens here, as in a container, and is reached through the rule that publish makes.
	containerAddress, publishedPort = "172.17.0.1", 8082
)

// An operator follows the host's runbook. The lab has no systemd, so that is played here; all else runs as it is written.
type operator struct {
	*lab.Cluster
	agent  *lab.Agent
	nomad  *nomadlab.Agent
	daemon *lab.Daemon
	// paths puts the lab's files in place of the package's.
	paths *strings.Replacer
}

// follow returns the result of the step's last command. The others must succeed.
func (o *operator) follow(s step) (last lab.Result) {
	o.Helper()
	if config := s.block("hcl"); config != "" {
		o.daemon.WriteConfig(o.paths.Replace(config))
	}
	if config := s.block("hcl title=nomad"); config != "" {
		o.nomad.HCL = strings.Replace(config, "consul {", fmt.Sprintf("consul {\ntoken = %q", o.Server.RootToken), 1)
	}
	for _, command := range s.commands() {
		require.Zero(o, last.Exit, last.Output())
		switch {
		case strings.HasPrefix(command, "sudo install") && strings.HasSuffix(command, "readdress.service.d/net-admin.conf"):
			o.daemon.NetAdmin = true
		case command == "sudo systemctl daemon-reload", command == "sudo systemctl enable --now readdress-agent.socket":
		case command == "sudo systemctl enable readdress && sudo systemctl restart readdress":
			o.daemon.Start()
		case command == "sudo systemctl restart nomad":
			o.nomad.Restart()
		default:
			require.NotContains(o, command, "systemctl", "that would reach the machine's own systemd")
			last = o.run(command)
		}
	}
	return last
}

func (o *operator) mustFollow(steps ...step) (last lab.Result) {
	o.Helper()
	for _, s := range steps {
		last = o.follow(s)
		require.Zero(o, last.Exit, last.Output())
	}
	return last
}

func (o *operator) run(command string) lab.Result {
	o.Helper()
	result := o.Exec(shell(o.Host, o.daemon, o.paths.Replace(command)))
	o.Logf("$ %s\n%s", command, result.Output())
	return result
}

// publish does what Docker does when an allocation starts.
func (o *operator) publish() {
	o.Helper()
	o.Root("nft", "add table ip docker")
	for _, hook := range []string{"prerouting", "output"} {
		o.Root("nft", fmt.Sprintf("add chain ip docker %[1]s { type nat hook %[1]s priority -100; }\n"+
			"add rule ip docker %[1]s ip daddr %[2]s tcp dport %[3]d dnat to %[4]s", hook, lab.OnEth0, publishedPort, containerAddress))
	}
}

func TestTheHostsRunbook(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		steps := readRunbook(h, "renumber-host.md")
		require.Len(h, steps, 8)
		c := h.StartCluster(lab.WithACL())
		c.Eth1.Remove(lab.OnEth1 + "/24")
		h.AddLink("docker0", containerAddress+"/16")
		o := &operator{Cluster: c, agent: c.StartAgent(lab.Wildcard(lab.OnEth0)), daemon: h.NewDaemon("")}
		o.nomad = nomadlab.Start(h, nomadlab.Config{
			Version: nomadlab.V1_6, Cluster: c, Interface: "eth0", Consul: lab.ConsulHTTP, HCL: fmt.Sprintf("consul { token = %q }\n", c.Server.RootToken),
		})
		o.paths = strings.NewReplacer(
			"/etc/readdress.d/readdress.hcl", o.daemon.ConfigPath, "/etc/consul.d", o.agent.ConfigDir, "agent {}", o.agent.Block(),
			"forward {}", `forward { exclude = ["unforwarded"] }`, "/etc/readdress/token", h.WriteFile("token", c.Server.Token(readPolicy)),
		)
		o.publish()
		o.nomad.Run(
			nomadlab.Job{Name: "everywhere"},
			nomadlab.Job{Name: "consumer", Watch: "everywhere"},
			nomadlab.Job{Name: "bound", BindNomadIP: true},
			nomadlab.Job{Name: "unforwarded", BindNomadIP: true},
			nomadlab.Job{Name: "published", Bind: containerAddress, Port: publishedPort},
			nomadlab.Job{Name: "native", Provider: "nomad"},
		)
		before := map[string]nomadlab.Allocation{}
		untouched := []string{"everywhere", "consumer", "bound", "published"}
		for _, job := range append(untouched, "unforwarded", "native") {
			before[job] = o.nomad.Allocation(job)
		}

		rehearsal := o.mustFollow(steps[0], steps[1]).Stdout
		for job, allocation := range before {
			assert.Equal(h, !slices.Contains(untouched, job), strings.Contains(rehearsal, "nomad alloc stop "+allocation.ID), "whether the rehearsal has a cure for %s", job)
		}

		o.mustFollow(steps[2:5]...)
		contested := canRemove(h, o.daemon, lab.OnEth0).Blockers.named("service " + o.nomad.ServiceID("everywhere"))
		assert.Contains(h, contested.Cure, "set Nomad's consul.address to readdress's proxy")
		o.mustFollow(steps[5])
		for _, job := range untouched {
			c.WaitReached(job, lab.OnEth1)
		}
		c.WaitReached("unforwarded", lab.OnEth0)
		held := o.daemon.Status().Service(o.nomad.ServiceID("unforwarded"))
		assert.Equal(h, []string{lab.Held, before["unforwarded"].ID, "unforwarded"}, []string{held.State, held.Allocation, held.Job})

		blockers := waitBlockers(h, o.daemon, lab.OnEth0, "service "+held.ID, "allocation "+before["native"].ID)
		require.Equal(h, 2, o.follow(steps[6]).Exit)
		for _, blocker := range blockers {
			require.Len(h, blocker.commands(), 1, blocker.Cure)
			o.nomad.Type(blocker.commands()[0])
		}
		waitBlockers(h, o.daemon, lab.OnEth0)

		o.mustFollow(steps[6:]...)
		assert.Zero(h, o.daemon.Status().Warning("dead_connections"))
		o.nomad.WaitHeartbeats(1)
		for _, job := range append(untouched, "unforwarded") {
			c.WaitReached(job, lab.OnEth1)
		}
		native := o.nomad.WaitNativeService("native")
		require.Contains(h, native, lab.OnEth1+":")
		response, err := c.FarHost.HTTPClient().Get("http://" + native + "/health")
		require.NoError(h, err)
		defer response.Body.Close()
		assert.Equal(h, http.StatusOK, response.StatusCode)
		h.WaitFor("the template to have the new address", func() bool { return o.nomad.Rendered("consumer") == lab.OnEth1 })
		for _, job := range untouched {
			assert.Equal(h, before[job], o.nomad.Allocation(job), "%s was restarted", job)
		}
		assert.Zero(h, surveyOf(c.FarHost, c.Server.RootToken, "10.1.0.0/16").Exit)
	})
}
