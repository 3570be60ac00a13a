package cluster

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// A tour is an audience, and a daemon that is moved again and again.
type tour struct {
	*audience
	daemon *lab.Daemon
	config string // all but the link

	lease, address string
	leases         int
}

func newTour(s site) *tour {
	s.Helper()
	t := &tour{audience: newAudience(s, lab.OnEth0), lease: lab.OnEth0, address: lab.OnEth0}
	t.config = s.leastToken() + lab.AllowServer(s.Agent.Block())
	t.daemon = s.start(lab.UseEth0 + t.config)
	return t
}

// swap has the services go to the other link, where the agent has yet to follow.
func (t *tour) swap() {
	t.Helper()
	t.daemon.WaitMovable()
	link, address := lab.UseEth1, lab.OnEth1
	if t.address == lab.OnEth1 {
		link, address = lab.UseEth0, t.lease
	}
	t.daemon.Reload(link + t.config)
	t.address = address
}

// loseLease must find the host on eth0.
func (t *tour) loseLease() {
	t.Helper()
	t.daemon.WaitMovable()
	t.leases++
	t.lease = fmt.Sprint("10.1.0.", 20+t.leases)
	t.address = t.lease
	t.DHCP.Renumber(t.lease)
}

func (t *tour) plannedMove() {
	t.Helper()
	t.swap()
	t.runMove(t.daemon)
	t.waitInPlace()
}

func (t *tour) dhcpMove() {
	t.Helper()
	t.loseLease()
	t.waitInPlace()
}

// waitInPlace waits until a move is over, and expects that it has kept each service's maintenance.
func (t *tour) waitInPlace() {
	t.Helper()
	t.WaitMember(t.address)
	t.daemon.WaitHealthy()
	t.waitNothingAdded()
	t.requireNoLeak()
}

// takeEachMove takes a planned move and one by DHCP, in service and with the node in maintenance.
func (t *tour) takeEachMove() {
	t.Helper()
	t.requireSeamless(t.plannedMove)
	t.waitServed(t.address, t.address)

	t.whileDrained(t.plannedMove)
	t.waitServed(t.address, t.address)

	// Once a minute the leader sweeps the catalog, which takes the placeholder of a lost address with it.
	if !t.isSeamless(t.dhcpMove) {
		t.waitServed(t.address, t.address)
		t.requireSeamless(t.dhcpMove)
	}
	t.waitServed(t.address, t.address)

	t.whileDrained(t.dhcpMove)
	t.waitServed(t.address, t.address)
	t.waitNoTrace()
}

func TestNobodyNoticesTheRestartOfAClient(t *testing.T) {
	t.Parallel()
	t.Run("with ACLs", func(t *testing.T) { run(t, func(s site) { newTour(s).takeEachMove() }, lab.WithACL()) })
	t.Run("without", func(t *testing.T) { run(t, func(s site) { newTour(s).takeEachMove() }) })
}

func TestNobodyNoticesTheRestartOfAFollower(t *testing.T) {
	lab.Run(t, func(h *lab.Host) { newTour(newTrio(h, false, lab.WithACL()).site).takeEachMove() })
}

func TestNobodyNoticesThePlannedMoveOfALeader(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		tour := newTour(newTrio(h, true).site)

		tour.requireSeamless(tour.plannedMove)
	})
}

// Until it has a server, an agent with ACLs takes every token for one that may read nothing.
func TestAnAgentThatHidesAllUntilItHasJoinedLeavesNoGap(t *testing.T) {
	run(t, func(s site) {
		tour := newTour(s)
		s.firewall("tcp dport 8301 drop") // A join needs that, and a goodbye does not.

		tour.requireSeamless(func() {
			tour.swap()
			s.Host.Start("move-agent", tour.daemon.Command("move-agent", "--config", tour.daemon.ConfigPath))
			tour.daemon.WaitProblem("acl")
			s.firewall("accept")
			tour.waitInPlace()
		})
	}, lab.WithACL())
}

