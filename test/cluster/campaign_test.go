package cluster

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// TestCampaign takes SOAK_AGENT_STEPS steps that move the agent, or must not, from SOAK_SEED, a number or "random".
// Each round has every kind of step once, in a random order. A server's steps are slow, so it takes one round.
func TestCampaign(t *testing.T) {
	seed, steps := lab.Campaign(t, "SOAK_AGENT_STEPS", len(agentSteps))
	t.Parallel()
	t.Run("a client", func(t *testing.T) {
		run(t, func(s site) { newCampaign(s, seed).run(steps) })
	})
	t.Run("a client with ACLs", func(t *testing.T) {
		lab.SoakOnly(t)
		run(t, func(s site) { newCampaign(s, seed+1).run(steps) }, lab.WithACL())
	})
	t.Run("a lone server", func(t *testing.T) {
		lab.SoakOnly(t)
		lab.Run(t, func(h *lab.Host) {
			c := h.NewCluster()
			c.StartLoneServer(lab.BoundTo(lab.OnEth0))
			newCampaign(withWeb(c, lab.OnEth0), seed).run(len(agentSteps))
		})
	})
	t.Run("a server of three", func(t *testing.T) {
		lab.SoakOnly(t)
		lab.Run(t, func(h *lab.Host) {
			s := newTrio(h, false, lab.WithACL())
			stop := write(h, s.Server)
			c := newCampaign(s.site, seed)
			c.run(len(agentSteps))
			s.waitVoter(c.daemon, c.agentAddress)
			s.Logf("writes: %+v", stop())
		})
	})
}

func (c *campaign) run(steps int) {
	var round []int
	for n := range steps {
		if len(round) == 0 {
			round = c.random.Perm(len(agentSteps))
		}
		step := agentSteps[round[0]]
		round = round[1:]
		c.daemon.WaitMovable()
		restarts, began := c.Agent.Restarts(), time.Now()
		c.Logf("seed %d, step %d: %s", c.seed, n+1, step.name)
		changes, stop := len(c.daemon.History()), c.observe()

		c.wasDrained, c.wasMoved = false, false
		step.take(c)

		c.judge()
		if seen := stop(); !c.wasDrained {
			c.judgeHistory(changes, seen)
		}
		c.Logf("  served after %s and %d restarts", time.Since(began).Round(100*time.Millisecond), c.Agent.Restarts()-restarts)
		if !c.wasMoved {
			require.Equal(c, restarts, c.Agent.Restarts(), "restarts of an agent that stays where it is")
		}
	}
	c.Logf("seed %d: %d steps, %d restarts of the agent", c.seed, steps, c.Agent.Restarts())
	c.Logf("%d of %d plain moves by DHCP had an empty answer", c.gaps, c.plainMoves)
	// The leader's sweep hits fewer than one in ten. The rest allows for the chance in so few moves.
	require.LessOrEqual(c, c.gaps, 1+c.plainMoves/4)
}

// A campaign is a site, and the model of what a client on another host should see of it.
type campaign struct {
	*audience
	token  string // a line of config
	seed   uint64
	random *rand.Rand
	daemon *lab.Daemon

	lease, agentAddress string
	onEth1              bool // client_interface
	leases              int
	wasDrained          bool // the node was in maintenance during this step, which is no outage
	wasMoved            bool // the agent had to move during this step
	plainMoves, gaps    int
}

var agentSteps = []struct {
	name string
	take func(*campaign)
}{
	{"DHCP renumbers", func(c *campaign) {
		if isSeamless := c.isSeamless(func() { c.renumber(); c.judge() }); c.hasPeers() {
			c.plainMoves++
			if !isSeamless {
				c.gaps++
			}
		}
	}},
	{"DHCP renumbers a node in maintenance", func(c *campaign) { c.drainFor(c.renumber) }},
	{"DHCP renumbers twice in a row", func(c *campaign) {
		c.renumber()
		c.pause()
		c.renumber()
	}},
	{"DHCP renumbers, and readdress is killed soon after", func(c *campaign) {
		c.renumber()
		c.pause()
		c.daemon.Kill()
		c.daemon.Start()
	}},
	{"DHCP renumbers, and readdress is reloaded soon after", func(c *campaign) {
		c.renumber()
		c.pause()
		c.daemon.SIGHUP(c.config())
	}},
	{"DHCP renumbers while readdress is stopped", func(c *campaign) {
		c.daemon.Stop()
		c.renumber()
		c.daemon.Start()
	}},
	{"DHCP gives the same lease again", func(c *campaign) { c.DHCP.Renumber(c.lease) }},
	{"eth0 loses carrier for a moment", func(c *campaign) {
		c.Eth0.SetCarrier(false)
		c.pause()
		c.Eth0.SetCarrier(true)
	}},
	{"a swap, and back", func(c *campaign) {
		c.swap()
		c.judge()
		c.swap()
	}},
	{"a planned move to eth1, then the lease changes, and a planned move back", func(c *campaign) {
		c.plannedMove()
		c.renumber()
		c.plannedMove()
	}},
	{"a planned move of a node in maintenance, and one back in service", func(c *campaign) {
		c.drainFor(func() { c.swap(); c.moveAgent() })
		c.judge()
		c.plannedMove()
	}},
}

func newCampaign(s site, seed uint64) *campaign {
	c := &campaign{
		audience: newAudience(s, lab.OnEth0), token: s.leastToken(),
		seed: seed, random: rand.New(rand.NewPCG(seed, 0)), lease: lab.OnEth0, agentAddress: lab.OnEth0,
	}
	c.daemon = s.start(c.config())
	c.judge()
	return c
}

