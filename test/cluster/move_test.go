package cluster

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestAHostSurvivesARenumbering(t *testing.T) {
	run(t, func(s site) {
		s.Agent.Register(web("billing", lab.OnEth0), &api.AgentServiceRegistration{Name: "heir", Port: 8080})
		require.NoError(s, s.Agent.API.Agent().EnableServiceMaintenance("billing", "migration"))
		d := s.start(lab.UseEth0 + lab.EventsOnly + s.Agent.Block())
		require.Empty(s, d.Status().Warnings)

		s.DHCP.Renumber(fresh)

		s.WaitReached("web", fresh)
		s.WaitReached("heir", fresh)
		s.waitMoved(d, fresh)
		require.Equal(s, "migration", s.Agent.Checks()[api.ServiceMaintPrefix+"billing"].Notes)
		require.JSONEq(s, `{"bind_addr": "10.1.0.77", "retry_join": ["10.9.0.2:8301"], "rejoin_after_leave": true}`, s.ReadFile(s.Agent.AddressFile))
		log := d.Log()
		require.Less(s, strings.Index(log, "restarting the Consul agent"), strings.Index(log, "service moved"))

		require.Less(s, strings.Index(log, "placeholder made"), strings.Index(log, `"restarting the Consul agent"`))

		s.DHCP.Renumber("10.1.0.78")
		s.waitMoved(d, "10.1.0.78")
		require.Len(s, d.Logged("Consul agent moved"), 2)
		require.Equal(s, 2, s.Agent.Restarts())
		s.waitNoTrace()
	})
}

func TestAHostSurvivesOnIPv6(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c := h.NewCluster()
		c.IPv6 = true
		c.Start()
		s := newSite(c, lab.BoundTo(lab.OnEth0IPv6), lab.OnEth0IPv6)
		d := s.start(lab.UseEth0 + s.Agent.Block())

		s.Eth0.Remove(lab.OnEth0IPv6 + "/64")
		claims := s.askFor(lab.OnEth0IPv6)
		s.Eth0.Add("fd00:1::77/64")

		s.waitMoved(d, "fd00:1::77")
		require.Equal(s, 1, s.Agent.Restarts())
		require.Zero(s, claims.Load(), "frames that claim the lost address")
		require.NotContains(s, d.Log(), "may be absent", "the old agent has made no placeholder")
		s.waitNoTrace()
	})
}

func TestAHostSurvivesWithTheLeastToken(t *testing.T) {
	run(t, func(s site) {
		token := s.Server.Token(`
			agent "web-1" { policy = "write" }
			node "web-1" { policy = "read" }
			node "web-1-moving" { policy = "write" }
			service_prefix "" { policy = "read" }`)
		d := s.start(lab.UseEth0 + s.Agent.Block() + fmt.Sprintf("consul { token = %q }", token))
		require.Empty(s, d.Status().Warnings)

		s.DHCP.Renumber(fresh)

		s.waitMoved(d, fresh)
		require.Contains(s, s.ReadFile(s.Agent.AddressFile), lab.ServerAddress, "a token that can't list the servers")
		require.Equal(s, 1, s.Agent.Restarts())
		require.NotContains(s, d.Log()+s.ReadFile(d.StateDir+"/agent.json"), token)
	}, lab.WithACL())
}

func TestAPlannedSwapMovesTheAgentOnRequest(t *testing.T) {
	run(t, func(s site) {
		d := s.start(lab.UseEth0 + s.Agent.Block())
		require.Contains(s, d.Plan("--interface", "eth1").Warning("agent_address_leaving").Cure, "move-agent")

		d.Reload(lab.UseEth1 + s.Agent.Block())

		s.WaitReached("web", lab.OnEth1)
		require.Contains(s, d.WaitHealthy().Warning("agent_address_leaving").Message, lab.OnEth0)
		s.requireNoRestart(d)

		result := d.CLI("move-agent")

		require.Zero(s, result.Exit, result.Output())
		require.Equal(s, lab.OnEth1, s.Member())
		require.Zero(s, d.CLI("move-agent").Exit, "an agent that is there already")
		s.DHCP.Release()
		require.Zero(s, s.waitMoved(d, lab.OnEth1).Warning("agent_address_leaving"))
		require.Equal(s, 1, s.Agent.Restarts())
	})
}

