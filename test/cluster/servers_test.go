package cluster

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// A trio is a site whose host's agent is the first of three servers.
type trio struct {
	site
	servers []lab.Server
}

func newTrio(h *lab.Host, hostLeads bool, options ...lab.ConsulOption) trio {
	h.Helper()
	c := h.NewCluster(options...)
	servers := c.StartServers(hostLeads)
	return trio{withWeb(c, lab.OnEth0), servers}
}

// startOn starts readdress on the host of a server, and waits until nothing is in the way of a move.
func startOn(s lab.Server, config string) *lab.Daemon {
	s.Host.Helper()
	d := s.Host.NewDaemon(config + lab.AllowServer(s.Block()))
	d.NetAdmin = true
	d.Start()
	d.WaitMovable()
	return d
}

// waitVoter waits until the host's server is a voter on address, and all is well.
func (s trio) waitVoter(d *lab.Daemon, address string) {
	s.Helper()
	s.WaitVoters(address, s.servers[1].Bind, s.servers[2].Bind)
	s.waitMoved(d, address)
}

// writes is what a client has seen that wrote ten keys a second.
type writes struct {
	failed int
	// longestGap is between two writes that were acknowledged.
	longestGap time.Duration
}

// write has a client write through an agent until stop is called. That expects to find each write that was acknowledged.
func write(h *lab.Host, through *lab.Consul) (stop func() writes) {
	ctx, cancel := context.WithCancel(context.Background())
	h.Cleanup(cancel)
	var tries sync.WaitGroup
	var mu sync.Mutex
	var seen writes
	var acknowledged []string
	last, prefix := time.Now(), fmt.Sprint("writes/", time.Now().UnixNano(), "/")
	tries.Go(func() {
		for n, tick := 0, time.Tick(time.Second/10); ctx.Err() == nil; n++ {
			tries.Go(func() {
				limited, cancel := context.WithTimeout(context.Background(), 10*time.Second)
				defer cancel()
				_, err := through.API.KV().Put(&api.KVPair{Key: fmt.Sprint(prefix, n)}, new(api.WriteOptions).WithContext(limited))
				mu.Lock()
				defer mu.Unlock()
				if err != nil {
					seen.failed++
					return
				}
				acknowledged, seen.longestGap, last = append(acknowledged, fmt.Sprint(prefix, n)), max(seen.longestGap, time.Since(last)), time.Now()
			})
			<-tick
		}
	})
	return func() writes {
		h.Helper()
		cancel()
		tries.Wait()
		stored, _, err := through.API.KV().Keys(prefix, "", &api.QueryOptions{RequireConsistent: true})
		require.NoError(h, err)
		require.NotEmpty(h, acknowledged)
		require.Empty(h, slices.DeleteFunc(acknowledged, func(key string) bool { _, found := slices.BinarySearch(stored, key); return found }), "writes that were lost")
		return seen
	}
}

// policyOfAServer returns the least rules that the manual gives for a server with peers.
func policyOfAServer(h *lab.Host) string {
	return strings.ReplaceAll(h.Policy("policy")+h.Policy("goodbye-policy")+h.Policy("server-policy"), "web-1", h.Name)
}

func TestAFollowerMovesWithTheLeastTokenAndFailsNoWrite(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := newTrio(h, false, lab.WithACL())
		config := lab.UseEth0 + fmt.Sprintf("consul { token = %q }\n", s.Server.Token(policyOfAServer(h)))
		d := s.start(config + s.Agent.Block())
		require.Contains(s, d.Status().Warning("agent_not_moved").Cure, "allow_server")
		d.Reload(config + lab.AllowServer(s.Agent.Block()))
		d.WaitMovable()
		stop, began := write(h, s.Server), time.Now()

		s.DHCP.Renumber(fresh)

		s.waitVoter(d, fresh)
		s.Logf("a healthy voter again after %s", time.Since(began).Round(time.Second))
		require.Zero(s, stop().failed, "writes that failed")
		require.Equal(s, 1, s.Agent.Restarts())
		s.waitNoTrace()
	})
}

