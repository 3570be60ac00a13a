package forward

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// TestCampaign moves three workloads about at random, and kills the daemon and Consul and damages the rules meanwhile.
// A judge on another host must lose no request, but in a step that takes away an address, a rule or Consul.
// It takes SOAK_FORWARD_STEPS steps in each way from SOAK_SEED, a number or "random".
func TestCampaign(t *testing.T) {
	seed, steps := lab.Campaign(t, "SOAK_FORWARD_STEPS", 22)
	some := []string{"IPv4 with a firewall", "IPv6"}
	if lab.IsSoak() {
		some = nil
	}
	runEachWay(t, func(s *site) {
		s.Logf("seed %d", seed)
		c := newCampaign(s, seed)
		counts := map[string]int{}
		for left := steps; left > 0; left -= len(campaignSteps) {
			for _, i := range c.random.Perm(len(campaignSteps))[:min(left, len(campaignSteps))] {
				counts[campaignSteps[i].name]++
				c.take(campaignSteps[i])
			}
		}
		s.Logf("%v; %d rounds of requests", counts, c.judge.rounds())

		c.judge.during(func() {
			for _, id := range c.judge.ids {
				require.NoError(s, c.Consul.API.Agent().ServiceDeregister(id))
			}
			c.judge.ids = nil
		})
		c.daemon.Sync(1)
		s.WaitFor("the rules to go", func() bool { return !ours.MatchString(c.kernel()) })
	}, some...)
}

type campaign struct {
	*site
	random *rand.Rand
	daemon *lab.Daemon
	judge  *judge
	docker *lab.Docker
	app    *lab.Container
	// present holds the host's addresses, and current is the one that the config picks.
	present []string
	current string
	trail   []string
}

func newCampaign(s *site, seed uint64) *campaign {
	c := &campaign{site: s, random: rand.New(rand.NewPCG(seed, uint64(len(s.old)))), present: []string{s.old}, current: s.old, docker: s.StartDocker(s.gateway)}
	s.bound()
	c.app = s.published(c.docker)
	s.publishedByCNI()
	c.daemon = s.StartDaemon(use(s.old) + forwarding)
	// With few ports, the client soon meets any flow that conntrack should have forgotten.
	s.far.Sysctl("net/ipv4/ip_local_port_range", "40000 41999")
	c.judge = s.startJudge("web", "app", "cni")
	s.Cleanup(func() {
		if s.Failed() {
			s.Logf("steps: %q", c.trail)
		}
	})
	return c
}

type step struct {
	name string
	// harmful says that requests may fail until the daemon has dealt with it.
	harmful bool
	do      func(*campaign)
}

var campaignSteps = []step{
	{"swap", false, (*campaign).swap},
	{"swap and kill", false, func(c *campaign) { c.swap(); c.crash() }},
	{"remove the unused addresses", false, (*campaign).removeUnused},
	{"kill", false, (*campaign).crash},
	{"do without the block", false, (*campaign).doWithoutBlock},
	{"renumber", true, (*campaign).renumber},
	{"renumber and kill", true, func(c *campaign) { c.renumber(); c.crash() }},
	{"renumber while Consul is down", true, func(c *campaign) { c.Consul.Kill(); c.renumber(); c.Consul.Start() }},
	{"damage", true, (*campaign).damage},
	{"damage and kill", true, func(c *campaign) { c.damage(); c.crash() }},
	{"replace the container", true, (*campaign).replaceContainer},
}

func (c *campaign) take(s step) {
	c.trail = append(c.trail, s.name)
	doAndSettle := func() {
		s.do(c)
		for _, id := range c.judge.ids {
			c.waitServed(id, c.current)
		}
		c.daemon.WaitHealthy()
	}
	if s.harmful {
		c.judge.during(doAndSettle)
	} else {
		doAndSettle()
	}
	c.judge.requireNoLoss(c.site)
}

// pick returns one of a few addresses, so that moves back are frequent.
func (c *campaign) pick() string {
	others := slices.DeleteFunc([]string{c.old, c.fresh, c.third, c.fourth}, func(a string) bool { return a == c.current })
	return others[c.random.IntN(len(others))]
}

func (c *campaign) add(address string) {
	if !slices.Contains(c.present, address) {
		c.Eth0.Add(c.apart(address))
		c.present = append(c.present, address)
	}
}

func (c *campaign) moveTo(address string) {
	c.add(address)
	c.current = address
	c.trail = append(c.trail, "to "+address)
	c.daemon.SIGHUP(use(address) + forwarding)
}

func (c *campaign) remove(address string) {
	c.Eth0.Remove(c.apart(address))
	c.present = slices.DeleteFunc(c.present, func(a string) bool { return a == address })
}

func (c *campaign) swap() { c.moveTo(c.pick()) }

func (c *campaign) renumber() {
	c.remove(c.current)
	c.moveTo(c.pick())
}

func (c *campaign) removeUnused() {
	for _, address := range slices.Clone(c.present) {
		if address != c.current {
			c.remove(address)
		}
	}
}

// doWithoutBlock sends the services back to the old address for a while, where they are held.
func (c *campaign) doWithoutBlock() {
	c.add(c.old)
	c.daemon.SIGHUP(use(c.current))
	if c.random.IntN(2) == 0 {
		c.crash()
	}
	for _, id := range c.judge.ids {
		c.waitServed(id, c.old)
	}
	c.daemon.SIGHUP(use(c.current) + forwarding)
}

// crash kills the daemon at some point of what it has just been given to do.
func (c *campaign) crash() {
	time.Sleep(time.Duration(c.random.IntN(30_000)) * time.Microsecond)
	c.daemon.Kill()
	c.daemon.Start()
}

func (c *campaign) damage() {
	damages := []string{"nft delete table inet readdress", "ip link del readdress0", c.ip + " rule del lookup 7323", c.ip + " route flush table 7323"}
	c.Root("sh", "-c", damages[c.random.IntN(len(damages))]+" || true") // on the old address, there is nothing to damage
}

// replaceContainer takes the old address, since Docker can publish only on one that the host has.
func (c *campaign) replaceContainer() {
	c.add(c.old)
	c.app.Remove()
	c.app = c.docker.Run(fmt.Sprint("app", len(c.trail)), []string{c.container, c.neighbour}[c.random.IntN(2)], at(c.old, 8081))
	c.Root("ip", "neigh", "flush", "dev", "docker0")
	c.app.ServeMirror(":80")
}