func TestTheAgentFollowsASwapWhenTheOldAddressGoes(t *testing.T) {
	run(t, func(s site) {
		// This template finds nothing once eth0 has no address, and would keep Consul from starting.
		s.Agent.Configure(`bind_addr = "0.0.0.0"` + "\n" + `advertise_addr = "{{ GetInterfaceIP \"eth0\" }}"`)
		d := s.start(lab.UseEth0 + s.Agent.Block())
		d.Reload(lab.UseEth1 + s.Agent.Block())
		d.Stop()
		d.Start()

		s.DHCP.Release()

		s.waitMoved(d, lab.OnEth1)
	})
}

func TestALostCarrierIsSurvivedOnceTheDeadRouteIsPassedOver(t *testing.T) {
	run(t, func(s site) {
		d := s.start(useBoth + s.Agent.Block())

		s.Eth0.SetCarrier(false)

		route := d.WaitProblem("dead_route")
		require.Contains(s, route.Message, "default via 10.1.0.1 dev eth0")
		d.WaitStatus(func(t require.TestingT, status lab.Status) {
			require.Contains(t, status.Problem("agent_move").Message, "no Consul server")
		})
		s.requireNoRestart(d)

		cure := strings.Split(route.Cure, "`")[1]
		require.Zero(s, s.Exec(s.AsRoot("sh", "-c", cure)).Exit, cure)

		s.waitMoved(d, lab.OnEth1)
	})
}

func TestAnAgentThatCannotSayGoodbyeComesBackAndSaysWhyItWasSlow(t *testing.T) {
	run(t, func(s site) {
		s.NetAdmin = false
		d := s.start(lab.UseEth0 + s.Agent.Block())
		require.Contains(s, d.Status().Warning("agent_restart").Message, "bound to "+lab.OnEth0)

		s.DHCP.Renumber(fresh)

		d.WaitStatus(func(t require.TestingT, status lab.Status) {
			require.Equal(s, 2, status.Exit, "status before the cluster has taken the agent")
			require.Contains(t, status.Problem("agent_move").Message, "refuse")
			require.Zero(s, status.Problem("node_failed"), "which only follows from that")
		})
		status := s.waitMoved(d, fresh)
		require.Contains(s, status.Warning("agent_move_slow").Message, "bound to "+lab.OnEth0)
		// It loses the vote on its name only if it is back before the others suspect it.
		lostVotes := strings.Count(s.ReadFile(s.Path("consul.log")), lostVote)
		require.Equal(s, 1+min(lostVotes, 1), s.Agent.Restarts())
	})
}

func TestALeaseThatIsAwayUntilTheNodeHasFailed(t *testing.T) {
	run(t, func(s site) {
		d := s.start(lab.UseEth0 + s.Agent.Block())

		s.DHCP.Release()

		s.WaitFor("the node to fail", func() bool { return s.Member() == "" })
		require.Equal(s, "agent_address_gone", d.Status().Problems[0].Code)
		s.requireNoRestart(d)

		claims := s.askFor(lab.OnEth0)
		s.DHCP.Lease(fresh)

		s.waitMoved(d, fresh)
		require.Equal(s, 1, s.Agent.Restarts())
		require.Zero(s, claims.Load(), "frames that claim the lost address")
	})
}

func TestAHostBootsOnANewAddress(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := newSite(h.StartCluster(), lab.Wildcard(lab.OnEth0), lab.OnEth0)
		d := s.start(lab.UseEth0 + s.Agent.Block())
		s.DHCP.Renumber(fresh)
		s.waitMoved(d, fresh)
		d.Stop()
		s.Agent.Stop()
		s.DHCP.Renumber("10.1.0.78")

		// Consul is first, and takes the address that the file had.
		require.Zero(s, s.Exec(s.Command(s.Agent.StartScript)).Exit)
		s.WaitFor("the agent", func() bool { return s.Agent.Address() == fresh })
		d.Start()

		s.waitMoved(d, "10.1.0.78")
	})
}

