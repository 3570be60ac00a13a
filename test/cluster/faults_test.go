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
	run(t, func(s *site) {
		a := s.agent
		closed := s.Dir("closed")
		require.NoError(s, os.Chmod(closed, 0o500))
		precious := s.WriteFile("precious.json", `{"acl": {"tokens": {"agent": "secret"}}}`)
		d := s.StartDaemon(useEth0)
		d.WaitHealthy()

		for i, bad := range []struct {
			block, flags string
			exit         int
			cause, cure  string
		}{
			{agentBlock(filepath.Join(closed, "zz.json"), a.RestartScript), "", 1, "can't be written", "may write"},
			{agentBlock(precious, a.RestartScript), "", 1, "more than addresses", "file of its own"},
			{agentBlock(a.AddressFile, "/no/such/program"), "", 1, "/no/such/program", "name a program"},
			{fmt.Sprintf("agent { address_file = %q }\n", a.AddressFile), "", 1, "readdress-agent.sock", "systemctl enable"},
			{agentBlock(a.AddressFile, "sh", "-c", "echo no such unit; exit 5"), "", 2, "no such unit", "by hand"},
			{agentBlock(s.Path("not-loaded.json"), a.RestartScript), "", 2, "has no effect", "-config-dir"},
			{a.Block(), "-advertise " + lab.OnEth0, 2, "has no effect", "-advertise"},
		} {
			a.SetFlags(bad.flags)
			d.Reload(useEth1 + bad.block)

			result := d.CLI("move-agent")

			require.Equal(s, bad.exit, result.Exit, result.Output())
			require.Contains(s, result.Stderr, bad.cause)
			require.Contains(s, result.Stderr, bad.cure)
			require.NotContains(s, result.Stderr, "secret")
			warning := d.WaitWarning("agent_move")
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
	run(t, func(s *site) {
		d := s.start(useEth0 + agentBlock(s.Path("not-loaded.json"), s.agent.RestartScript))

		s.DHCP.Renumber(fresh)

		d.WaitLogged("the Consul agent was not moved", 1)
		require.Contains(s, d.Status().Problem("agent_move").Message, "has no effect")
		s.agent.WaitAddress("web", fresh)
		s.WaitFor("the node to fail", func() bool { return s.Member() == "" })
		d.Sync(3)
		require.Equal(s, 1, s.agent.Restarts())

		d.Reload(useEth0 + s.agent.Block())
		s.waitMoved(d, fresh)
	})
}

func TestARestartThatHangsKeepsNoServiceFromMoving(t *testing.T) {
	run(t, func(s *site) {
		d := s.start(useEth0 + closeDead + agentBlock(s.agent.AddressFile, "sleep", "3600"))

		s.DHCP.Renumber(fresh)

		s.agent.WaitAddress("web", fresh)
		problem := d.Status().Problem("agent_move")
		require.Contains(s, problem.Message, "hang")
		require.Contains(s, problem.Cure, "agent.restart")
		require.Zero(s, d.Stop())
	})
}

func TestARestartThatFailsHalfwayIsTriedAgain(t *testing.T) {
	run(t, func(s *site) {
		script := s.WriteFile("flaky", fmt.Sprintf("#!/bin/sh\n%q 1\nmkdir %q && exit 1\n%q\n", s.agent.StopScript, s.Path("tried"), s.agent.StartScript))
		d := s.start(useEth0 + agentBlock(s.agent.AddressFile, script))

		s.DHCP.Renumber(fresh)

		s.waitMoved(d, fresh)
		require.Len(s, d.Logged("the Consul agent was not moved"), 1)
	})
}

func TestAHungAgentDelaysNeitherItsRestartNorAHook(t *testing.T) {
	run(t, func(s *site) {
		recipe := s.ReadFile(filepath.Join(lab.Repository(), "packaging/examples/restart-consul.hcl"))
		hook := strings.ReplaceAll(recipe, "/run/readdress/restart-consul", s.Path("asked"))
		d := s.start(useEth0 + hook + agentBlock(s.agent.AddressFile, "touch", s.Path("restarted")))
		s.agent.Signal("STOP")

		s.DHCP.Renumber(fresh)

		s.WaitFor("the hook and the restart", func() bool {
			_, hookErr := os.Stat(s.Path("asked"))
			_, restartErr := os.Stat(s.Path("restarted"))
			return hookErr == nil && restartErr == nil
		})
		require.NotContains(s, d.Log(), "deadline exceeded", "a call to the agent was waited for")
		require.Equal(s, "agent_address_gone", d.Status().Problems[0].Code)
		d.Reload(useEth0 + hook)
	})
}

// Written now, a service would reach the catalog without its checks, and so without its maintenance.
func TestAnAgentThatHasSaidGoodbyeIsNotWrittenTo(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		// Slow gossip draws the goodbye out to 13 s.
		s := newSite(h.StartCluster(), lab.Wildcard(lab.OnEth0)+`gossip_lan { gossip_interval = "1m" }`, lab.OnEth0)
		d := s.start(useEth0)
		d.Stop()
		d.WriteConfig(useEth1)
		s.agent.Signal("TERM")
		s.WaitFor("the goodbye", func() bool { return strings.Contains(s.ReadFile(s.Path("consul.log")), "starting leave") })

		d.Start()

		require.Contains(s, d.WaitProblem("agent_unreachable").Message, "shutting down")
		require.Empty(s, d.Logged("service moved"))
	})
}

