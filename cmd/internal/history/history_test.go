package history

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
)

var (
	first  = netip.MustParseAddr("10.1.0.10")
	next   = netip.MustParseAddr("10.1.0.77")
	backup = netip.MustParseAddr("10.2.0.10")
	start  = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
)

// host has onEth0 on eth0 unless that is zero, and backup on eth1. Its binding is on the given link.
func host(onEth0 netip.Addr, carrier bool, link string) Host {
	addresses := func(addr netip.Addr) []netwatch.Address {
		if !addr.IsValid() {
			return nil
		}
		return []netwatch.Address{{Prefix: netip.PrefixFrom(addr, 24), Global: true}}
	}
	b := binder.Binding{Name: binder.Default, Interface: link, Selector: link, IPv4: onEth0}
	if link == "eth1" {
		b.IPv4 = backup
	}
	return Host{Bindings: []binder.Binding{b}, Network: netwatch.Snapshot{Links: []netwatch.Link{
		{Index: 2, Name: "eth0", Up: true, Carrier: carrier, Addresses: addresses(onEth0)},
		{Index: 3, Name: "eth1", Up: true, Carrier: true, Addresses: addresses(backup)},
	}}}
}

func TestWhenAnAddressIsGivenUp(t *testing.T) {
	var none netip.Addr
	second := func(n int) time.Time { return start.Add(time.Duration(n) * time.Second) }
	static := host(none, true, "eth1")
	static.Bindings[0].Selector = "static:" + backup.String()

	// Each case starts on eth0 at second 0, and takes one step a second.
	for name, c := range map[string]struct {
		steps []Host
		want  Departure
	}{
		"another lease: at once":         {[]Host{host(next, true, "eth0")}, Departure{To: next, OutSince: second(1), LostAt: second(1)}},
		"no lease: never":                {[]Host{host(none, true, "eth0")}, Departure{OutSince: second(1)}},
		"a swap: never":                  {[]Host{host(first, true, "eth1")}, Departure{To: backup}},
		"a static address: never":        {[]Host{static}, Departure{OutSince: second(1)}},
		"a swap, then removal: at once":  {[]Host{host(first, true, "eth1"), host(none, true, "eth1")}, Departure{To: backup, OutSince: second(2), LostAt: second(2)}},
		"no carrier: after the grace":    {[]Host{host(first, false, "eth1"), host(first, false, "eth1")}, Departure{To: backup, OutSince: second(1), LostAt: second(6)}},
		"a failover with no lease: same": {[]Host{host(none, true, "eth1")}, Departure{To: backup, OutSince: second(1), LostAt: second(6)}},
		"a blip: never":                  {[]Host{host(first, false, "eth1"), host(first, true, "eth1")}, Departure{To: backup}},
	} {
		t.Run(name, func(t *testing.T) {
			h := History{}.Next(host(first, true, "eth0"), start)
			for i, step := range c.steps {
				h = h.Next(step, second(i+1))
			}
			c.want.Binding, c.want.From = binder.Default, first
			require.Equal(t, []Departure{c.want}, h.Departures(c.steps[len(c.steps)-1]))
		})
	}
}

func TestOnlyTheLatestLostAddressesAndTheAgentsAreKept(t *testing.T) {
	var h History
	addr := first
	for i := range 100 {
		now := host(addr, true, "eth0")
		now.Keep = first
		h, addr = h.Next(now, start.Add(time.Duration(i)*time.Second)), addr.Next()
	}

	require.Len(t, h, maxGone+2)
	require.Contains(t, h, first)
	require.Contains(t, h, addr.Prev().Prev())
}