// The new agent runs some checks before their services have moved. Those requests fail 3 s later, when ARP gives up.
func TestALateFailureOnTheLostAddressLeavesNoGap(t *testing.T) {
	const services = 60
	lab.Run(t, func(h *lab.Host) {
		c := h.StartCluster()
		c.StartAgent(lab.BoundTo(lab.OnEth0))
		workload := c.ServeProbed(services, 2*time.Second)
		d := c.StartDaemon(lab.UseEth0 + c.Agent.Block())
		watchers := make([]*lab.Watcher, services)
		for i := range watchers {
			watchers[i] = c.Server.Watch(fmt.Sprint("web-", i))
		}
		gaps := func(from, to string) (n int) {
			d.WaitHealthy()
			for _, w := range watchers {
				w.WaitHealthy(from)
				w.Reset()
			}
			c.DHCP.Renumber(to)
			for range 4 { // longer than ARP takes
				workload.Reset()
				workload.WaitAllOn(to)
			}
			for _, w := range watchers {
				if w.Answers().Any(lab.Answer.IsEmpty) {
					n++
				}
			}
			return n
		}

		if gaps(lab.OnEth0, "10.1.0.77") > 0 { // The leader's sweep can hit one move, but not the next too.
			require.Zero(h, gaps("10.1.0.77", "10.1.0.78"), "services with an empty answer")
		}
	})
}

func TestAKillInTheMiddleOfAMoveLeavesNothingInTheCatalog(t *testing.T) {
	t.Parallel()
	for name, isPlanned := range map[string]bool{"planned": true, "by DHCP": false} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s site) {
				tour := newTour(s)
				var from string
				var restarts int
				for _, moment := range []struct {
					name    string
					hasCome func() bool
				}{
					{"a copy", func() bool { return tour.web.Answers().Any(s.hasCopy) }},
					{"the goodbye", func() bool { return s.Member() != from }},
					{"the restart", func() bool { return s.Agent.Restarts() > restarts }},
					{"the new agent", func() bool { return s.Member() == tour.address }},
				} {
					s.Logf("a kill after %s", moment.name)
					from, restarts = tour.address, s.Agent.Restarts()
					tour.web.Reset()
					if isPlanned {
						tour.swap()
						s.Host.Start("move-agent", tour.daemon.Command("move-agent", "--config", tour.daemon.ConfigPath))
					} else {
						tour.loseLease()
					}

					s.WaitFor(moment.name, moment.hasCome)
					tour.daemon.Kill()
					tour.daemon.Start()
					if isPlanned && moment.name == "a copy" { // so early a kill may call the move off
						tour.daemon.CLI("move-agent")
					}

					tour.waitInPlace()
					tour.waitServed(tour.address, tour.address)
					s.waitNoTrace()
				}
			}, lab.WithACL())
		})
	}
}

func TestAHostThatDiesDuringAMoveIsServedNoLonger(t *testing.T) {
	run(t, func(s site) {
		w := s.Server.Watch("web")
		never := s.WriteFile("restart-never", "#!/bin/sh\nexec sleep 1000\n") // so that the move can't be over first
		d := s.start(lab.UseEth0 + strings.Replace(s.Agent.Block(), s.Agent.RestartScript, never, 1))
		s.DHCP.Renumber(fresh)
		s.WaitFor("a copy on the new address", func() bool {
			return w.Answers().Any(func(a lab.Answer) bool { return s.hasCopy(a) && slices.Contains(a.Healthy(), fresh) })
		})

		s.Eth0.SetCarrier(false)
		s.Eth1.SetCarrier(false)
		d.Kill()

		s.EventuallyWithin(90*time.Second, func(t require.TestingT) {
			last := w.Answers().Last()
			require.True(t, last.IsEmpty() && !s.hasCopy(last), "%s", w.Answers())
		})
	})
}

// A new leader sweeps the catalog at once, and so may come between the node and its first copy.
func TestAPlaceholderThatACopyMakesAgainIsStillRemoved(t *testing.T) {
	run(t, func(s site) {
		var isSwept atomic.Bool
		front := s.Agent.StartFront()
		front.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			if r.URL.Path == "/v1/catalog/register" && !isSwept.Load() {
				if node, _, _ := s.Server.API.Catalog().Node(s.placeholder(), nil); node != nil {
					_, err := s.Server.API.Catalog().Deregister(&api.CatalogDeregistration{Node: s.placeholder()}, nil)
					isSwept.Store(err == nil)
				}
			}
			agent.ServeHTTP(w, r)
		})
		d := s.start(lab.UseEth0 + fmt.Sprintf("consul { address = %q }\n", front.Address) + s.Agent.Block())

		s.DHCP.Renumber(fresh)

		s.waitMoved(d, fresh)
		require.True(s, isSwept.Load())
		s.waitNothingAdded()
	})
}

