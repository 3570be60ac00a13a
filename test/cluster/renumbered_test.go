package cluster

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// TestCampaignOfSites renumbers every machine within 10 s, SOAK_SITE_STEPS times, in orders from SOAK_SEED.
func TestCampaignOfSites(t *testing.T) {
	seed, steps := lab.Campaign(t, "SOAK_SITE_STEPS", 1)
	runNetwork(t, lab.Layout{Servers: 3, Clients: 6, Settings: lab.BoundTo}, func(n network) {
		random := rand.New(rand.NewPCG(seed, 0))
		for step := range steps {
			n.survives(func() {
				n.Scatter(random, 10*time.Second, func(m *lab.Machine) {
					n.Logf("seed %d, step %d: %s", seed, step+1, m.Name)
					m.Renumber()
				})
			})
		}
	})
}

func TestAllServersMoveAtOnceAndTheirClientsFindThem(t *testing.T) {
	layout := threeServers
	layout.OneName = true
	runNetwork(t, layout, func(n network) {
		moves := n.Clients[1] // the other stays where it is
		var withoutLeader time.Duration

		n.survives(func() {
			for _, m := range append(slices.Clone(n.Servers), moves) {
				m.Renumber()
			}
			began := time.Now()
			moves.EventuallyWithin(3*lab.Patience, func(t require.TestingT) {
				asked := time.Since(began)
				_, err := moves.Agent.API.KV().Put(&api.KVPair{Key: "leader"}, nil)
				if err != nil {
					withoutLeader = asked
				}
				require.NoError(t, err)
			})
		})

		outage := moves.Daemon.WaitChange(moves.Address).OutageSeconds
		require.NotNil(n, outage)
		require.GreaterOrEqual(n, *outage, withoutLeader.Seconds(), "history's outage, against the time for which its agent had no leader")
	})
}

func TestAllServersMoveTwoSecondsApart(t *testing.T) {
	runNetwork(t, threeServers, func(n network) {
		n.survives(func() {
			for _, server := range n.Servers {
				server.Renumber()
				time.Sleep(2 * time.Second)
			}
		})
	})
}

func TestTwoServersOfThreeMove(t *testing.T) {
	runNetwork(t, threeServers, func(n network) {
		n.survives(func() {
			n.Servers[0].Renumber()
			n.Servers[1].Renumber()
		})

		require.Zero(n, restartsOf(n.Servers[2]), "restarts of the server that stayed")
	})
}

func TestServersWaitForNamesThatAreDownOrLag(t *testing.T) {
	runNetwork(t, threeServers, func(n network) {
		n.Names.Lag()
		n.Names.Pause()
		n.survives(n.Clients[1].Renumber) // which needs no name

		n.survives(func() {
			for _, server := range n.Servers {
				server.Renumber()
			}
			time.AfterFunc(20*time.Second, n.Names.Resume)
			n.requireRestraint(n.Machines()...)
			n.Names.CatchUp()
		})
	})
}

func TestACopyOfAMachineTakesNothingFromItsOriginal(t *testing.T) {
	runNetwork(t, wildcards, func(n network) {
		original, server := n.Clients[0], n.Servers[0].Agent
		session, _, err := original.Agent.API.Session().Create(nil, nil)
		require.NoError(n, err)
		w := server.Watch("web")
		clone := original.Copy(fresh)

		clone.Boot()

		n.requireRestraint(clone)
		require.Zero(n, restartsOf(clone))
		w.RequireNever("on the copy's address", func(a lab.Answer) bool {
			return slices.ContainsFunc(a.Instances, func(i lab.Instance) bool { return i.Address == fresh })
		})
		n.WaitSettled()
		held, _, err := server.API.Session().Info(session, nil)
		require.NoError(n, err)
		require.NotNil(n, held, "the original's session")

		// Without its original, a copy is a machine that has booted on a new address.
		original.PowerOff()
		original.Eth0.SetCarrier(false)

		w.WaitHealthy(n.Servers[0].Address, n.Clients[1].Address, fresh)
		clone.Daemon.WaitHealthy()
	})
}