func (c *campaign) config() string {
	if c.onEth1 {
		return lab.UseEth1 + c.token + lab.AllowServer(c.Agent.Block())
	}
	return lab.UseEth0 + c.token + lab.AllowServer(c.Agent.Block())
}

func (c *campaign) address() string {
	if c.onEth1 {
		return lab.OnEth1
	}
	return c.lease
}

func (c *campaign) renumber() {
	c.leases++
	next := fmt.Sprint("10.1.0.", 20+c.leases%200)
	if c.agentAddress == c.lease {
		c.agentAddress, c.wasMoved = next, true
	}
	c.lease = next
	c.DHCP.Renumber(next)
}

func (c *campaign) swap() {
	c.onEth1 = !c.onEth1
	c.daemon.Reload(c.config())
}

func (c *campaign) moveAgent() {
	c.runMove(c.daemon)
	c.agentAddress, c.wasMoved = c.address(), true
}

func (c *campaign) plannedMove() {
	move := func() {
		c.swap()
		c.moveAgent()
		c.judge()
	}
	if c.hasPeers() {
		c.requireSeamless(move)
	} else {
		move()
	}
}

func (c *campaign) drainFor(change func()) {
	c.wasDrained = true
	c.whileDrained(func() {
		change()
		c.WaitMember(c.agentAddress)
		c.daemon.WaitHealthy()
	})
	c.waitServed(c.address(), c.agentAddress)
}

// pause lets the next fault fall anywhere in a restart of the agent.
func (c *campaign) pause() {
	time.Sleep(time.Duration(c.random.Int64N(int64(1500 * time.Millisecond))))
}

// judge waits until the client is served as the model says. Until then, status must not say that the agent is in place.
func (c *campaign) judge() {
	c.Helper()
	c.EventuallyWithin(3*lab.Patience, func(t require.TestingT) {
		status := c.daemon.Status()
		node, _, err := c.Far.API.Catalog().Node(c.Name, nil)
		require.NoError(t, err)
		// After a swap, "heir" stays behind with the agent, and status says so.
		problems := slices.DeleteFunc(status.Problems, func(p lab.Problem) bool { return p.Code == "inherited" && c.agentAddress != c.address() })
		if len(problems) == 0 {
			require.NotNil(c, node, "status is green, and the catalog lacks the node")
			require.Equal(c, c.agentAddress, node.Node.Address, "status is green, and the catalog has the node elsewhere")
			if _, err := c.Reach("web"); err != nil { // one call may time out on a busy machine
				_, err = c.Reach("web")
				require.NoError(c, err, "status is green, and the client is not served")
			}
		}
		require.Empty(t, problems)
	})
	c.WaitMember(c.agentAddress)
	c.WaitReached("web", c.address())
	c.WaitReached("heir", c.agentAddress)
	c.waitServed(c.address(), c.agentAddress)
	c.Eventually(func(t require.TestingT) {
		entries, _, err := c.Far.API.Health().Service("billing", "", false, nil)
		require.NoError(t, err)
		require.Len(t, entries, 1)
		require.Equal(t, c.address(), entries[0].Service.Address)
	})
	c.waitNothingAdded()
	c.requireNoLeak()
}

// An outage is what the client has seen of a step.
type outage struct {
	// web is for how long its calls failed, and worst for how long any service was out.
	web, worst time.Duration
	// swept is for how long the leader's sweep left no instance at all. A host whose agent is down can't see that.
	swept time.Duration
}

// observe calls web until stop is called, and watches the other services.
func (c *campaign) observe() (stop func() outage) {
	began, stopWeb := time.Now(), c.Observe("web")
	stopSidecar := func() time.Duration { return 0 }
	if !c.hasPeers() { // The watchers hang on the only server's lost address.
		stopSidecar = c.Observe("shop-sidecar-proxy")
	}
	emptyFor := func(w *lab.Watcher) time.Duration { return w.Answers().Lasted(began, lab.Answer.IsEmpty) }
	return func() outage {
		seen := outage{web: stopWeb()}
		seen.worst = max(stopSidecar(), seen.web+max(emptyFor(c.web), emptyFor(c.heir), emptyFor(c.mesh))-emptyFor(c.web))
		answers := c.web.Answers()
		for i := 1; i < len(answers)-1; i++ {
			if answers[i].At.After(began) && c.hasCopy(answers[i-1]) && len(answers[i].Instances) == 0 {
				seen.swept += answers[i+1].At.Sub(answers[i].At)
			}
		}
		return seen
	}
}

// judgeHistory holds the outage that history gives a step to the client's. Changes that overlap count the same seconds, so the longest stands for them.
func (c *campaign) judgeHistory(before int, seen outage) {
	c.Helper()
	var changes []lab.AddressChange
	c.WaitFor("the changes to end", func() bool {
		changes = c.daemon.History()[before:]
		return !slices.ContainsFunc(changes, func(change lab.AddressChange) bool { return change.Ongoing })
	})
	var longest, sum float64
	for _, change := range changes {
		if change.OutageSeconds == nil { // readdress was not running
			return
		}
		longest, sum = max(longest, *change.OutageSeconds), sum+*change.OutageSeconds
	}
	if len(changes) > 0 && lab.IsSoak() { // a blip is no change, and `make test` holds nothing to the clock
		c.Logf("  web was out for %.1f s, the worst for %.1f s; history has %.1f s in %d changes", seen.web.Seconds(), seen.worst.Seconds(), sum, len(changes))
		require.LessOrEqual(c, longest, seen.worst.Seconds()+2, "%+v", changes)
		if c.hasPeers() { // The client of a lone server also waits for its own agent to find that again.
			require.GreaterOrEqual(c, sum, (seen.web-seen.swept).Seconds()-2, "%+v", changes)
		}
	}
}
