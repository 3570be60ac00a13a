package cluster

import (
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
	"github.com/readdress/readdress/test/internal/nomadlab"
)

// A blip takes the host's address away for a while, and gives it back.
type blip struct {
	name string
	take func(h *twin, away time.Duration)
}

// The sleeps are the lengths of the faults.
var blips = []blip{
	{"a flush, with a static address that is back first", func(h *twin, away time.Duration) {
		h.Eth0.Add(h.static)
		h.Root("ip", "address", "flush", "dev", "eth0", "scope", "global")
		h.Eth0.Add(h.static)
		time.Sleep(away)
		h.giveBack()
		h.Eth0.Remove(h.static)
	}},
	{"a floating address stays behind", func(h *twin, away time.Duration) {
		h.Eth0.Add(h.floating)
		h.Eth0.Remove(h.prefix)
		time.Sleep(away)
		h.giveBack()
		h.Eth0.Remove(h.floating)
	}},
	{"no carrier", func(h *twin, away time.Duration) {
		h.Eth0.SetCarrier(false)
		time.Sleep(away)
		h.Eth0.SetCarrier(true)
	}},
	{"two flushes in a row", func(h *twin, away time.Duration) {
		for _, away := range []time.Duration{max(away/2, time.Second), 300 * time.Millisecond} {
			h.Root("ip", "address", "flush", "dev", "eth0", "scope", "global")
			time.Sleep(away)
			h.giveBack()
			time.Sleep(500 * time.Millisecond)
		}
	}},
}

// TestCampaignOfBlips takes SOAK_BLIP_STEPS blips on a host with readdress, and on its twin without. Ours must lose nothing that the twin keeps.
func TestCampaignOfBlips(t *testing.T) {
	seed, steps := lab.Campaign(t, "SOAK_BLIP_STEPS", len(blips))
	t.Parallel()
	for name, selectors := range map[string]string{"one link": lab.UseEth0, "a backup link": useBoth, "IPv6 and ACLs": lab.UseEth0} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(h *lab.Host) {
				ipv6 := name == "IPv6 and ACLs"
				ours, bare := newTwin(h, ipv6), newTwin(h.NewHost("twin"), ipv6)
				watched := newAudience(ours.site, ours.address)
				d := ours.start(selectors + ours.leastToken() + ours.Agent.Block() + `failback_delay = "1s"` + "\n" + `proxy { listen = "127.0.0.1:8550" }`)
				if lab.IsSoak() && !ipv6 {
					ours.runJob("127.0.0.1:8550")
					bare.runJob(lab.ConsulHTTP)
				}

				random := rand.New(rand.NewPCG(seed, 0))
				for n := range steps {
					b, away := blips[n%len(blips)], 300*time.Millisecond+time.Duration(random.Int64N(int64(4*time.Second)))
					h.Logf("seed %d, step %d: %s, for %s", seed, n+1, b.name, away.Round(time.Millisecond))
					take := func() {
						var both sync.WaitGroup
						for _, host := range []*twin{ours, bare} {
							host.hold()
							both.Go(func() { b.take(host, away) })
						}
						both.Wait()
						ours.outlast(d, time.Now().Add(-away))
					}
					if n%3 == 2 {
						watched.whileDrained(take)
					} else {
						take()
					}

					ours.waitMoved(d, ours.address)
					watched.requireNoLeak()
					require.False(h, watched.web.Answers().Any(ours.hasCopy), "a blip needs no placeholder")
					require.Subset(h, ours.kept(), bare.kept())
					require.NotEmpty(h, bare.kept(), "a blip that costs the twin all proves nothing")
					for _, closed := range d.Logged("dead connections closed") { // the further addresses do go for good
						require.NotEqual(h, ours.address, closed["address"])
					}
					require.NoFileExists(h, ours.Agent.AddressFile)
					if selectors != useBoth {
						require.Empty(h, d.Logged("service moved"))
					}
				}
			})
		})
	}
}

// A twin is a host with things to lose.
type twin struct {
	site
	address, prefix, static, floating, gateway, far string

	conn       net.Conn
	session    string
	nomad      *nomadlab.Agent
	allocation nomadlab.Allocation
}

func newTwin(h *lab.Host, ipv6 bool) *twin {
	h.Helper()
	// With the usual patience, chance would decide whether gossip gives a node up in a row of blips.
	// A denial that a blip has swallowed is repeated only in the full exchange, every 30 s.
	options := []lab.ConsulOption{lab.WithConfig("gossip_lan { suspicion_mult = 120 }")}
	if ipv6 { // This kind of host runs no Nomad, which would need a token of its own.
		options = append(options, lab.WithACL())
	}
	c := h.NewCluster(options...)
	t := &twin{address: lab.OnEth0, prefix: lab.OnEth0 + "/24", static: "192.168.100.5/24", floating: "10.1.0.200/24", gateway: "10.1.0.1", far: lab.FarAddress}
	if c.IPv6 = ipv6; ipv6 {
		t = &twin{address: lab.OnEth0IPv6, prefix: lab.OnEth0IPv6 + "/64", static: "fd00:77::5/64", floating: "fd00:1::200/64", gateway: "fd00:1::1", far: "fd00:9::3"}
	}
	c.Start()
	c.FarHost.ServeHTTP(":8080")
	t.site = newSite(c, lab.BoundTo(t.address), t.address)
	t.giveBack()
	return t
}

// giveBack does what a DHCP client or a router's advertisement would.
func (t *twin) giveBack() {
	t.Helper()
	t.Eth0.Add(t.prefix, lab.Lease(3600))
	require.NoError(t, t.Netlink.RouteReplace(t.Eth0.DefaultRoute(t.gateway, 100)))
}

func (t *twin) runJob(consul string) {
	t.Helper()
	t.nomad = nomadlab.Start(t.Host, nomadlab.Config{Version: nomadlab.V1_6, Interface: "eth0", Consul: consul, Cluster: t.Cluster})
	t.nomad.Run(nomadlab.Job{Name: "job"})
}

// hold opens a connection, and takes a lock.
func (t *twin) hold() {
	t.Helper()
	t.conn = dial(t.Host, t.address, t.far)
	t.Eventually(func(r require.TestingT) {
		var err error
		t.session, _, err = t.Agent.API.Session().Create(nil, nil)
		require.NoError(r, err)
		isHeld, _, err := t.Agent.API.KV().Acquire(&api.KVPair{Key: t.session, Session: t.session}, nil)
		require.True(r, isHeld, err)
	})
	if t.nomad != nil {
		t.allocation = t.nomad.Allocation("job")
	}
}

func (t *twin) kept() (kept []string) {
	t.Helper()
	if ask(t.conn) == nil {
		kept = append(kept, "connection")
	}
	if lock, _, err := t.Server.API.KV().Get(t.session, nil); err == nil && lock.Session == t.session {
		kept = append(kept, "lock")
	}
	if t.nomad != nil && t.nomad.Allocation("job") == t.allocation {
		kept = append(kept, "allocation")
	}
	return kept
}
