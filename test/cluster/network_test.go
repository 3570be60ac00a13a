package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// A network is a whole site, with readdress on each machine.
type network struct{ *lab.Network }

func runNetwork(t *testing.T, layout lab.Layout, story func(n network)) {
	t.Helper()
	lab.Run(t, func(h *lab.Host) {
		n := network{h.StartNetwork(layout)}
		n.StartDaemons()
		story(n)
	})
}

// threeServers has two clients.
var threeServers = lab.Layout{Servers: 3, Clients: 2, Settings: lab.BoundTo}

// survives expects that the site comes back from a change by itself, with each acknowledged write and never two leaders.
func (n network) survives(change func()) {
	n.Helper()
	writer := n.Clients[0]
	stopWriting, stopCounting := write(writer.Host, writer.Agent.Consul), n.countLeaders()
	began := time.Now()

	change()

	n.WaitSettled()
	n.Logf("settled after %s", time.Since(began).Round(time.Second))
	n.Logf("writes: %+v", stopWriting())
	require.Empty(n, stopCounting(), "two leaders at once")
}

// A reign is a server's time as the leader.
type reign struct{ server, term string }

// countLeaders keeps asking each server whether it leads, until stop is called. That returns the reigns that overlapped.
func (n network) countLeaders() (stop func() (overlaps []string)) {
	ctx, cancel := context.WithCancel(context.Background())
	n.Cleanup(cancel)
	var reigns []reign // in the order seen
	var asking sync.WaitGroup
	asking.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			for _, server := range n.Servers {
				var self struct {
					Stats struct{ Raft struct{ State, Term string } }
				}
				_, _ = server.Agent.API.Raw().Query("/v1/agent/self", &self, new(api.QueryOptions).WithContext(ctx))
				if self.Stats.Raft.State == "Leader" {
					reigns = append(reigns, reign{server.Name, self.Stats.Raft.Term})
				}
			}
		}
	})
	return func() (overlaps []string) {
		cancel()
		asking.Wait()
		require.NotEmpty(n, reigns, "no server ever led")
		reigns = slices.Compact(reigns)
		for i, r := range reigns {
			if slices.Contains(reigns[:i], r) { // It went on after another had begun.
				overlaps = append(overlaps, fmt.Sprint(reigns[i-1], r))
			}
		}
		return overlaps
	}
}

func restartsOf(machines ...*lab.Machine) (restarts int) {
	for _, m := range machines {
		restarts += m.Agent.Restarts()
	}
	return restarts
}

// requireRestraint lets a fault last for longer than readdress waits for anything, and expects that it has restarted
// none of these machines' agents, and that it does not say that all is well.
func (n network) requireRestraint(machines ...*lab.Machine) {
	n.Helper()
	before := restartsOf(machines...)
	time.Sleep(45 * time.Second)
	for _, m := range machines {
		require.NotEmpty(n, m.Daemon.Status().Problems, m.Name)
		require.NotEmpty(n, m.Agent.Address(), "the agent of %s was stopped", m.Name)
	}
	require.Equal(n, before, restartsOf(machines...), "restarts")
}

func TestAServerThatIsMerelyCutOffIsNotRestarted(t *testing.T) {
	runNetwork(t, threeServers, func(n network) {
		cutOff := n.Servers[2]

		n.survives(func() {
			cutOff.Root("nft", `table inet lab { chain input { type filter hook input priority 0;
				iifname eth0 th sport != 53 drop; }; chain output { type filter hook output priority 0;
				oifname eth0 th dport != 53 drop; }; }`)
			cutOff.Renumber() // Its own name moves, and those of its peers don't.
			n.requireRestraint(cutOff)
			cutOff.Root("nft", "delete table inet lab")
		})

		require.Zero(n, restartsOf(n.Servers[:2]...), "restarts of its peers")
	})
}

// wildcards has agents that start even on files which name an address that the machine lacks.
var wildcards = lab.Layout{Servers: 1, Clients: 2, Settings: lab.Wildcard}

func TestTwoMachinesThatSwapLeasesOverAPowerCutBothMove(t *testing.T) {
	runNetwork(t, wildcards, func(n network) {
		one, other := n.Clients[0], n.Clients[1]
		one.PowerOff()
		other.PowerOff()
		first, second := one.Address, other.Address
		one.SetAddress(second)
		other.SetAddress(first)
		n.Servers[0].Root("ip", "neigh", "flush", "all") // as over a power cut of some minutes

		one.Boot()
		other.Boot()

		n.WaitSettled()
		for _, m := range n.Clients {
			require.Equal(n, m.Address, m.Agent.Service("web").Address)
		}
	})
}
