package forward

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// TestCampaign moves three workloads about at random, and kills the daemon and damages its rules meanwhile.
// A judge on another host must lose no request, but in a step that takes away an address or a rule.
// SOAK_STEPS and SOAK_SEED make it longer or another.
func TestCampaign(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		steps, err := strconv.Atoi(cmp.Or(os.Getenv("SOAK_STEPS"), "25"))
		require.NoError(h, err)
		seed, err := strconv.ParseUint(cmp.Or(os.Getenv("SOAK_SEED"), "1"), 10, 64)
		if err != nil {
			seed = rand.Uint64()
		}
		h.Logf("seed %d", seed)
		c := newCampaign(newSite(h, ipv4), seed)
		counts := map[string]int{}
		for range steps {
			step := campaignSteps[c.random.IntN(len(campaignSteps))]
			counts[step.name]++
			c.take(step)
		}
		h.Logf("%v; %d rounds of requests", counts, c.judge.rounds())

		c.judge.during(func() {
			for _, id := range c.judge.ids {
				require.NoError(h, c.consul.API.Agent().ServiceDeregister(id))
			}
			c.judge.ids = nil
		})
		c.daemon.Sync(1)
		h.WaitFor("the rules to go", func() bool { return !ours.MatchString(c.kernel()) })
	})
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
	c := &campaign{site: s, random: rand.New(rand.NewPCG(seed, 0)), present: []string{s.old}, current: s.old, docker: s.StartDocker(s.gateway)}
	s.bound()
	c.app = s.published(c.docker)
	s.publishedByCNI()
	c.daemon = s.start(use(s.old) + forwarding)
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
	{"remove an unused address", false, (*campaign).removeUnused},
	{"kill", false, (*campaign).crash},
	{"renumber", true, (*campaign).renumber},
	{"renumber and kill", true, func(c *campaign) { c.renumber(); c.crash() }},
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
	others := slices.DeleteFunc([]string{c.old, c.fresh, c.third, "10.1.0.99"}, func(a string) bool { return a == c.current })
	return others[c.random.IntN(len(others))]
}

func (c *campaign) moveTo(address string) {
	if !slices.Contains(c.present, address) {
		c.eth0.Add(address + c.bits)
		c.present = append(c.present, address)
	}
	c.current = address
	c.trail = append(c.trail, "to "+address)
	c.daemon.SIGHUP(use(address) + forwarding)
}

func (c *campaign) remove(address string) {
	c.eth0.Remove(address + c.bits)
	c.present = slices.DeleteFunc(c.present, func(a string) bool { return a == address })
}

func (c *campaign) swap() { c.moveTo(c.pick()) }

func (c *campaign) renumber() {
	c.remove(c.current)
	c.moveTo(c.pick())
}

func (c *campaign) removeUnused() {
	if address := c.pick(); slices.Contains(c.present, address) {
		c.remove(address)
	}
}

// crash kills the daemon at some point of what it has just been given to do.
func (c *campaign) crash() {
	time.Sleep(time.Duration(c.random.IntN(30_000)) * time.Microsecond)
	c.daemon.Kill()
	c.daemon.Start()
}

func (c *campaign) damage() {
	damages := []string{"nft delete table inet readdress", "ip link del readdress0", "ip rule del lookup 7323", "ip route flush table 7323"}
	c.Root("sh", "-c", damages[c.random.IntN(len(damages))]+" || true") // on the old address, there is nothing to damage
}

// replaceContainer takes the old address, since Docker can publish only on one that the host has.
func (c *campaign) replaceContainer() {
	if slices.Contains(c.present, c.old) {
		c.app.Remove()
		c.app = c.docker.Run(fmt.Sprint("app", len(c.trail)), fmt.Sprint("172.17.0.", 2+c.random.IntN(3)), at(c.old, 8081))
		c.Root("ip", "neigh", "flush", "dev", "docker0")
		c.app.ServeMirror(":80")
	}
}
