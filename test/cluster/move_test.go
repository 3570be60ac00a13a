package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestAHostSurvivesARenumbering(t *testing.T) {
	run(t, func(s *site) {
		s.agent.Register(web("billing", lab.OnEth0), &api.AgentServiceRegistration{Name: "heir", Port: 8080})
		require.NoError(s, s.agent.API.Agent().EnableServiceMaintenance("billing", "migration"))
		d := s.start(useEth0 + eventsOnly + s.agent.Block())
		require.Empty(s, d.Status().Warnings)

		s.DHCP.Renumber(fresh)

		s.WaitReached("web", fresh)
		s.WaitReached("heir", fresh)
		s.waitMoved(d, fresh)
		require.Equal(s, "migration", s.agent.Checks()[api.ServiceMaintPrefix+"billing"].Notes)
		require.JSONEq(s, `{
			"advertise_addr": "10.1.0.77", "advertise_addr_ipv4": "10.1.0.77",
			"advertise_addr_wan": "10.1.0.77", "advertise_addr_wan_ipv4": "10.1.0.77",
			"bind_addr": "0.0.0.0", "serf_lan": "0.0.0.0", "retry_join": ["10.9.0.2:8301"]
		}`, s.ReadFile(s.agent.AddressFile))
		log := d.Log()
		require.Less(s, strings.Index(log, "restarting the Consul agent"), strings.Index(log, "service moved"))

		s.DHCP.Renumber("10.1.0.78")
		s.waitMoved(d, "10.1.0.78")
		require.Len(s, d.Logged("Consul agent moved"), 2)
	})
}

func TestAHostSurvivesOnIPv6(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c := h.NewCluster()
		c.IPv6 = true
		c.Start()
		s := newSite(c, lab.Wildcard(lab.OnEth0IPv6), lab.OnEth0IPv6)
		d := s.start(useEth0 + closeDead + s.agent.Block())

		s.Eth0.Renumber(lab.OnEth0IPv6+"/64", "fd00:1::77/64")

		s.waitMoved(d, "fd00:1::77")
		require.Contains(s, s.ReadFile(s.agent.AddressFile), `"bind_addr": "::"`)
	})
}

func TestAHostSurvivesWithTheLeastToken(t *testing.T) {
	run(t, func(s *site) {
		token := s.Server.Token(`
			agent "web-1" { policy = "read" }
			node "web-1" { policy = "read" }
			service_prefix "" { policy = "read" }`)
		d := s.start(useEth0 + s.agent.Block() + fmt.Sprintf("consul { token = %q }", token))
		require.Empty(s, d.Status().Warnings)

		s.DHCP.Renumber(fresh)

		s.waitMoved(d, fresh)
		require.Contains(s, s.ReadFile(s.agent.AddressFile), lab.ServerAddress, "a token that can't list the servers")
		require.NotContains(s, d.Log()+s.ReadFile(d.StateDir+"/agent.json"), token)
	}, lab.WithACL())
}

func TestAPlannedSwapMovesTheAgentOnRequest(t *testing.T) {
	run(t, func(s *site) {
		d := s.start(useEth0 + s.agent.Block())
		require.Contains(s, d.Plan("--interface", "eth1").Warning("agent_address_leaving").Cure, "move-agent")

		d.Reload(useEth1 + s.agent.Block())

		s.WaitReached("web", lab.OnEth1)
		require.Contains(s, d.WaitHealthy().Warning("agent_address_leaving").Message, lab.OnEth0)
		s.requireNoRestart(d)

		result := d.CLI("move-agent")

		require.Zero(s, result.Exit, result.Output())
		require.Equal(s, lab.OnEth1, s.Member())
		require.Zero(s, d.CLI("move-agent").Exit, "an agent that is there already")
		s.DHCP.Release()
		require.Zero(s, s.waitMoved(d, lab.OnEth1).Warning("agent_address_leaving"))
		require.Equal(s, 1, s.agent.Restarts())
	})
}

func TestTheAgentFollowsASwapWhenTheOldAddressGoes(t *testing.T) {
	run(t, func(s *site) {
		// This template finds nothing once eth0 has no address, and would keep Consul from starting.
		s.agent.Configure(`bind_addr = "0.0.0.0"` + "\n" + `advertise_addr = "{{ GetInterfaceIP \"eth0\" }}"`)
		d := s.start(useEth0 + s.agent.Block())
		d.Reload(useEth1 + s.agent.Block())
		d.Stop()
		d.Start()

		s.DHCP.Release()

		s.waitMoved(d, lab.OnEth1)
	})
}

func TestALostCarrierIsSurvivedOnceTheDeadRouteIsPassedOver(t *testing.T) {
	run(t, func(s *site) {
		d := s.start(useBoth + closeDead + s.agent.Block())

		s.Eth0.SetCarrier(false)

		route := d.WaitProblem("dead_route")
		require.Contains(s, route.Message, "default via 10.1.0.1 dev eth0")
		require.Contains(s, d.WaitProblem("agent_move").Message, "no Consul server")
		s.requireNoRestart(d)

		cure := strings.Split(route.Cure, "`")[1]
		require.Zero(s, s.Exec(s.AsRoot("sh", "-c", cure)).Exit, cure)

		s.waitMoved(d, lab.OnEth1)
	})
}

