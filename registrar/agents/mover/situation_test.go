package mover

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/agents/addressfile"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/nomad"
)

var (
	epoch              = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	first, next, other = netip.MustParseAddr("10.1.0.10"), netip.MustParseAddr("10.1.0.77"), netip.MustParseAddr("10.2.0.10")
)

// after returns the situation of an agent on first, a minute after eth0 had that. By then eth0 has other addresses, and eth1 still has its own.
func after(t *testing.T, selectors []string, eth0 ...netip.Addr) situation {
	t.Helper()
	bind := func(history binder.History, now time.Time, selectors []string, eth0 ...netip.Addr) binder.Host {
		parsed, err := config.ParseSelectors(selectors)
		require.NoError(t, err)
		var network netwatch.Snapshot
		for i, addrs := range [][]netip.Addr{eth0, {other}} {
			link := netwatch.Link{Index: i + 2, Name: []string{"eth0", "eth1"}[i], Up: true, Carrier: true}
			for _, addr := range addrs {
				link.Addresses = append(link.Addresses, netwatch.Address{Prefix: netip.PrefixFrom(addr, 24), Global: true})
			}
			network.Links = append(network.Links, link)
		}
		return history.Bind(network, []binder.Spec{{Name: binder.Default, Selectors: parsed}}, now)
	}
	before := selectors
	if len(selectors) == 1 {
		before = []string{"eth0"}
	}
	now := epoch.Add(time.Minute)
	host := bind(bind(nil, epoch, before, first).History, now, selectors, eth0...)
	return situation{
		Input: Input{Config: &config.Config{}, Host: host}, settings: settings{isEnabled: true}, now: now, departures: host.Departures(),
		agent: place{address: first, addresses: map[string][]netip.Addr{"bind_addr": {first}}},
	}
}

func TestWhenAMoveIsDue(t *testing.T) {
	renumbered, failedOver, swapped := after(t, []string{"eth0"}, next), after(t, []string{"eth0", "eth1"}), after(t, []string{"eth1"}, first)

	require.True(t, renumbered.isDue())
	require.Equal(t, next, renumbered.wanted().To)
	require.Equal(t, failedOver.now.Add(binder.Grace), failedOver.wanted().Due)
	require.False(t, after(t, []string{"eth0"}).wanted().Exists(), "with no address to go to")
	require.False(t, swapped.wanted().Exists())
	swapped.isRequested = true
	require.Equal(t, other, swapped.wanted().To)
	renumbered.isEnabled = false
	require.False(t, renumbered.wanted().Exists())
}

func TestTheNextStartStaysWhereTheAgentIsUntilThatIsLost(t *testing.T) {
	for want, s := range map[netip.Addr]situation{first: after(t, []string{"eth1"}, first), next: after(t, []string{"eth0"}, next)} {
		p, isComplete := s.placement(restart.Move{})
		require.True(t, isComplete)
		require.Equal(t, []netip.Addr{want}, p.Wanted["bind_addr"])
	}
	_, isComplete := after(t, []string{"eth0"}).placement(restart.Move{})
	require.False(t, isComplete)
}

func TestOnlyAServerWithPeersDoesNotRejoinAtOnce(t *testing.T) {
	s := after(t, []string{"eth0"}, next)
	for _, s.agent.hasPeers = range []bool{false, true} {
		p, _ := s.placement(s.wanted())
		require.Equal(t, !s.agent.hasPeers, p.Rejoin)
	}
}

func TestWhereNomadGivesAllocationsTheirAddress(t *testing.T) {
	given := func(s situation, instance uint32) []netip.Addr {
		known := nomad.Known{Agent: nomad.Agent{NodeID: "n"}, Instance: instance, Networks: map[string]netip.Addr{nomad.DefaultNetwork: first}, NetworksOf: 1}
		return (&nomadAgent{watcher: nomad.NewWatcher(known, nil)}).lastSeen(s.Host).addresses[addressfile.NetworkInterface]
	}
	renumbered := after(t, []string{"eth0"}, next)

	require.Equal(t, []netip.Addr{first}, given(renumbered, 1))
	require.Equal(t, []netip.Addr{next}, given(renumbered, 2), "a start that no server has heard from")
	require.Equal(t, []netip.Addr{first}, given(after(t, []string{"eth1"}, first), 1))
	require.Equal(t, []netip.Addr{next}, given(after(t, []string{"10.1.0.77/32"}, first, next), 1), "no restart would help yet")
}

func TestAServerLeavesOnlyAHealthyClusterOfThree(t *testing.T) {
	three := make([]consul.Member, 3)
	require.Zero(t, judgeRaft(consul.Raft{Voters: three, IsHealthy: true}, ""))
	require.Contains(t, judgeRaft(consul.Raft{Voters: three}, "").Message, "healthy")
	require.Contains(t, judgeRaft(consul.Raft{Voters: three[:2], IsHealthy: true}, "").Message, "2 voters")
	require.Contains(t, judgeRaft(consul.Raft{Voters: three, IsHealthy: true}, "403").Message, "can't be read")
}
