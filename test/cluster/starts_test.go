package cluster

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// These stories have a second event during a restart. The simulation has many more; these pin what it assumes of Consul.

// gatedRestart returns a restart command that waits between the stop and the start until open is called.
func (s site) gatedRestart() (block string, waitStopped, open func()) {
	script := s.WriteFile("gated", fmt.Sprintf("#!/bin/sh\n%q 1\ntouch %q\nuntil [ -e %q ]; do sleep 0.02; done\n%q\n",
		s.Agent.StopScript, s.Path("stopped"), s.Path("gate"), s.Agent.StartScript))
	waitStopped = func() {
		s.WaitFor("the agent's stop", func() bool { _, err := os.Stat(s.Path("stopped")); return err == nil })
	}
	return agentBlock(s.Agent.AddressFile, script), waitStopped, func() { s.WriteFile("gate", "") }
}

// lostVote is what an agent logs before it closes its gossip.
const lostVote = "minority in name conflict resolution"

func (s site) waitConsulLogs(text string) {
	s.Helper()
	s.WaitFor("Consul to log "+text, func() bool { return strings.Contains(s.ReadFile(s.Path("consul.log")), text) })
}

func TestAnAgentWhoseNewAddressGoesBeforeItsStartIsStartedOnTheOldOne(t *testing.T) {
	run(t, func(s site) {
		block, waitStopped, open := s.gatedRestart()
		d := s.start(lab.UseEth0 + block)
		s.DHCP.Renumber(fresh)
		waitStopped()
		s.DHCP.Release()
		open()
		s.waitConsulLogs("cannot assign requested address")

		s.DHCP.Lease(lab.OnEth0)

		s.waitMoved(d, lab.OnEth0)
		require.NotContains(s, d.Log(), "has no effect")
		s.waitNoTrace()
	})
}

func TestTheOldAddressIsOffTheHostBeforeTheAgentIsRestarted(t *testing.T) {
	run(t, func(s site) {
		script := s.WriteFile("listing", fmt.Sprintf("#!/bin/sh\nip -o address >%q\n%q 1\n%q\n",
			s.Path("addresses"), s.Agent.StopScript, s.Agent.StartScript))
		d := s.start(lab.UseEth0 + agentBlock(s.Agent.AddressFile, script))

		s.DHCP.Renumber(fresh)

		s.waitMoved(d, fresh)
		addresses := s.ReadFile(s.Path("addresses"))
		require.Contains(s, addresses, fresh+"/")
		require.NotContains(s, addresses, lab.OnEth0+"/", "the new agent's templates would find it")
		s.waitNoTrace()
	})
}

func TestAnAgentThatStartsWithoutARouteIsJoinedOnceThatComes(t *testing.T) {
	run(t, func(s site) {
		block, waitStopped, open := s.gatedRestart()
		d := s.start(lab.UseEth0 + block)
		s.DHCP.Renumber(fresh)
		waitStopped()
		s.firewall("meta l4proto tcp reject with tcp reset")
		open()
		s.waitConsulLogs("Join cluster failed")

		s.firewall("accept")

		s.waitMoved(d, fresh)
		require.Len(s, d.Logged("restarting the Consul agent"), 1)
	})
}

func TestAnAgentThatHasLostTheVoteOnItsNameFollowsTheNextChange(t *testing.T) {
	run(t, func(s site) {
		s.NetAdmin = false // so that no goodbye is heard
		d := s.start(lab.UseEth0 + s.Agent.Block())
		// The others must not come to suspect it before it is back.
		s.Server.Pause()
		s.Far.Pause()
		s.DHCP.Renumber(fresh)
		s.WaitFor("the agent", func() bool { return s.Agent.Address() == fresh })
		s.Server.Resume()
		s.Far.Resume()
		s.waitConsulLogs(lostVote)

		s.DHCP.Renumber("10.1.0.78")

		s.waitMoved(d, "10.1.0.78")
	})
}

func TestAnAgentThatCameUpWhileReaddressWasDeadIsLeftAlone(t *testing.T) {
	run(t, func(s site) {
		d := s.start(lab.UseEth0 + s.Agent.Block())
		s.DHCP.Renumber(fresh)
		s.waitConsulLogs("client starting leave")
		d.Kill()
		s.WaitFor("the agent to end", func() bool { return s.Agent.Address() == "" })
		s.Agent.Run(s.Agent.StopScript, "30") // its supervisor's doing
		s.Agent.Run(s.Agent.StartScript)
		s.WaitFor("the agent", func() bool { return s.Agent.Address() == fresh })

		d.Start()

		s.waitMoved(d, fresh)
		require.Equal(s, 1, strings.Count(s.ReadFile(s.Path("consul.log")), "client starting leave"))
		s.waitNoTrace()
	})
}

func TestAServiceThatTheCatalogLosesAfterAMoveIsSentAgain(t *testing.T) {
	const written = "services written to the catalog, since it lags"
	run(t, func(s site) {
		d := s.start(lab.UseEth0 + s.Agent.Block())
		s.DHCP.Renumber(fresh)
		s.waitMoved(d, fresh)
		s.waitNothingAdded()
		s.waitNoTrace()

		// The agent's own first full sync may come between, and then the service is lost once more.
		for range 3 {
			_, err := s.Server.API.Catalog().Deregister(&api.CatalogDeregistration{Node: s.Name, ServiceID: "web"}, nil)
			require.NoError(s, err)
			s.WaitReached("web", fresh)
			if strings.Contains(d.Log(), written) {
				break
			}
		}

		d.WaitLogged(written, 1)
	})
}