func TestAnAgentThatIsBoundToTheLostAddressComesBackAndSaysWhyItWasSlow(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := newSite(h.StartCluster(), lab.BoundTo(lab.OnEth0), lab.OnEth0)
		d := s.start(useEth0 + s.agent.Block())
		require.Contains(s, d.Status().Warning("agent_restart").Message, "bound to "+lab.OnEth0)

		s.DHCP.Renumber(fresh)

		d.WaitStatus(func(t require.TestingT, status lab.Status) {
			require.Equal(s, 2, status.Exit, "status before the cluster has taken the agent")
			require.Contains(t, status.Problem("agent_move").Message, "refuse")
			require.NotZero(t, status.Problem("node_failed"))
		})
		status := s.waitMoved(d, fresh)
		require.Contains(s, status.Warning("agent_move_slow").Message, "bound to "+lab.OnEth0)
		require.Zero(s, status.Warning("agent_restart"), "the address file binds it to all addresses")
		require.Equal(s, 2, s.agent.Restarts())
	})
}

func TestALeaseThatIsAwayUntilTheNodeHasFailed(t *testing.T) {
	run(t, func(s *site) {
		d := s.start(useEth0 + s.agent.Block())

		s.DHCP.Release()

		s.WaitFor("the node to fail", func() bool { return s.Member() == "" })
		require.Equal(s, "agent_address_gone", d.Status().Problems[0].Code)
		s.requireNoRestart(d)

		s.DHCP.Lease(fresh)

		d.WaitStatus(func(t require.TestingT, status lab.Status) {
			require.Contains(t, status.Problem("agent_move").Message, "refuse")
		})
		s.waitMoved(d, fresh)
	})
}

func TestAHostBootsOnANewAddress(t *testing.T) {
	run(t, func(s *site) {
		d := s.start(useEth0 + s.agent.Block())
		s.DHCP.Renumber(fresh)
		s.waitMoved(d, fresh)
		d.Stop()
		s.agent.Stop()
		s.DHCP.Renumber("10.1.0.78")

		// Consul is first, and takes the address that the file had.
		require.Zero(s, s.Exec(s.Command(s.agent.StartScript)).Exit)
		s.WaitFor("the agent", func() bool { return s.agent.Address() == fresh })
		d.Start()

		s.waitMoved(d, "10.1.0.78")
	})
}

func TestAMoveSurvivesAKillAtEachStep(t *testing.T) {
	run(t, func(s *site) {
		// Each step of this restart can kill the daemon, once.
		script := s.WriteFile("restart-and-kill", fmt.Sprintf(`#!/bin/sh
			cd %q
			at() { if [ -e "kill-$1" ]; then rm "kill-$1"; kill -9 $PPID; $2; fi; }
			at written exit
			echo "nobody reads this"
			%q 1
			at stopped exit
			at going-on
			echo "nor this"
			%q
			at started`, s.Path(), s.agent.StopScript, s.agent.StartScript))
		d := s.start(useEth0 + strings.Replace(s.agent.Block(), s.agent.RestartScript, script, 1))

		for i, step := range []string{"written", "stopped", "going-on", "started"} {
			address := fmt.Sprint("10.1.0.", 20+i)
			s.WriteFile("kill-"+step, "")
			s.DHCP.Renumber(address)
			d.Wait()
			d.Start()
			s.waitMoved(d, address)
		}
	})
}

func TestTheAgentsOtherAddressesFollow(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := newSite(h.StartCluster(), lab.Wildcard(lab.OnEth0)+`
			client_addr        = "127.0.0.1 10.1.0.10"
			advertise_addr_wan = "203.0.113.7"
			addresses { dns = "10.1.0.10" }`, lab.OnEth0)
		d := s.start(useEth0 + s.agent.Block())

		s.DHCP.Renumber(fresh)

		s.waitMoved(d, fresh)
		node, _, err := s.Server.API.Catalog().Node(s.Name, nil)
		require.NoError(s, err)
		require.Equal(s, "203.0.113.7", node.Node.TaggedAddresses["wan"])
		for _, port := range []string{":8500", ":8600"} {
			conn, err := s.FarHost.Dial(t.Context(), "tcp", fresh+port)
			require.NoError(s, err)
			require.NoError(s, conn.Close())
		}
	})
}

func TestAServiceThatFailsAfterAMoveIsNotBlamedOnTheRestart(t *testing.T) {
	run(t, func(s *site) {
		d := s.start(useEth0 + s.agent.Block())
		d.Reload(useEth1 + s.agent.Block())
		require.Zero(s, d.CLI("move-agent").Exit)

		s.agent.Register(&api.AgentServiceRegistration{Name: "starting", Check: &api.AgentServiceCheck{TTL: "1h"}})

		status := d.Status()
		require.Empty(s, status.Problems)
		require.Zero(s, status.Warning("agent_move"))
	})
}