func TestALeaderMovesAndLosesNoWrite(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := newTrio(h, true)
		d := startOn(s.servers[0], lab.UseEth0)
		stop, began := write(h, s.Server), time.Now()

		s.DHCP.Renumber(fresh)

		s.waitVoter(d, fresh)
		s.Logf("a healthy voter again after %s", time.Since(began).Round(time.Second))
		s.Logf("no write was acknowledged for %s", stop().longestGap.Round(time.Second/10))
		require.Equal(s, 1, s.Agent.Restarts())
	})
}

func TestThreeServersThatAreAskedAtOnceMoveInTurn(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := newTrio(h, false, lab.WithACL())
		addresses := []string{lab.OnEth1, "10.9.0.12", "10.9.0.14"}
		var daemons []*lab.Daemon
		for i, server := range s.servers {
			token := fmt.Sprintf("consul { token = %q }\n", s.Server.Token(policyOfAServer(server.Host)))
			daemons = append(daemons, startOn(server, lab.UseEth0+token))
			if i > 0 {
				server.Host.Root("ip", "address", "add", addresses[i]+"/24", "dev", "eth0")
			}
			daemons[i].Reload(fmt.Sprintf("client_interface = \"%s/32\"\n", addresses[i]) + token + lab.AllowServer(server.Block()))
		}
		stop := write(h, s.Far)

		var calls []*lab.Process
		for i, d := range daemons {
			calls = append(calls, s.servers[i].Host.Start("move-agent", d.Command("move-agent", "--config", d.ConfigPath)))
		}

		s.EventuallyWithin(5*lab.Patience, func(t require.TestingT) {
			if voters, err := s.Far.Voters(); err == nil {
				require.GreaterOrEqual(s, len(voters), 2, "voters")
			}
			require.False(t, slices.ContainsFunc(calls, (*lab.Process).Running))
		})
		for i, call := range calls {
			require.Zero(s, call.Wait(), call.Log())
			require.Equal(s, 1, s.servers[i].Restarts())
		}
		s.WaitVoters(addresses...)
		s.Logf("writes: %+v", stop())
		s.Eventually(func(t require.TestingT) {
			turn, _, err := s.Far.API.KV().Get("readdress/moving-server", nil)
			require.NoError(t, err)
			require.Nil(t, turn)
		})
	})
}

func TestAServerIsNotMovedWhileThatWouldCostTheQuorum(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := newTrio(h, false, lab.WithACL())
		withToken := func(rules string) string {
			return fmt.Sprintf("consul { token = %q }\n", s.Server.Token(rules)) + lab.AllowServer(s.Agent.Block())
		}
		d := s.start(lab.UseEth0 + withToken(strings.Replace(policyOfAServer(h), `operator = "read"`, "", 1)))
		require.Contains(s, d.WaitWarning("agent_move").Cure, `operator = "read"`)
		d.Reload(lab.UseEth1 + withToken(policyOfAServer(h)))
		requireRefused := func(why string) {
			result := d.CLI("move-agent")
			require.Equal(s, 1, result.Exit, result.Output())
			require.Regexp(s, why, result.Stderr)
		}

		turn := &api.KVPair{Key: "readdress/moving-server", Value: []byte(`{"node": "db-7", "since": "2020-01-01T00:00:00Z"}`)}
		_, err := s.Server.API.KV().Put(turn, nil)
		require.NoError(s, err)
		requireRefused(`(?s)db-7 has been moving since 2020.*consul kv delete readdress/moving-server`)
		_, err = s.Server.API.KV().Delete(turn.Key, nil)
		require.NoError(s, err)

		s.servers[1].Kill()
		s.Server = s.servers[2].Consul
		s.WaitFor("autopilot to notice", func() bool {
			health, err := s.Server.API.Operator().AutopilotServerHealth(nil)
			voters, leaderErr := s.Agent.Voters()
			return leaderErr == nil && (len(voters) == 2 || err != nil || !health.Healthy)
		})
		requireRefused(`not all of the cluster's servers were healthy|has 2 voters`)
		s.WaitVoters(lab.OnEth0, s.servers[2].Bind)
		requireRefused(`has 2 voters`)
		s.requireNoRestart(d)
	})
}