// withAutoEncrypt starts an agent that gets its certificate from the server.
func withAutoEncrypt(c *lab.Cluster) site {
	ca := c.NewCA("consul")
	cert := ca.Issue("server.dc1.consul")
	c.ServerHost.WriteFile(c.Server.ConfigDir+"/tls.hcl", fmt.Sprintf(
		"ca_file = %q\ncert_file = %q\nkey_file = %q\nconnect { enabled = true }\nauto_encrypt { allow_tls = true }", ca.File, cert.File, cert.KeyFile))
	c.Server.Restart()
	return newSite(c, lab.BoundTo(lab.OnEth0)+fmt.Sprintf("ca_file = %q\nverify_outgoing = true\nauto_encrypt { tls = true }\n", ca.File), lab.OnEth0)
}

func TestWithAutoEncryptAStartOnALostAddressIsMadeAgainAndARevokedTokenIsForeseen(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := withAutoEncrypt(h.StartCluster(lab.WithACL()))
		d := s.start(lab.UseEth0 + s.Agent.Block() + fmt.Sprintf("consul { token = %q }", s.Agent.RootToken))

		bindsFirst := strings.HasPrefix(d.Status().Agent.Version, "1.7") // and so exits, where a newer one hangs

		d.Stop()
		s.Agent.Kill()
		s.DHCP.Renumber(fresh)
		s.Agent.Run(s.Agent.StartScript) // as at a boot
		d.Start()
		if bindsFirst {
			s.waitConsulLogs("cannot assign requested address")
			d.WaitLogged("address file written", 1)
			s.Agent.Run(s.Agent.StartScript)
		}
		s.waitMoved(d, fresh)

		s.WriteFile(s.Agent.ConfigDir+"/revoked.hcl", `acl { tokens { agent = "11111111-2222-3333-4444-555555555555" } }`)
		require.Contains(s, d.Status().Warning("agent_move").Message, "refuses the agent token")
		restarts := s.Agent.Restarts()
		s.DHCP.Renumber("10.1.0.78")
		require.Contains(s, d.WaitProblem("agent_move").Cure, "acl.tokens.agent")
		require.Equal(s, restarts, s.Agent.Restarts())
	})
}

func TestADefaultTokenThatARestartWouldLoseIsAWarning(t *testing.T) {
	run(t, func(s site) {
		d := s.start(lab.UseEth0 + s.Agent.Block() + fmt.Sprintf("consul { token = %q }", s.Agent.RootToken))
		token := s.Server.Token(`service_prefix "" { policy = "read" }`)

		_, err := s.Agent.API.Agent().UpdateDefaultACLToken(token, nil)
		require.NoError(s, err)
		require.Contains(s, d.Status().Warning("agent_restart").Message, "default token")

		s.WriteFile(s.Agent.ConfigDir+"/default.hcl", fmt.Sprintf("acl { tokens { default = %q } }", token))
		require.Empty(s, d.Status().Warnings)
		require.NotContains(s, d.Log()+s.ReadFile(d.StateDir+"/agent.json"), token)
	}, lab.WithACL())
}

// HashiCorp's unit has Type=notify, and Consul says that it is ready only once it has joined somebody.
func TestALoneServerWithNoClientTellsSystemdThatItIsReady(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c := h.NewCluster()
		c.Agent = h.NewAgent("server = true\nbootstrap_expect = 1\n", lab.BoundTo(lab.OnEth0))
		c.Agent.Start()
		systemd, err := net.ListenPacket("unixgram", h.Path("notify"))
		require.NoError(h, err)
		require.NoError(h, os.Chmod(h.Path("notify"), 0o666))
		d := c.StartDaemon(lab.UseEth0 + agentBlock(c.Agent.AddressFile, "env", "NOTIFY_SOCKET="+h.Path("notify"), c.Agent.RestartScript))
		d.WaitHealthy()

		c.DHCP.Renumber(fresh)

		message := make([]byte, 64)
		require.NoError(h, systemd.SetDeadline(time.Now().Add(lab.Patience)))
		n, _, err := systemd.ReadFrom(message)
		require.NoError(h, err)
		require.Equal(h, "READY=1", string(message[:n]))
		d.WaitHealthy()
		h.WaitFor("the usual timing", func() bool { return !strings.Contains(h.ReadFile(c.Agent.AddressFile), "raft_multiplier") })
	})
}

func TestAWANAddressThatItsStaticBindingHasLeftIsAWarning(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := newSite(h.StartCluster(), lab.BoundTo(lab.OnEth0)+`advertise_addr_wan = "203.0.113.7"`, lab.OnEth0)
		config := lab.UseEth0 + s.Agent.Block() + `network "wan" { interface = "static:%s" }`
		d := s.start(fmt.Sprintf(config, "203.0.113.7"))

		d.Reload(fmt.Sprintf(config, "203.0.113.8"))

		require.Contains(s, d.WaitWarning("agent_address_leaving").Cure, "advertise_addr_wan")
		s.requireNoRestart(d)
	})
}

func TestAnAgentOnAnotherMachineIsNotSaidToHaveLostItsAddress(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c := h.StartCluster(lab.WithConfig(`client_addr = "0.0.0.0"`))

		d := c.StartDaemon(lab.UseEth0 + fmt.Sprintf("consul { address = \"%s:8500\" }", lab.FarAddress))

		status := d.WaitStatus(func(t require.TestingT, status lab.Status) { require.NotEmpty(t, status.Agent.Node) })
		require.Zero(h, status.Problem("agent_address_gone"))
		require.Zero(h, status.Problem("agent_move"))
	})
}
