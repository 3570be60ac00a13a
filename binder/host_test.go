package binder

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var ip = netip.MustParseAddr

// A timeline binds one spec at given seconds.
type timeline struct {
	Host
	spec Spec
}

func (l *timeline) at(second float64, network string) *timeline {
	l.Host = l.History.Bind(host(network), []Spec{l.spec}, epoch.Add(time.Duration(second*float64(time.Second))))
	return l
}

// restart keeps only what is stored.
func (l *timeline) restart(t *testing.T) *timeline {
	stored, err := json.Marshal(l.History)
	require.NoError(t, err)
	l.History = nil
	require.NoError(t, json.Unmarshal(stored, &l.History))
	return l
}

// lostAt returns the second at which addr is given up, or -1 for never.
func (l *timeline) lostAt(addr string) float64 {
	if at := l.Departure(ip(addr)).LostAt(); !at.IsZero() {
		return at.Sub(epoch).Seconds()
	}
	return -1
}

func TestWhenAnAddressIsGivenUp(t *testing.T) {
	const both, flushed = "eth0 10.0.0.1/24; eth1 10.1.0.1/24", "eth0; eth1 10.1.0.1/24"
	start := func(selectors string) *timeline { return (&timeline{spec: spec(t, selectors)}).at(0, both) }
	swapped := func(selectors string) *timeline {
		l := start("eth0")
		l.spec = spec(t, selectors)
		return l.at(1, both)
	}
	for name, c := range map[string]struct {
		*timeline
		want float64
	}{
		"a renumbering":                    {start("eth0").at(20, flushed).at(21, "eth0 10.0.0.2/24"), 20},
		"two in a row":                     {start("eth0").at(20, "eth0 10.0.0.2/24").at(21, "eth0 10.0.0.3/24"), 20},
		"a renumbering, then a crash":      {start("eth0").at(20, "eth0 10.0.0.2/24").restart(t).at(90, "eth0 10.0.0.2/24"), 20},
		"a new link, found at a start":     {start("eth*").restart(t).at(90, "eth7 10.7.0.1/24"), 90},
		"no address yet":                   {start("eth0").at(20, flushed), -1},
		"a failover":                       {start("eth0 eth1").at(20, flushed).at(21, flushed), 25},
		"a second blip after a failover":   {start("eth0 eth1").at(20, flushed).at(21, flushed).at(21.5, both).at(22, flushed), 27},
		"a swap while both work":           {swapped("eth1"), -1},
		"a swap, and then the loss":        {swapped("eth1").at(20, flushed), 25},
		"a swap to a static: address":      {swapped("static:10.1.0.1").at(20, flushed), -1},
		"a stand-in that was there before": {start("eth0 eth1").restart(t).at(90, flushed).at(91, flushed), 95},
	} {
		assert.Equal(t, c.want, c.lostAt("10.0.0.1"), name)
	}
}

func TestASecondIPv6AddressWaitsLikeTheFirst(t *testing.T) {
	const first, second = "eth0 2001:db8:a::5/64 ", "2001:db8:b::5"
	l := (&timeline{spec: spec(t, "eth0")}).at(0, first+second+"/64").at(20, first)
	assert.Zero(t, l.Bindings[0].Successor(ip(second), ip(second)))
	assert.Equal(t, epoch.Add(25*time.Second), l.Bindings[0].RecheckAt)
	assert.Equal(t, ip("2001:db8:a::5"), l.at(25, first).Departure(ip(second)).To)

	l = (&timeline{spec: spec(t, "eth0")}).at(0, first+"2001:db8:b::7/64").at(20, first+"2001:db8:c::7/64")
	assert.Equal(t, ip("2001:db8:c::7"), l.Departure(ip("2001:db8:b::7")).To)
	assert.EqualValues(t, 20, l.lostAt("2001:db8:b::7"))

	l = (&timeline{spec: spec(t, "eth0")}).at(0, first+"2001:db8:a::7/64").at(20, first).at(21, first+"2001:db8:a::77/64")
	assert.Equal(t, ip("2001:db8:a::77"), l.Departure(ip("2001:db8:a::7")).To, "a newcomer comes before an address that was there")
	assert.EqualValues(t, 20, l.lostAt("2001:db8:a::7"))
}

func TestAStandInIsKnownAsOneAfterARestart(t *testing.T) {
	const both, flushed = "eth0 10.0.0.1/24; eth1 10.1.0.1/24", "eth0; eth1 10.1.0.1/24"
	l := (&timeline{spec: spec(t, "eth0 eth1")}).at(0, both).at(20, flushed).at(21, flushed).restart(t).at(30, both).at(40, both)
	assert.Equal(t, Departure{Binding: Default, From: ip("10.1.0.1"), To: ip("10.0.0.1"), StoodIn: true}, l.Departure(ip("10.1.0.1")))
}

func TestAFormerAddressIsForgottenOnlyAfterItsLastUse(t *testing.T) {
	old := ip("10.0.0.1")
	h := (&timeline{spec: spec(t, "eth0")}).at(0, "eth0 10.0.0.1/24").at(1, "eth0 10.0.0.2/24").Host
	forget := func(minute int, named map[netip.Addr]bool) bool {
		h, _ = h.Forget(named, time.Hour, epoch.Add(time.Duration(minute)*time.Minute))
		return !h.History.Knows(old)
	}
	assert.False(t, forget(100, nil), "nothing is known of its use")
	assert.False(t, forget(200, map[netip.Addr]bool{}))
	assert.False(t, forget(259, map[netip.Addr]bool{old: true}))
	assert.False(t, forget(300, map[netip.Addr]bool{}))
	assert.False(t, forget(359, nil))
	assert.True(t, forget(360, nil))
	assert.True(t, h.History.Knows(ip("10.0.0.2")))
}

func TestAStormOfAddressesKeepsTheOneThatServicesAreOn(t *testing.T) {
	l := (&timeline{spec: spec(t, "eth0")}).at(0, "eth0 10.0.0.1/24")
	for i := range maxEntries + 50 {
		l.at(1+float64(i)/1000, fmt.Sprintf("eth0 10.1.%d.%d/16", i/250, i%250+1))
		require.NotZero(t, l.Bindings[0].IPv4, i)
	}
	assert.Len(t, l.History[Default].Addresses, maxEntries)
	assert.True(t, l.IsFormer(ip("10.0.0.1")))
}
