package canremove

import (
	"encoding/json"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/services"
)

var old, next = netip.MustParseAddr("10.1.0.10"), netip.MustParseAddr("10.2.0.10")

const eth0, eth1 = 2, 3

// afterSwap is a host that has moved from eth0 to eth1, and is asked about its address on eth0.
func afterSwap() *inspection {
	in := &inspection{explained: map[uint16]bool{}}
	in.Address, in.Running, in.Config = old, true, &config.Config{}
	in.Config.Agent.Enabled = true
	in.Status.Bindings = []control.Binding{{Name: "default", Addresses: []netip.Addr{next}}}
	in.Status.FormerAddresses = []netip.Addr{old}
	in.own = netwatch.Address{Prefix: netip.PrefixFrom(old, 24)}
	in.link = netwatch.Link{Index: eth0, Name: "eth0", Addresses: []netwatch.Address{in.own}}
	in.self = consul.Info{Node: "web-1", Address: next, Addresses: map[consul.Key][]netip.Addr{}}
	return in
}

func verdict(in *inspection) string {
	switch {
	case len(in.report.Blockers) > 0:
		return "blocks"
	case len(in.report.Warnings) > 0:
		return "warns"
	}
	return "passes"
}

func TestParseAddress(t *testing.T) {
	for _, word := range []string{"10.1.0.10", "10.1.0.10/24", " 10.1.0.10\r\n", "::ffff:10.1.0.10", "10.1.0.10/32"} {
		addr, err := ParseAddress(word)
		require.NoError(t, err)
		assert.Equal(t, old, addr)
	}
	for word, cause := range map[string]string{"10.1.0.0/24": "is a network", "0.0.0.0": "not an IP address", "eth0": "not an IP address"} {
		_, err := ParseAddress(word)
		assert.ErrorContains(t, err, cause)
	}
}

func TestTheWayToTheServersWithoutTheAddress(t *testing.T) {
	network := func(cidr string) *net.IPNet {
		_, n, _ := net.ParseCIDR(cidr)
		return n
	}
	rule := func(priority, table int, change func(*netlink.Rule)) netlink.Rule {
		r := netlink.NewRule()
		r.Priority, r.Table = priority, table
		change(r)
		return *r
	}
	via := func(link, table int, change func(*netlink.Route)) netlink.Route {
		r := netlink.Route{LinkIndex: link, Table: table, Type: unix.RTN_UNICAST, Priority: 100 * link, Gw: net.IPv4(10, byte(link-1), 0, 1)}
		change(&r)
		return r
	}
	const main, other = unix.RT_TABLE_MAIN, 100
	asIs := func(*netlink.Route) {}
	overOld, overNew, aside := via(eth0, main, asIs), via(eth1, main, asIs), via(eth1, other, asIs)
	fromNew := func(r *netlink.Rule) { r.Src = network("10.2.0.10/32") }
	type routes = []netlink.Route

	for name, c := range map[string]struct {
		routes   routes
		toOther  func(*netlink.Rule)
		isBound  bool
		alsoHere string
		want     string
	}{
		"a second default route":       {routes: routes{overOld, overNew}, want: "passes"},
		"no other route":               {routes: routes{overOld}, want: "blocks"},
		"one without carrier":          {routes: routes{overOld, via(eth1, main, func(r *netlink.Route) { r.Flags = unix.RTNH_F_LINKDOWN })}, want: "blocks"},
		"one with the old source":      {routes: routes{via(eth1, main, func(r *netlink.Route) { r.Src = old.AsSlice() })}, want: "blocks"},
		"a route with no gateway":      {routes: routes{via(eth0, main, func(r *netlink.Route) { r.Gw = nil })}, want: "blocks"},
		"the gateway's subnet is kept": {routes: routes{overOld}, alsoHere: "10.1.0.11/24", want: "passes"},
		"another subnet is kept":       {routes: routes{overOld}, alsoHere: "10.3.0.11/24", want: "blocks"},
		"a blackhole comes first": {want: "blocks", routes: routes{
			via(eth0, main, func(r *netlink.Route) { r.Dst = network("10.9.0.0/24") }), overNew,
			{Table: main, Type: unix.RTN_BLACKHOLE, Dst: network("10.0.0.0/8")},
		}},
		"one of two hops": {want: "passes", routes: routes{{Table: main, Type: unix.RTN_UNICAST, MultiPath: []*netlink.NexthopInfo{
			{LinkIndex: eth0, Gw: overOld.Gw}, {LinkIndex: eth1, Gw: overNew.Gw},
		}}}},

		"a table with no rule":             {routes: routes{overOld, aside}, want: "blocks"},
		"a rule for all":                   {routes: routes{overOld, aside}, toOther: func(*netlink.Rule) {}, want: "passes"},
		"a rule for a source, unbound":     {routes: routes{overOld, aside}, toOther: fromNew, want: "blocks"},
		"a rule for a source, bound":       {routes: routes{overOld, aside}, toOther: fromNew, isBound: true, want: "warns"},
		"a rule for a mark":                {routes: routes{overOld, aside}, toOther: func(r *netlink.Rule) { r.Mark = 1 }, want: "blocks"},
		"a rule for all but a mark":        {routes: routes{overOld, aside}, toOther: func(r *netlink.Rule) { r.Mark, r.Invert = 1, true }, want: "passes"},
		"a rule that ignores the default":  {routes: routes{overOld, aside}, toOther: func(r *netlink.Rule) { r.SuppressPrefixlen = 0 }, want: "blocks"},
		"a mark is the only way, even now": {routes: routes{aside}, toOther: func(r *netlink.Rule) { r.Mark = 1 }, want: "warns"},
	} {
		in, now := afterSwap(), routing{routes: c.routes}
		if c.toOther != nil {
			now.rules = append(now.rules, rule(10, other, c.toOther))
		}
		now.rules = append(now.rules, rule(32766, main, func(*netlink.Rule) {}))
		if c.isBound {
			in.self.Addresses[consul.SerfLAN] = []netip.Addr{next}
		}
		if c.alsoHere != "" {
			in.link.Addresses = append(in.link.Addresses, netwatch.Address{Prefix: netip.MustParsePrefix(c.alsoHere)})
		}

		in.judgeRoutes(now, []netip.AddrPort{netip.MustParseAddrPort("10.9.0.2:8300")})

		assert.Equal(t, c.want, verdict(in), name)
	}
}

