package cluster

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func agentBlock(file string, restart ...string) string {
	return fmt.Sprintf("agent {\naddress_file = %q\nrestart = [\"%s\"]\n}\n", file, strings.Join(restart, `", "`))
}

// In each case the agent stays on eth0's address, which works, so it must go on taking the services' moves.
func TestABadAgentBlockIsReportedWithItsCure(t *testing.T) {
	run(t, func(s site) {
		a := s.Agent
		closed := s.Dir("closed")
		require.NoError(s, os.Chmod(closed, 0o500))
		precious := s.WriteFile("precious.json", `{"acl": {"tokens": {"agent": "secret"}}}`)
		d := s.StartDaemon(lab.UseEth0)
		d.WaitHealthy()

		for i, bad := range []struct {
			block       string
			exit        int
			cause, cure string
		}{
			{agentBlock(filepath.Join(closed, "zz.json"), a.RestartScript), 1, "can't be written", "may write"},
			{agentBlock(precious, a.RestartScript), 1, "more than addresses", "file of its own"},
			{agentBlock(a.AddressFile, "/no/such/program"), 1, "/no/such/program", "name a program"},
			{"", 1, "not the main process of a system unit", "agent.restart"},
			{agentBlock(a.AddressFile, "sh", "-c", "echo no such unit; exit 5"), 2, "no such unit", "by hand"},
			{agentBlock(s.Path("not-loaded.json"), a.RestartScript), 1, "has no effect", "-config-dir"},
			{agentBlock(a.AddressFile, "true"), 2, "still running", "stop the agent"},
		} {
			d.Reload(lab.UseEth1 + bad.block)

			result := d.CLI("move-agent")

			require.Equal(s, bad.exit, result.Exit, result.Output())
			require.Contains(s, result.Stderr, bad.cause)
			require.Contains(s, result.Stderr, bad.cure)
			require.NotContains(s, result.Stderr, "secret")
			code := "agent_move"
			if bad.block == "" {
				code = "agent_not_moved"
			}
			warning := d.WaitWarning(code)
			require.Contains(s, warning.Message, bad.cause)
			require.Contains(s, warning.Cure, bad.cure)
			name := fmt.Sprint("late-", i)
			a.Register(web(name, lab.OnEth0))
			d.Sync(1)
			a.WaitAddress(name, lab.OnEth1)
		}
		require.Contains(s, s.ReadFile(precious), "secret")
	})
}

func TestAFileThatHasNoEffectCostsOneRestart(t *testing.T) {
	run(t, func(s site) {
		d := s.start(lab.UseEth0 + s.Agent.Block())
		s.Agent.SetFlags("-bind 0.0.0.0 -advertise " + lab.OnEth0) // as when its unit has been edited since its start

		s.DHCP.Renumber(fresh)

		d.WaitLogged("the Consul agent was not moved", 1)
		require.Contains(s, d.Status().Problem("agent_move").Message, "has no effect")
		s.Agent.WaitAddress("web", fresh)
		s.WaitFor("the node to fail", func() bool { return s.Member() == "" })
		d.Sync(3)
		require.Equal(s, 1, s.Agent.Restarts())

		s.Agent.Stop()
		s.Agent.SetFlags("")
		s.Agent.Start()
		s.waitMoved(d, fresh)
	})
}

// failingOn returns an agent block whose restart fails to start the agent on an address.
func (s site) failingOn(address string) string {
	const script = "#!/bin/sh\n%q 1\ngrep -q %s %q %s exit 1\n%q\n"
	// Consul's own config has the address on eth0, so the address file only ever names the other.
	when := map[string]string{lab.OnEth1: "&&", lab.OnEth0: "||"}[address]
	a := s.Agent
	return agentBlock(a.AddressFile, s.WriteFile("picky", fmt.Sprintf(script, a.StopScript, lab.OnEth1, a.AddressFile, when, a.StartScript)))
}

func TestAStartThatFailsAfterARequestIsRolledBack(t *testing.T) {
	run(t, func(s site) {
		agent := s.failingOn(lab.OnEth1)
		d := s.start(lab.UseEth0 + agent)
		d.Reload(lab.UseEth1 + agent)

		require.Equal(s, 2, d.CLI("move-agent").Exit)

		s.WaitMember(lab.OnEth0)
		s.WaitReached("web", lab.OnEth1)
		require.NotZero(s, d.WaitHealthy().Warning("agent_move"))
	})
}

func TestAStartThatFailsOnTheAddressInConsulsOwnConfigIsRolledBack(t *testing.T) {
	run(t, func(s site) {
		agent := s.failingOn(lab.OnEth0)
		d := s.start(lab.UseEth0 + agent)
		d.Reload(lab.UseEth1 + agent)
		s.runMove(d)
		d.Reload(lab.UseEth0 + agent)

		require.Equal(s, 2, d.CLI("move-agent").Exit)

		require.Equal(s, lab.OnEth1, s.Agent.Address())
		s.WaitMember(lab.OnEth1)
		s.WaitReached("web", lab.OnEth0)
	})
}