func TestTheGoodbyeIsHeardWhileMostMembersAreUnreachable(t *testing.T) {
	t.Parallel()
	for name, family := range map[string]struct{ first, next string }{
		"IPv4": {lab.OnEth0, "10.1.0.2"},
		"IPv6": {lab.OnEth0IPv6, "fd00:1::2"},
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(h *lab.Host) {
				c := h.NewCluster()
				c.IPv6 = name == "IPv6"
				c.Start()
				others := append(c.StartBystanders(12), c.Far)
				address := family.first
				a := newAudience(newSite(c, lab.BoundTo(address), address), address)
				d := a.start(lab.UseEth0 + c.Agent.Block())

				// By gossip alone, the server would hear about one goodbye in two.
				for move := 1; move <= 3; move++ {
					c.WaitAllAlive(len(others) + 2)
					for _, other := range others {
						other.Pause()
					}
					a.web.Reset()
					next := fmt.Sprint(family.next, move)
					if c.IPv6 {
						c.Eth0.Add(next + "/64") // first, so that the link keeps its route
						c.Eth0.Remove(address + "/64")
					} else {
						c.DHCP.Renumber(next)
					}
					address = next

					c.WaitMember(address)
					d.WaitHealthy()
					a.waitServed(address, address)
					require.Equal(h, move, c.Agent.Restarts())
					require.True(h, a.web.Answers().Any(a.hasCopy), "no placeholder:%s", a.web.Answers())
					for _, other := range others {
						other.Resume()
					}
				}
				a.waitNothingAdded()
				a.requireNoLeak()
				a.waitNoTrace()
			})
		})
	}
}

// The host's answer to such a call is the first packet to wait for the router, so the kernel asks for that in the name of the shadow.
func TestCallsToTheLostAddressDoNotKeepTheHostFromFindingItsRouter(t *testing.T) {
	run(t, func(s site) {
		tour := newTour(s)
		s.Host.Start("forgetter", s.AsRoot("bash", "-c", "while :; do ip neigh flush dev eth0; sleep 0.02; done"))
		s.Router.Root("ip", "neigh", "replace", lab.OnEth0, "lladdr", s.Eth0.Device.Attrs().HardwareAddr.String(), "dev", "net1")
		calls, hangUp := context.WithCancel(context.Background())
		defer hangUp()
		go func() {
			for ; calls.Err() == nil; time.Sleep(time.Millisecond) {
				call, cancel := context.WithTimeout(calls, time.Millisecond)
				_, _ = s.Router.Dial(call, "tcp", lab.OnEth0+":9") // nothing listens there
				cancel()
			}
		}()
		claims := s.Eth0.CountClaims(lab.OnEth0)

		tour.loseLease()
		claims.Store(0)

		tour.waitInPlace()
		require.Regexp(s, `(?s)"placeholder made".*"restarting the Consul agent"`, tour.daemon.Log())
		require.Equal(s, 1, s.Agent.Restarts())
		require.Zero(s, claims.Load(), "frames that claim the lost address")
	})
}

func TestAFederatedDatacenterFollowsALoneServer(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c := h.NewCluster()
		c.StartFederated(lab.BoundTo(lab.OnEth0))
		s := withWeb(c, lab.OnEth0)
		d := s.start(lab.UseEth0 + s.Agent.Block())

		s.DHCP.Renumber(fresh)

		s.WaitFor("the agent to be on the new address", func() bool { return s.Agent.Address() == fresh })
		d.WaitHealthy()
		require.Equal(s, fresh, s.Member(), "status is green, and the WAN pool lacks the server")
		s.WaitReached("web", fresh)
		require.Equal(s, 1, s.Agent.Restarts())
		s.waitNoTrace()
	})
}

func TestAMoveWithoutThePlaceholderStillKeepsMaintenance(t *testing.T) {
	run(t, func(s site) {
		tour := newTour(s)
		require.NotContains(s, fmt.Sprint(tour.daemon.Status().Warnings), s.placeholder())
		tour.config = s.leastToken() + strings.Replace(s.Agent.Block(), "{", "{\nplaceholder = false", 1)
		tour.daemon.Reload(lab.UseEth0 + tour.config)

		tour.dhcpMove()

		rules := strings.ReplaceAll(policyOfAServer(s.Host), s.placeholder(), "another-node")
		tour.config = fmt.Sprintf("consul { token = %q }\n", s.Server.Token(rules)) + s.Agent.Block()
		tour.daemon.Reload(lab.UseEth0 + tour.config)
		tour.daemon.WaitStatus(func(t require.TestingT, status lab.Status) {
			require.Contains(t, fmt.Sprint(status.Warnings), strings.TrimSpace(placeholderRule))
		})

		tour.dhcpMove()

		tour.waitServed(tour.address, tour.address)
		tour.web.RequireNever("on a placeholder", s.hasCopy)
		require.Equal(s, 2, s.Agent.Restarts())
	}, lab.WithACL())
}