func TestDNSIsWaitedForFromTheMoveThatItsTTLIsAbout(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		node     time.Duration
		services consul.ServiceTTLs
		want     string
	}{
		"no TTL":                           {},
		"that of a service that moved":     {services: consul.ServiceTTLs{"web": time.Minute}, want: "wait 31s"},
		"one that has run out":             {services: consul.ServiceTTLs{"web": 29 * time.Second}},
		"that of another name":             {services: consul.ServiceTTLs{"db": time.Hour}},
		"that of one on the node's":        {services: consul.ServiceTTLs{"heir": 20 * time.Second}, want: "wait 11s"},
		"the node's":                       {node: 15 * time.Second, want: "wait 6s"},
		"the one that ends later, of both": {node: 50 * time.Second, services: consul.ServiceTTLs{"web": time.Minute}, want: "wait 41s"},
	} {
		in := afterSwap()
		in.self.NodeTTL, in.self.ServiceTTLs = c.node, c.services
		require.NoError(t, json.Unmarshal([]byte(`{"web": {"ID": "web", "Service": "web", "Address": "10.2.0.10"}, "heir": {"ID": "heir", "Service": "heir"}}`), &in.listing))
		in.Status.RecentMoves = []services.Move{{Time: now.Add(-30 * time.Second), From: old.String()}, {Time: now, From: "10.7.0.1"}}

		in.dns(now, func() time.Time { return now.Add(-10 * time.Second) })

		var cure string
		for _, blocker := range in.report.Blockers {
			cure = blocker.Cure
		}
		assert.Equal(t, c.want, cure, name)
	}
}

func TestTheCureForAnAgentFitsTheHost(t *testing.T) {
	for cure, change := range map[string]func(*inspection){
		"^run `readdress move-agent`$":                          func(*inspection) {},
		`^put the new address in .* \(bind_addr\), and restart`: func(in *inspection) { in.Config.Agent.Enabled = false },
		"^set agent.allow_server = true":                        func(in *inspection) { in.self.HasPeers = true },
	} {
		in := afterSwap()
		in.self.Addresses = map[consul.Key][]netip.Addr{consul.BindAddr: {old}, consul.SerfLAN: {old}}
		change(in)

		in.agent()

		require.Len(t, in.report.Blockers, 1)
		assert.Regexp(t, cure, in.report.Blockers[0].Cure)
	}
}

func TestTheCatalogBlocksUntilItHasHeard(t *testing.T) {
	blockers := afterSwap().inCatalog(consul.Node{Address: old, Services: map[string]string{"a": "::ffff:10.1.0.10", "b": "10.1.0.100", "c": ""}})

	require.Len(t, blockers, 2)
	assert.Equal(t, []string{"web-1", "a"}, []string{blockers[0].ID, blockers[1].ID})
}