func TestAnAgentThatHangsDelaysNoHookOfASwap(t *testing.T) {
	run(t, func(s *site) {
		hook := fmt.Sprintf("on_change { command = [\"touch\", %q] }\n", s.Path("ran"))
		d := s.start(useEth0 + hook)
		s.agent.Signal("STOP")

		d.Reload(useEth1 + hook)

		s.WaitFor("the hook", func() bool { _, err := os.Stat(s.Path("ran")); return err == nil })
		require.NotContains(s, d.Log(), "deadline exceeded", "a call to the agent was waited for")
	})
}

// An agent whose first sync fails, or falls in a registration, keeps all changes to itself for 15 to 30 s.
func TestAnAgentThatMissesItsFirstSyncIsMadeToSync(t *testing.T) {
	run(t, func(s *site) {
		failures := func() int { return strings.Count(s.ReadFile(s.Path("consul.log")), "failed to sync remote state") }
		// The new agent waits at this gate until the servers' port is closed to it.
		script := s.WriteFile("gated", fmt.Sprintf("#!/bin/sh\n%q 1\nuntil [ -e %q ]; do sleep 0.02; done\n%q\n", s.agent.StopScript, s.Path("gate"), s.agent.StartScript))
		// This check has no result until the test lets it have one.
		answer := make(chan struct{})
		s.Serve(":9090", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-answer }))
		slow := web("slow", lab.OnEth0)
		slow.Check.HTTP, slow.Check.Timeout, slow.Check.Status = "http://127.0.0.1:9090", "5m", api.HealthPassing
		s.agent.Register(slow)
		d := s.start(useEth0 + agentBlock(s.agent.AddressFile, script))
		before := failures()
		s.DHCP.Renumber(fresh)
		d.WaitLogged("restarting the Consul agent", 1)
		s.firewall("tcp dport 8300 reject with tcp reset")
		s.WriteFile("gate", "")
		s.WaitFor("the first sync with a server to fail", func() bool { return failures() >= before+2 })
		s.firewall("accept")
		s.agent.Register(&api.AgentServiceRegistration{Name: "last-write"})
		d.WaitStatus(func(t require.TestingT, status lab.Status) {
			require.Contains(t, status.Problem("agent_move").Message, "yet to pass")
		})
		resends := len(d.Logged("service registered"))

		close(answer)

		d.WaitLogged("service registered", resends+1)
		reached, err := s.Reach("slow")
		require.NoError(s, err, "as soon as the write is answered")
		require.Equal(s, fresh, reached)
	})
}