func TestAMoveSurvivesAKillAtEachStep(t *testing.T) {
	run(t, func(s site) {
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
			at started`, s.Path(), s.Agent.StopScript, s.Agent.StartScript))
		d := s.start(lab.UseEth0 + strings.Replace(s.Agent.Block(), s.Agent.RestartScript, script, 1))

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

func TestAServiceThatFailsAfterAMoveIsNotBlamedOnTheRestart(t *testing.T) {
	run(t, func(s site) {
		d := s.start(lab.UseEth0 + s.Agent.Block())
		d.Reload(lab.UseEth1 + s.Agent.Block())
		require.Zero(s, d.CLI("move-agent").Exit)

		s.Agent.Register(&api.AgentServiceRegistration{Name: "starting", Check: &api.AgentServiceCheck{TTL: "1h"}})

		status := d.Status()
		require.Empty(s, status.Problems)
		require.Zero(s, status.Warning("agent_move"))
	})
}

// askFor has the router keep asking who has a lost address, and counts the host's claims to it.
func (s site) askFor(address string) *atomic.Int32 {
	s.Helper()
	claims := s.Eth0.CountClaims(address)
	s.Router.Start("asker", s.Router.AsRoot("bash", "-c", `while :; do ip neigh flush to $0; echo >/dev/udp/$0/9; sleep 0.02; done`, address))
	return claims
}

func TestClaimsToAnAddressAreCounted(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := site{h.NewCluster()}
		s.Eth0.Add(lab.OnEth0IPv6 + "/64")
		ipv4, ipv6 := s.askFor(lab.OnEth0), s.askFor(lab.OnEth0IPv6)
		h.WaitFor("answers for addresses that the host has", func() bool { return ipv4.Load() > 0 && ipv6.Load() > 0 })
	})
}

func TestATokenThatMayNotMakeTheAgentLeaveCostsOnlyTime(t *testing.T) {
	lab.SoakOnly(t)
	lab.Run(t, func(h *lab.Host) {
		s := newSite(h.StartCluster(lab.WithACL()), lab.BoundTo(lab.OnEth0)+"leave_on_terminate = false", lab.OnEth0)
		token := s.Server.Token(`agent "web-1" { policy = "read" }` + "\n" + `node "web-1" { policy = "read" }` + "\n" + `service_prefix "" { policy = "read" }`)
		d := s.start(lab.UseEth0 + s.Agent.Block() + fmt.Sprintf("consul { token = %q }", token))
		require.Contains(s, d.Status().Warning("agent_restart").Cure, `agent "web-1" { policy = "write" }`)

		s.DHCP.Renumber(fresh)

		require.Contains(s, s.waitMoved(d, fresh).Warning("agent_move_slow").Message, "token")
		s.waitNoTrace()
	})
}

func TestAGoodbyeThatIsUnderWayAtAKillIsNotCutShort(t *testing.T) {
	t.Parallel()
	for name, address := range map[string]string{"the API on loopback": "127.0.0.1", "the API on the lost address": lab.OnEth0} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(h *lab.Host) {
				s := newSite(h.StartCluster(), lab.BoundTo(lab.OnEth0)+fmt.Sprintf("client_addr = %q", address), lab.OnEth0)
				d := s.start(lab.UseEth0 + s.Agent.Block() + fmt.Sprintf(`consul { address = "%s:8500" }`, address))
				leaves := func() int {
					asked, _, _ := strings.Cut(s.ReadFile(s.Path("consul.log")), "Caught: signal") // on which it tries once more
					return strings.Count(asked, "client starting leave")
				}

				s.DHCP.Renumber(fresh)
				s.WaitFor("the goodbye to begin", func() bool { return leaves() > 0 })
				d.Kill()
				d.Start()

				s.waitMoved(d, fresh)
				require.Empty(s, d.Logged("the move of the Consul agent was slow"))
				require.Equal(s, 1, s.Agent.Restarts())
				require.Equal(s, 1, leaves())
			})
		})
	}
}

// That happens by chance when many agents restart at once. Here force-leave plays the goodbye that comes late.
func TestAServerThatHearsTheGoodbyeAfterTheReturnDoesNotListTheAgentAsLeaving(t *testing.T) {
	run(t, func(s site) {
		d := s.start(lab.UseEth0 + s.Agent.Block())
		s.DHCP.Renumber(fresh)
		s.waitMoved(d, fresh)
		joins := func() int { return strings.Count(s.ReadFile(s.Path("consul.log")), "(LAN) joined") }
		before := joins()
		s.EventuallyWithin(2*lab.Patience, func(t require.TestingT) { require.Greater(t, joins(), before, "one join is not enough") })

		s.Root("nft", "table inet deaf { chain input { type filter hook input priority 0; udp dport 8301 drop; }; }")
		require.NoError(s, s.Server.API.Agent().ForceLeave(s.Name))
		require.Empty(s, s.Member())
		s.Eventually(func(t require.TestingT) {
			for _, other := range []*lab.Consul{s.Server, s.Far} {
				var self struct {
					Stats struct {
						Gossip struct {
							Queued string `json:"intent_queue"`
						} `json:"serf_lan"`
					}
				}
				_, err := other.API.Raw().Query("/v1/agent/self", &self, nil)
				require.NoError(t, err)
				require.Equal(t, "0", self.Stats.Gossip.Queued, "messages that are yet to be gossiped")
			}
		})
		s.Root("nft", "delete table inet deaf")

		s.WaitMember(fresh)
		require.Equal(s, 1, s.Agent.Restarts())
	})
}

func TestSlowChecksAreRunEarlyAndKeepTheirInterval(t *testing.T) {
	run(t, func(s site) {
		hourly := web("hourly", lab.OnEth0)
		hourly.Check.Interval = "1000h"
		s.Agent.Register(hourly)
		s.WriteFile(s.Agent.ConfigDir+"/file.hcl", `service {
			name = "file"
			port = 8080
			check { http = "http://127.0.0.1:8080/", interval = "1000h", status = "passing" }
		}`)
		s.Agent.Reload()
		d := s.start(lab.UseEth0 + s.Agent.Block())
		// From the next start on, the file's check begins critical.
		s.WriteFile(s.Agent.ConfigDir+"/file.hcl", strings.Replace(s.ReadFile(s.Agent.ConfigDir+"/file.hcl"), `, status = "passing"`, "", 1))

		s.DHCP.Renumber(fresh)

		s.WaitReached("hourly", fresh)
		s.WaitReached("file", fresh)
		s.waitNoTrace()

		require.NoError(s, os.Remove(s.Agent.ConfigDir+"/file.hcl"))
		s.Agent.Stop()
		s.Agent.Start()
		d.WaitStatus(func(t require.TestingT, _ lab.Status) {
			require.NotContains(t, s.Agent.Services(), "file")
			require.NotContains(t, s.Agent.Checks(), "service:file")
		})
	})
}

func TestAPlannedMoveNamesTheSessionsThatItWouldEnd(t *testing.T) {
	run(t, func(s site) {
		_, _, err := s.Agent.API.Session().Create(&api.SessionEntry{Name: "billing-leader"}, nil)
		require.NoError(s, err)
		d := s.start(lab.UseEth0 + s.Agent.Block())
		require.Contains(s, d.CLI("plan", "--interface", "eth1").Stdout, "billing-leader")
		require.Zero(s, d.Plan().Warning("agent_restart"), "with no move in sight")
		d.Reload(lab.UseEth1 + s.Agent.Block())

		refused := d.CLI("move-agent")

		require.Equal(s, 1, refused.Exit)
		require.Contains(s, refused.Stderr, "billing-leader")
		s.requireNoRestart(d)
		require.Zero(s, d.CLI("move-agent", "--force").Exit)
		s.waitMoved(d, lab.OnEth1)
	})
}

func TestAnAgentOnASecondIPv6AddressIsMoved(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c := h.NewCluster()
		c.IPv6 = true
		c.Start()
		s := newSite(c, lab.BoundTo(lab.OnEth0IPv6), lab.OnEth0IPv6)
		c.Eth0.Add("fd00:1::20/64") // the kernel lists the newest first
		d := s.start(lab.UseEth0 + s.Agent.Block())
		require.NotContains(s, d.Status().Binding("default").Addresses, lab.OnEth0IPv6)

		s.Eth0.Renumber(lab.OnEth0IPv6+"/64", "fd00:1::77/64")

		s.waitMoved(d, "fd00:1::77")
	})
}

func TestAnAgentLeavesADeprecatedAddressThatIsNoLongerRouted(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c := h.NewCluster()
		c.IPv6 = true
		c.Start()
		s := newSite(c, lab.BoundTo(lab.OnEth0IPv6), lab.OnEth0IPv6)
		d := s.start(lab.UseEth0 + s.Agent.Block())
		s.Eth0.Add("fd00:1::77/64")
		s.Eth0.Add(lab.OnEth0IPv6+"/64", lab.Deprecated)
		d.WaitWarning("agent_address_leaving")
		s.requireNoRestart(d)

		s.firewall("ip6 daddr " + lab.OnEth0IPv6 + " drop")

		s.waitMoved(d, "fd00:1::77")
		require.Equal(s, 1, s.Agent.Restarts())
	})
}
