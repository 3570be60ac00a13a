// Package soak holds readdress to its six promises through a random campaign
// of faults, on the real kernel and a real agent.
//
// Two judges share no code with the product. The watcher compares all that the
// agent holds before and after each write. At each quiet point, the agent and
// readdress's status must agree with a model of what the owners asked for.
package soak

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"testing"

	"github.com/readdress/readdress/test/internal/lab"
)

// shards is how many hosts share the steps. Each has a seed of its own, and an
// odd seed means IPv6.
const shards = 4

// TestCampaign takes SOAK_STEPS steps from SOAK_SEED, a number or "random".
func TestCampaign(t *testing.T) {
	seed, steps := lab.Campaign(t, "SOAK_STEPS", 600)
	for shard := range uint64(shards) {
		t.Run(fmt.Sprint("shard", shard), func(t *testing.T) {
			lab.Run(t, func(h *lab.Host) {
				trail := new(trail)
				h.Cleanup(func() {
					if h.Failed() {
						h.Logf("%s\nTo take the same steps again: make soak SEED=%d STEPS=%d (this was shard %d)", trail, seed, steps, shard)
					}
				})
				c := newCampaign(h, seed+shard, trail)
				c.run(steps / shards)
				h.Logf("seed %d: %s", seed+shard, trail.totals())
			})
		})
	}
}

// A campaign is one host, and the model of what should be true of it. Which
// step comes next depends on the seed and the model, never on timing.
type campaign struct {
	*lab.Host
	random  *rand.Rand
	trail   *trail
	watcher *watcher

	consul                   *lab.Consul
	consulDown, consulPaused bool
	daemon                   *lab.Daemon
	daemonDown               bool
	daemonToken              string
	ownerTokens              []string
	toProxy                  *http.Client

	ipv6      bool
	links     []*link
	selection []string // client_interface
	pace      int      // max_writes_per_second, or 0
	// settled is the binding's address at the last quiet point that had one.
	// Owners register there, for readdress is known to have seen it.
	settled netip.Addr
	// steady says that settled has worked ever since.
	steady bool

	services        []*service
	departed        *service // the last one to be removed
	nodeMaintenance string
	serial          int // makes ports, IDs and reasons unique
}

func newCampaign(h *lab.Host, seed uint64, trail *trail) *campaign {
	c := &campaign{Host: h, random: rand.New(rand.NewPCG(seed, 0)), trail: trail, ipv6: seed%2 == 1, selection: []string{"eth0", "eth1"}}
	for i, name := range c.selection {
		c.links = append(c.links, &link{subnet: i})
		c.createLink(c.links[i], name)
	}
	c.settled = c.links[0].addresses[0]

	c.consul = h.StartConsul(lab.WithACL())
	c.daemonToken = c.consul.Token(`
		agent_prefix "" { policy = "read" }
		node_prefix "" { policy = "read" }
		service_prefix "" { policy = "read" }
		service "declared" { policy = "write" }`)
	for range 3 {
		c.ownerTokens = append(c.ownerTokens, c.consul.Token(`service_prefix "" { policy = "write" }`))
	}
	// A connection that is kept would break with each kill.
	c.toProxy = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: lab.Patience}
	c.watcher = newWatcher(h, c.consul, trail)
	c.addFixtures()
	c.daemon, c.daemonDown = h.NewDaemon(""), true
	return c
}

// run takes the steps in bursts, which readdress is given no time to digest.
func (c *campaign) run(steps int) {
	c.quietPoint()
	for steps > 0 {
		for range min(steps, 1+c.random.IntN(24)) {
			c.step()
			c.watcher.requireNoViolation()
			steps--
		}
		c.quietPoint()
	}
}

func (c *campaign) next() int {
	c.serial++
	return c.serial
}

func (c *campaign) oneIn(n int) bool { return c.random.IntN(n) == 0 }

func pick[E any](c *campaign, from []E) E { return from[c.random.IntN(len(from))] }