func TestServersThatWereAllRenumberedStayAndTheirRecipeBringsThemBack(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := newTrio(h, false)
		addresses := []string{fresh, "10.9.0.12", "10.9.0.14"}
		var daemons []*lab.Daemon
		for _, server := range s.servers {
			daemons = append(daemons, startOn(server, lab.UseEth0))
		}
		_, err := s.Far.API.KV().Put(&api.KVPair{Key: "kept"}, nil)
		require.NoError(s, err)

		s.DHCP.Release()
		for _, server := range s.servers[1:] {
			server.Host.Root("ip", "address", "flush", "dev", "eth0", "scope", "global")
		}
		s.DHCP.Lease(fresh)
		for i, server := range s.servers[1:] {
			server.Host.Root("sh", "-c", "ip address add "+addresses[i+1]+"/24 dev eth0; ip route add default via 10.9.0.1")
		}

		// Each host names its own restart. One host's join is for all the others.
		var commands [][]string
		for i, d := range daemons {
			recipe := d.WaitStatus(func(t require.TestingT, status lab.Status) {
				require.Contains(t, status.Problem("agent_move").Cure, "renumbered too")
			}).Problem("agent_move").Cure
			require.Contains(s, recipe, s.servers[2].Host.Name)
			require.Empty(s, d.Logged("restarting the Consul agent"))
			require.NotContains(s, s.ReadFile(s.servers[i].Host.Path("consul.log")), "starting leave")
			commands = append(commands, regexp.MustCompile("(?s)`(.*?)`.*?`(.*?)`").FindStringSubmatch(recipe)[1:])
		}
		shell := func(on *lab.Host, command string) lab.Result {
			cmd := on.Command("/bin/sh", "-c", command)
			cmd.Env = append(cmd.Env, "PATH="+on.Dir("bin")+":/usr/bin:/bin")
			_ = os.Symlink(on.Tool("consul"), on.Path("bin", "consul")) // it is there after the first time
			return on.Exec(cmd)
		}
		for i, server := range s.servers {
			require.Zero(s, shell(server.Host, commands[i][0]).Exit)
		}
		for _, other := range []*lab.Host{s.servers[1].Host, s.servers[2].Host} {
			s.WaitFor("the join", func() bool { return shell(other, commands[0][1]).Exit == 0 })
		}

		s.EventuallyWithin(4*lab.Patience, func(t require.TestingT) {
			voters, err := s.Server.Voters()
			require.NoError(t, err)
			require.ElementsMatch(t, addresses, voters)
		})
		pair, _, err := s.Server.API.KV().Get("kept", nil)
		require.NoError(s, err)
		require.NotNil(s, pair)
		s.waitMoved(daemons[0], fresh)
	})
}

func TestAServerThatCannotSayGoodbyeIsHeldStoppedAlsoAcrossAKill(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := newTrio(h, false)
		s.NetAdmin = false
		d := s.start(lab.UseEth0 + lab.AllowServer(s.Agent.Block()))
		d.WaitMovable()
		stop := write(h, s.Server)

		s.DHCP.Renumber(fresh)

		d.WaitLogged("holding the Consul server stopped", 1)
		d.Kill()
		d.Start()
		require.Contains(s, d.Status().Problem("agent_move").Message, "held stopped")
		s.waitVoter(d, fresh)
		require.Zero(s, stop().failed, "writes that failed")
		require.Equal(s, 1, s.Agent.Restarts())
	})
}