func TestARestartThatHangsIsReported(t *testing.T) {
	run(t, func(s site) {
		d := s.start(lab.UseEth0 + agentBlock(s.Agent.AddressFile, "sleep", "3600"))

		s.DHCP.Renumber(fresh)

		d.WaitStatus(func(t require.TestingT, status lab.Status) {
			require.Contains(t, status.Problem("agent_move").Message, "hang")
			require.Contains(t, status.Problem("agent_move").Cure, "agent.restart")
		})
		require.Zero(s, d.Stop())
	})
}

func TestARestartThatFailsHalfwayIsTriedAgain(t *testing.T) {
	run(t, func(s site) {
		script := s.WriteFile("flaky", fmt.Sprintf("#!/bin/sh\n%q 1\nmkdir %q && exit 1\n%q\n", s.Agent.StopScript, s.Path("tried"), s.Agent.StartScript))
		d := s.start(lab.UseEth0 + agentBlock(s.Agent.AddressFile, script))

		s.DHCP.Renumber(fresh)

		s.waitMoved(d, fresh)
		require.Len(s, d.Logged("the Consul agent was not moved"), 1)
	})
}

func TestAHungAgentDelaysNeitherItsRestartNorAHook(t *testing.T) {
	run(t, func(s site) {
		hook := fmt.Sprintf("on_change { command = [\"sh\", \"-c\", \"$READDRESS_AGENT_ADDRESS_GONE && touch $0\", %q] }\n", s.Path("asked"))
		d := s.start(lab.UseEth0 + hook + agentBlock(s.Agent.AddressFile, "touch", s.Path("restarted")))
		s.Agent.Signal("STOP")

		s.DHCP.Renumber(fresh)

		s.WaitFor("the hook and the restart", func() bool {
			_, hookErr := os.Stat(s.Path("asked"))
			_, restartErr := os.Stat(s.Path("restarted"))
			return hookErr == nil && restartErr == nil
		})
		require.NotContains(s, d.Log(), "deadline exceeded", "a call to the agent was waited for")
		require.Equal(s, "agent_address_gone", d.Status().Problems[0].Code)
		d.Reload(lab.UseEth0 + hook)
	})
}

// Written now, a service would reach the catalog without its checks, and so without its maintenance.
func TestAnAgentThatHasSaidGoodbyeIsNotWrittenTo(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		// Slow gossip draws the goodbye out to 13 s.
		s := newSite(h.StartCluster(), lab.Wildcard(lab.OnEth0)+`gossip_lan { gossip_interval = "1m" }`, lab.OnEth0)
		d := s.start(lab.UseEth0)
		d.Stop()
		d.WriteConfig(lab.UseEth1)
		s.Agent.Signal("TERM")
		s.WaitFor("the goodbye", func() bool { return strings.Contains(s.ReadFile(s.Path("consul.log")), "starting leave") })

		d.Start()

		require.Contains(s, d.WaitProblem("agent_unreachable").Message, "shutting down")
		require.Empty(s, d.Logged("service moved"))
	})
}

func TestAnAgentThatHangsDelaysNoHookOfASwap(t *testing.T) {
	run(t, func(s site) {
		hook := fmt.Sprintf("on_change { command = [\"touch\", %q] }\n", s.Path("ran"))
		d := s.start(lab.UseEth0 + hook)
		s.Agent.Signal("STOP")

		d.Reload(lab.UseEth1 + hook)

		s.WaitFor("the hook", func() bool { _, err := os.Stat(s.Path("ran")); return err == nil })
		require.NotContains(s, d.Log(), "deadline exceeded", "a call to the agent was waited for")
	})
}

// An agent whose first sync fails, or falls in a registration, keeps all changes to itself for 15 to 30 s.
func TestAnAgentThatMissesItsFirstSyncIsMadeToSync(t *testing.T) {
	lab.SoakOnly(t) // on a busy machine, the agent may sync by itself before the check passes
	run(t, func(s site) {
		failures := func() int { return strings.Count(s.ReadFile(s.Path("consul.log")), "failed to sync remote state") }
		block, waitStopped, open := s.gatedRestart()
		// This check has no result until the test lets it have one.
		answer := make(chan struct{})
		s.Serve(":9090", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-answer }))
		slow := web("slow", lab.OnEth0)
		slow.Check.HTTP, slow.Check.Timeout, slow.Check.Interval = "http://127.0.0.1:9090", "5m", "1s"
		s.Agent.Register(slow)
		// A newer agent takes a service for synced once its check's early run has ended. Only its own retry mends that.
		require.NoError(s, s.Agent.API.Agent().ServiceDeregister("web"))
		d := s.start(lab.UseEth0 + block)
		before := failures()
		s.DHCP.Renumber(fresh)
		waitStopped()
		s.firewall("tcp dport 8300 reject with tcp reset")
		open()
		s.WaitFor("the first sync with a server to fail", func() bool { return failures() >= before+2 })
		s.firewall("accept")
		s.Agent.Register(&api.AgentServiceRegistration{Name: "last-write"})
		d.WaitStatus(func(t require.TestingT, status lab.Status) {
			require.Contains(t, status.Problem("agent_move").Message, "yet to pass")
		})
		close(answer)
		d.WaitLogged("services written to the catalog, since it lags", 1)
		s.Eventually(func(t require.TestingT) {
			instances, _, err := s.Server.API.Health().Service("slow", "", true, nil)
			require.NoError(t, err)
			require.Len(t, instances, 1)
			require.Equal(t, s.Name, instances[0].Node.Node)
		})
	})
}
