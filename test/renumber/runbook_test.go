package renumber

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
	"github.com/readdress/readdress/test/internal/nomadlab"
)

// The job "published" listens here, as in a container, and is reached through the rule that publish makes.
const containerAddress, publishedPort = "172.17.0.1", 8082

// An operator follows the host's runbook. Each command runs as it is written.
type operator struct {
	*lab.Cluster
	nomad  *nomadlab.Agent
	daemon *lab.Daemon
}

// follow returns the result of the step's last command, or of the first that fails.
func (o *operator) follow(heading string) (last lab.Result) {
	o.Helper()
	commands := readStep(o.Host, heading).commands()
	require.NotEmpty(o, commands)
	for _, command := range commands {
		if command == "sudo readdress setup" {
			o.setUp(command)
		} else if last = o.run(command); last.Exit != 0 {
			break
		}
	}
	return last
}

// setUp takes the steps that `setup` leaves to the operator of a host without systemd. The token has the manual's policy.
func (o *operator) setUp(command string) {
	o.Helper()
	token := o.Server.Token(o.Policy("policy") + o.Policy("goodbye-policy"))
	o.FollowSetup(o.run(command, "CONSUL_HTTP_TOKEN="+token), token)
	o.WriteFile(filepath.Join(o.daemon.ConfigPath, "own.hcl"),
		o.Agent.Block()+fmt.Sprintf("nomad { restart = [%q] }\n", o.nomad.RestartScript)+`forward { exclude = ["unforwarded"] }`)
	o.daemon.Start()
	o.nomad.Restart()
	o.daemon.WaitHealthy()
}

func (o *operator) mustFollow(headings ...string) (last lab.Result) {
	o.Helper()
	for _, heading := range headings {
		last = o.follow(heading)
		require.Zero(o, last.Exit, last.Output())
	}
	return last
}

func (o *operator) run(command string, env ...string) lab.Result {
	o.Helper()
	result := o.Exec(shell(o.Host, o.daemon, strings.ReplaceAll(command, "/etc/readdress.d", o.daemon.ConfigPath), env...))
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
		c := h.StartCluster(lab.WithACL())
		c.Eth1.Remove(lab.OnEth1 + "/24")
		h.AddLink("docker0", containerAddress+"/16")
		c.StartAgent(lab.BoundTo(lab.OnEth0))
		o := &operator{Cluster: c, daemon: c.NewDaemon("")}
		o.daemon.ConfigPath = h.Dir("readdress.d")
		o.nomad = nomadlab.Start(h, nomadlab.Config{
			Version: nomadlab.V1_6, Cluster: c, Interface: "eth0", Consul: lab.ConsulHTTP, HCL: fmt.Sprintf("consul { token = %q }\n", c.Server.RootToken),
		})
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

		rehearsal := o.mustFollow("Before you start").Stdout
		for job, allocation := range before {
			needsOld := job != "everywhere" && job != "consumer"
			assert.Equal(h, needsOld, strings.Contains(rehearsal, "nomad alloc stop "+allocation.ID), "whether the rehearsal has a cure for %s", job)
		}

		o.mustFollow("1.", "2.")
		assert.Equal(h, []int{1, 1}, []int{c.Agent.Restarts(), o.nomad.Restarts()})
		for _, job := range untouched {
			c.WaitReached(job, lab.OnEth1)
		}
		c.WaitReached("unforwarded", lab.OnEth0)
		held := o.daemon.Status().Service(o.nomad.ServiceID("unforwarded"))
		assert.Equal(h, []string{lab.Held, before["unforwarded"].ID, "unforwarded"}, []string{held.State, held.Allocation, held.Job})

		blockers := waitBlockers(h, o.daemon, lab.OnEth0, "service "+held.ID, "allocation "+before["native"].ID)
		require.Equal(h, 2, o.follow("3.").Exit)
		for _, blocker := range blockers {
			require.Len(h, blocker.commands(), 1, blocker.Cure)
			o.nomad.Type(blocker.commands()[0])
		}
		waitBlockers(h, o.daemon, lab.OnEth0)

		o.mustFollow("3.")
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
