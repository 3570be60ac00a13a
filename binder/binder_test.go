package binder

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/netwatch"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// host reads links such as "eth0 10.0.0.1/24 10.0.0.2/24 secondary; eth1 down".
// A word applies to the address before it, or else to the link.
func host(text string) (snap netwatch.Snapshot) {
	var bridge int
	for i, description := range strings.Split(text, ";") {
		words := strings.Fields(description)
		link := netwatch.Link{Index: i + 1, Name: words[0], Up: true, Carrier: true}
		a := new(netwatch.Address)
		for _, word := range words[1:] {
			flags := map[string]*bool{
				"secondary": &a.Secondary, "leased": &a.Leased, "temporary": &a.Temporary, "deprecated": &a.Deprecated,
				"tentative": &a.Tentative, "duplicate": &a.Duplicate, "peer": &a.PointToPoint,
			}
			switch {
			case flags[word] != nil:
				*flags[word] = true
			case word == "down":
				link.Up, link.Carrier = false, false
			case word == "unplugged":
				link.Carrier = false
			case word == "routed":
				snap.DefaultRoutes = append(snap.DefaultRoutes, link.Index)
			case word == "bridge" || word == "veth" || word == "tun":
				link.Kind = word
			case word == "port": // of the last bridge
				link.Master = bridge
			case strings.HasPrefix(word, "alt="):
				link.AltNames = append(link.AltNames, word[len("alt="):])
			case strings.HasPrefix(word, "label="):
				a.Label = word[len("label="):]
			default:
				prefix := netip.MustParsePrefix(word)
				link.Addresses = append(link.Addresses, netwatch.Address{Prefix: prefix, Global: prefix.Addr().IsGlobalUnicast()})
				a = &link.Addresses[len(link.Addresses)-1]
			}
		}
		if link.Kind == "bridge" {
			bridge = link.Index
		}
		snap.Links = append(snap.Links, link)
	}
	return snap
}

// spec fails over after 1 s, and back after 10.
func spec(t testing.TB, selectors string) Spec {
	t.Helper()
	s := Spec{Name: Default, FailoverDelay: time.Second, FailbackDelay: 10 * time.Second}
	for text := range strings.FieldsSeq(selectors) {
		selector, err := ParseSelector(text)
		require.NoError(t, err)
		s.Selectors = append(s.Selectors, selector)
	}
	return s
}

func place(b Binding) string {
	words := []string{b.Interface}
	for _, addr := range b.Addresses() {
		words = append(words, addr.String())
	}
	return strings.TrimSpace(strings.Join(words, " "))
}

func TestFirstChoice(t *testing.T) {
	const usual = "lo 127.0.0.1/8; eth0 routed unplugged 10.0.0.1/24; eth1 alt=enp1s0 routed 192.0.2.1/24 10.1.0.1/24 label=eth1:1 fd00::1/64 fe80::1/64; br-lan 10.2.0.1/24"
	const guests = "lo 127.0.0.1/8; cni0 bridge 10.88.0.1/16; veth0 veth port; tap0 tun port"
	for _, c := range []struct{ host, selectors, want string }{
		{usual, "eth1", "eth1 192.0.2.1 fd00::1"},
		{usual, "enp1s0", "eth1 192.0.2.1 fd00::1"},
		{usual, "eth1:1", "eth1 10.1.0.1"},
		{usual, "eth1:inet", "eth1 192.0.2.1"},
		{usual, "eth1:inet6", "eth1 fd00::1"},
		{usual, "eth1[1]", "eth1 10.1.0.1"},
		{usual, "inet6", "eth1 fd00::1"},
		{usual, "b?-*", "br-lan 10.2.0.1"},
		{usual, "10.1.2.3/16", "eth1 10.1.0.1"},
		{usual, "default-route", "eth1 192.0.2.1 fd00::1"},
		{usual, "static:203.0.113.1", "203.0.113.1"},
		{usual, "static:10.0.0.1", ""},
		{usual, "eth0", ""},
		{usual, "eth", ""},
		{usual, "lo", ""},
		{usual, "eth9 eth0 br-lan eth1", "br-lan 10.2.0.1"},
		{"eth0 10.0.0.1/24; inet 10.1.0.1/24", "inet", "inet 10.1.0.1"},
		{"eth0 10.0.0.1/24; eth[0] 10.1.0.1/24", "eth[0]*", "eth[0] 10.1.0.1"},

		{"eth0 169.254.0.1/16 fd00::1/64 tentative fd00::2/64 duplicate", "eth0", ""},
		{"eth0 fd00::1/64 temporary fd00::2/64 deprecated fd00::3/64", "eth0", "eth0 fd00::3"},
		{"eth0 fd00::2/64 deprecated", "eth0", "eth0 fd00::2"},
		{"eth0 10.0.0.2/24 secondary 10.1.0.1/24 label=eth0:1 10.0.0.1/24", "eth0", "eth0 10.0.0.1"},
		{"eth0 10.0.0.9/32 10.0.0.1/24", "eth0", "eth0 10.0.0.1"},
		{"eth0 10.0.0.9/32 10.0.0.1/24", "10.0.0.0/8", "eth0 10.0.0.1"},
		{"eth0 10.0.0.9/32 10.0.0.1/24", "static:10.0.0.9", "eth0 10.0.0.9"},
		{"eth0 10.0.0.9/32", "eth0", "eth0 10.0.0.9"},
		{"tun0 10.8.0.2/32 peer 10.9.0.1/24", "tun0", "tun0 10.8.0.2"},

		{guests + "; eth0 10.128.0.5/24", "10.0.0.0/8", "eth0 10.128.0.5"},
		{guests, "10.0.0.0/8 inet *", ""},
		{guests, "cni0", "cni0 10.88.0.1"},
		{guests, "cni*", "cni0 10.88.0.1"},
		{guests, "10.88.0.0/16", "cni0 10.88.0.1"},
		{guests, "static:10.88.0.1", "cni0 10.88.0.1"},
		{guests + "; eth0 port", "10.0.0.0/8", "cni0 10.88.0.1"},
		{"br0 bridge routed 10.0.0.1/24; eth0 veth port", "10.0.0.0/8", "br0 10.0.0.1"},
		{"br-1a2b bridge 172.18.0.1/16; br0 bridge; eth0 port", "br*", ""},
	} {
		b, _ := Bind(host(c.host), spec(t, c.selectors), Past{}, epoch)
		assert.Equal(t, c.want, place(b), "%s on %s", c.selectors, c.host)
		assert.False(t, c.want == "" && b.Reason == "", "no reason for %s on %s", c.selectors, c.host)
	}
}

func TestChoicesOverTime(t *testing.T) {
	type step struct {
		second     int
		host, want string
		recheck    int // the second of RecheckAt, or 0
	}
	const both, onlyEth1 = "eth0 10.0.0.1/24; eth1 10.1.0.1/24", "eth0 unplugged 10.0.0.1/24; eth1 10.1.0.1/24"
	for name, c := range map[string]struct {
		selectors string
		steps     []step
	}{
		"an address stays while it is usable": {"eth0", []step{
			{0, "eth0 10.0.0.1/24", "eth0 10.0.0.1", 0},
			{0, "eth0 10.1.0.1/24 10.0.0.1/24", "eth0 10.0.0.1", 0},
			{0, "eth0 10.1.0.1/24 10.0.0.1/24 deprecated", "eth0 10.1.0.1", 0},
		}},
		"a single name never falls back": {"eth0", []step{{0, both, "eth0 10.0.0.1", 0}, {99, onlyEth1, "", 0}}},
		"a floating address is not taken between two leases": {"eth0", []step{
			{0, "eth0 10.0.0.1/24 leased 10.0.0.9/24 secondary", "eth0 10.0.0.1", 0},
			{1, "eth0 10.0.0.9/24", "", 0},
			{2, "eth0 10.0.0.9/24 10.0.0.2/24 leased secondary", "eth0 10.0.0.2", 0},
		}},
		"a renumbering within the delay is no failover": {"eth0 eth1", []step{
			{0, both, "eth0 10.0.0.1", 0},
			{5, "eth0; eth1 10.1.0.1/24", "", 6},
			{5, "eth0 10.0.0.2/24; eth1 10.1.0.1/24", "eth0 10.0.0.2", 0},
		}},
		"a flap starts the failback delay again": {"eth0 eth1", []step{
			{0, both, "eth0 10.0.0.1", 0},
			{5, onlyEth1, "", 6},
			{6, onlyEth1, "eth1 10.1.0.1", 0},
			{7, both, "eth1 10.1.0.1", 17},
			{16, onlyEth1, "eth1 10.1.0.1", 0},
			{17, both, "eth1 10.1.0.1", 27},
			{27, both, "eth0 10.0.0.1", 0},
		}},
		"a lingering IPv6 address does not hold up a failover": {"eth0 eth1", []step{
			{0, "eth0 10.0.0.1/24 fd00::1/64; eth1 10.1.0.1/24", "eth0 10.0.0.1 fd00::1", 0},
			{1, "eth0 fd00::1/64; eth1 10.1.0.1/24", "", 2},
			{2, "eth0 fd00::1/64; eth1 10.1.0.1/24", "eth1 10.1.0.1", 0},
		}},
		"a floating address that returns first is not taken": {"eth0", []step{
			{0, "eth0 10.0.0.1/24 10.0.0.9/32", "eth0 10.0.0.1", 0},
			{1, "eth0", "", 0},
			{2, "eth0 10.0.0.9/32", "", 0},
			{3, "eth0 10.0.0.9/32 10.0.0.1/24", "eth0 10.0.0.1", 0},
		}},
		"a floating address may become the link's own": {"eth0", []step{
			{0, "eth0 10.0.0.1/24 10.0.0.9/32", "eth0 10.0.0.1", 0},
			{1, "eth0", "", 0},
			{2, "eth0 10.0.0.9/24", "", 6},
			{6, "eth0 10.0.0.9/24", "eth0 10.0.0.9", 0},
		}},
		"leaving a link under one selector is a failover, with a failback": {"10.0.0.0/8", []step{
			{0, both, "eth0 10.0.0.1", 0},
			{5, onlyEth1, "", 6},
			{6, onlyEth1, "eth1 10.1.0.1", 0},
			{7, both, "eth1 10.1.0.1", 17},
			{17, both, "eth0 10.0.0.1", 0},
		}},
		"an index keeps its address when the kernel reorders them": {"eth0[1]", []step{
			{0, "eth0 192.0.2.10/24 192.0.2.11/24 secondary", "eth0 192.0.2.11", 0},
			{1, "eth0 192.0.2.10/24 10.7.0.5/32 192.0.2.11/24 secondary", "eth0 192.0.2.11", 0},
			{2, "eth0 192.0.2.10/24 192.0.2.12/24 secondary", "eth0 192.0.2.12", 0},
		}},
		"IPv6 keeps its scope, and its identifier if it can": {"eth0", []step{
			{0, "eth0 2001:db8:a::5/64", "eth0 2001:db8:a::5", 0},
			{1, "eth0 fd00::5/64", "", 0},
			{2, "eth0 fd00::5/64 2001:db8:b::7/64 2001:db8:b::5/64", "eth0 2001:db8:b::5", 0},
			{3, "eth0 fd00::5/64 2001:db8:b::7/64", "eth0 2001:db8:b::7", 0},
		}},
		"a flush does not put a static address in the place of a lease": {"eth0", []step{
			{0, "eth0 10.0.0.1/24 leased 192.168.100.5/24", "eth0 10.0.0.1", 0},
			{1, "eth0", "", 0},
			{1, "eth0 192.168.100.5/24", "", 6},
			{2, "eth0 192.168.100.5/24 10.0.0.1/24 leased", "eth0 10.0.0.1", 0},
		}},
		"a promoted address does not replace one that is back": {"eth0", []step{
			{0, "eth0 10.0.0.1/24 10.0.0.200/24 secondary", "eth0 10.0.0.1", 0},
			{1, "eth0 10.0.0.200/24", "", 6},
			{2, "eth0 10.0.0.200/24 10.0.0.1/24 secondary", "eth0 10.0.0.1", 0},
		}},
		"a stand-in is taken after 5 s, and left when the own address has been back": {"eth0", []step{
			{0, "eth0 10.0.0.1/24 leased 10.5.0.1/24", "eth0 10.0.0.1", 0},
			{1, "eth0 10.5.0.1/24", "", 6},
			{6, "eth0 10.5.0.1/24", "eth0 10.5.0.1", 0},
			{9000, "eth0 10.5.0.1/24 10.0.0.1/24 leased", "eth0 10.5.0.1", 9010},
			{9010, "eth0 10.5.0.1/24 10.0.0.1/24 leased", "eth0 10.0.0.1", 0},
		}},
		"a stand-in is left for a newcomer at once": {"eth0", []step{
			{0, "eth0 10.0.0.1/24 leased 10.5.0.1/24", "eth0 10.0.0.1", 0},
			{1, "eth0 10.5.0.1/24", "", 6},
			{6, "eth0 10.5.0.1/24", "eth0 10.5.0.1", 0},
			{7, "eth0 10.5.0.1/24 10.0.0.2/24 leased", "eth0 10.0.0.2", 0},
		}},
		"so is one on another link": {"eth0 eth1", []step{
			{0, both, "eth0 10.0.0.1", 0},
			{1, "eth0; eth1 10.1.0.1/24", "", 2},
			{2, "eth0; eth1 10.1.0.1/24", "eth1 10.1.0.1", 0},
			{3, "eth0 10.0.0.2/24; eth1 10.1.0.1/24", "eth0 10.0.0.2", 0},
		}},
		"a stand-in for a static address becomes the binding's own": {"eth0", []step{
			{0, "eth0 10.0.0.1/24 10.5.0.1/24", "eth0 10.0.0.1", 0},
			{1, "eth0 10.5.0.1/24", "", 6},
			{6, "eth0 10.5.0.1/24", "eth0 10.5.0.1", 0},
			{606, "eth0 10.0.0.1/24 10.5.0.1/24", "eth0 10.5.0.1", 0},
		}},
		"an address that came just before the loss is a newcomer": {"eth0", []step{
			{0, "eth0 10.0.0.1/24", "eth0 10.0.0.1", 0},
			{20, "eth0 10.0.0.1/24 10.5.0.1/24", "eth0 10.0.0.1", 0},
			{30, "eth0 10.5.0.1/24", "eth0 10.5.0.1", 0},
			{31, "eth0 10.0.0.1/24", "eth0 10.0.0.1", 0},
			{40, "eth0 10.0.0.1/24 10.6.0.1/24", "eth0 10.0.0.1", 0},
			{51, "eth0 10.6.0.1/24", "", 56},
		}},
		"a second flush finds the other address as old as the first did": {"eth0", []step{
			{0, "eth0 10.0.0.1/24 10.5.0.1/24", "eth0 10.0.0.1", 0},
			{20, "eth0", "", 0},
			{90, "eth0 10.0.0.1/24", "eth0 10.0.0.1", 0},
			{91, "eth0 10.0.0.1/24 10.5.0.1/24", "eth0 10.0.0.1", 0},
			{92, "eth0 10.5.0.1/24", "", 97},
		}},
		"a glob stays on the link that it gave first": {"eth*", []step{{0, onlyEth1, "eth1 10.1.0.1", 0}, {99, both, "eth1 10.1.0.1", 0}}},
	} {
		var past Past
		for i, s := range c.steps {
			var b Binding
			b, past = Bind(host(s.host), spec(t, c.selectors), past, epoch.Add(time.Duration(s.second)*time.Second))
			assert.Equal(t, s.want, place(b), "%s, step %d", name, i)
			assert.Equal(t, s.recheck, int(max(0, b.RecheckAt.Sub(epoch)).Seconds()), "%s, step %d", name, i)
		}
	}
}

func TestAReloadWaitsForNoDelay(t *testing.T) {
	both := host("eth0 10.0.0.1/24; eth1 10.1.0.1/24")
	_, onEth1 := Bind(host("eth1 10.1.0.1/24"), spec(t, "eth0 eth1"), Past{}, epoch)
	b, _ := Bind(both, spec(t, "eth0 eth1"), onEth1.Hurried(), epoch)
	assert.Equal(t, "eth0", b.Interface)
	b, _ = Bind(both, spec(t, "eth0"), onEth1, epoch)
	assert.Equal(t, "eth0", b.Interface)
}

func TestReasons(t *testing.T) {
	snap := host("eth0 down fe80::1/64; eth1 unplugged 10.1.0.1/24; eth2; eth3 fe80::3/64")
	b, _ := Bind(snap, spec(t, "eth0 eth1 eth2 eth3 eth4"), Past{}, epoch)
	assert.Equal(t, "eth0: link is down; eth1: 10.1.0.1: no carrier; eth2: no address; "+
		"eth3: it is up, but has no address; eth4: no such interface or address", b.Reason)
}

func TestATemplateMatchesWhatItGave(t *testing.T) {
	bind := func(output string, err error) Binding {
		s := spec(t, "{{T}}")
		s.Selectors[0] = s.Selectors[0].Evaluated(output, err)
		b, _ := Bind(host("eth0 10.0.0.1/24 10.1.0.1/24; eth1 10.2.0.1/24"), s, Past{}, epoch)
		return b
	}
	assert.Equal(t, "eth0 10.1.0.1", place(bind("10.9.0.1 10.1.0.1\n", nil)))
	assert.Equal(t, "eth1 10.2.0.1", place(bind("eth1", nil)))
	assert.Equal(t, "eth0 10.1.0.1", place(bind("[10.1.0.1/24 {2 1500 eth0 02:00:00:00:00:01 up|broadcast}]", nil)))
	assert.Equal(t, "eth0 10.1.0.1", place(bind("[::1 {1 65536 lo  up|loopback} 10.1.0.1 {2 1500 eth0  up}]", nil)))
	assert.Equal(t, "{{T}}: the template gives nothing", bind("[]", nil).Reason)
	assert.Equal(t, "{{T}}: the template gives nothing", bind(" ", nil).Reason)
	assert.Equal(t, "{{T}}: broken", bind("", errors.New("broken")).Reason)
}

func TestExplain(t *testing.T) {
	_, verdicts := Explain(host("eth0 10.0.0.1/24 10.0.0.2/24 secondary 10.0.0.9/32; eth1 10.1.0.1/24; eth2 10.2.0.1/24"), spec(t, "eth0 eth1"), Past{}, epoch)
	assert.Equal(t, []Verdict{
		{"eth0", ip("10.0.0.1"), true, "primary; matches eth0"},
		{"eth0", ip("10.0.0.2"), false, "secondary; 10.0.0.1 comes first"},
		{"eth0", ip("10.0.0.9"), false, "floating; to use it, select static:10.0.0.9"},
		{"eth1", ip("10.1.0.1"), false, "primary; eth0 comes first"},
		{"eth2", ip("10.2.0.1"), false, "no selector matches"},
	}, verdicts)
}

func TestBadSelectors(t *testing.T) {
	for text, want := range map[string]string{
		"":                       "1 to 127 characters",
		strings.Repeat("x", 128): "1 to 127 characters",
		"eth0 eth1":              "write several as a list",
		"10.0.0.1":               `write "static:10.0.0.1"`,
		"10.0.0.0/33":            "not a CIDR",
		"static:127.0.0.1":       "other hosts can reach",
		"static:fd00::1%eth0":    "other hosts can reach",
	} {
		_, err := ParseSelector(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func FuzzSelector(f *testing.F) {
	for _, seed := range []string{"eth0", "eth0:1", "e*[\\", "eth0[1]", "10.0.0.0/8", "::ffff:10.0.0.0/104", "static:10.0.0.9", "eth0:inet6", "default-route", "{{"} {
		f.Add(seed)
	}
	snap := host("lo 127.0.0.1/8; eth0 routed 10.0.0.1/24 10.0.0.9/32 label=eth0:1 fd00::1/64 fe80::1/64; eth1 down 10.1.0.1/24")
	f.Fuzz(func(t *testing.T, text string) {
		selector, err := ParseSelector(text)
		if err != nil {
			return
		}
		require.Equal(t, text, selector.String())
		b, _ := Explain(snap, Spec{Selectors: []Selector{selector}}, Past{}, epoch)
		require.NotEqual(t, len(b.Addresses()) > 0, b.Reason != "", "either an address or a reason")
		for _, addr := range b.Addresses() {
			usable := snap.Works(addr)
			require.True(t, addr.IsGlobalUnicast() && (usable || strings.HasPrefix(text, "static:")), addr)
		}
	})
}

func TestAFloatingAddressIsNotTakenInTheGapBetweenLeases(t *testing.T) {
	const (
		leased = "eth0 routed 10.0.0.1/24 leased 10.0.0.99/32"
		gap    = "eth0 10.0.0.99/32"
	)
	t.Run("by default-route", func(t *testing.T) {
		var past Past
		var b Binding
		for _, network := range []string{leased, gap, "eth0 routed 10.0.0.99/32"} {
			b, past = Bind(host(network), spec(t, "default-route"), past, epoch)
		}
		assert.Empty(t, b.Addresses())
	})
	t.Run("by a template", func(t *testing.T) {
		giving := func(output string) Spec {
			s := spec(t, "{{GetPrivateIP}}")
			s.Selectors[0] = s.Selectors[0].Evaluated(output, nil)
			return s
		}
		_, past := Bind(host(leased), giving("10.0.0.1"), Past{}, epoch)
		b, _ := Bind(host(gap), giving("10.0.0.99"), past, epoch)
		assert.Empty(t, b.Addresses())
		b, _ = Bind(host(leased), giving("10.0.0.99"), past, epoch)
		assert.Equal(t, "eth0 10.0.0.99", place(b), "a template may name it on purpose")
	})
}

func TestAnAddressDoesNotFloatBesideItself(t *testing.T) {
	b, _ := Bind(host("eth0 10.0.0.1/24 10.0.0.1/32"), spec(t, "eth0"), Past{}, epoch)
	assert.Equal(t, "eth0 10.0.0.1", place(b))
}

func TestATemplateIsNotFollowedOntoAGuestBridge(t *testing.T) {
	giving := func(output string) Spec {
		s := spec(t, "{{GetPrivateIP}}")
		s.FailoverDelay, s.Selectors[0] = 0, s.Selectors[0].Evaluated(output, nil)
		return s
	}
	const bridge = "docker0 bridge 172.17.0.1/16; "
	_, past := Bind(host(bridge+"eth0 10.0.0.1/24"), giving("10.0.0.1"), Past{}, epoch)
	b, _ := Bind(host(bridge+"eth0"), giving("172.17.0.1"), past, epoch)
	assert.Contains(t, b.Reason, "to use it, select docker0")
	b, _ = Bind(host(bridge+"eth0"), giving("172.17.0.1"), Past{}, epoch)
	assert.Equal(t, "docker0 172.17.0.1", place(b), "a template may mean it")
}

func TestEachIPv6AddressHasItsOwnSuccessor(t *testing.T) {
	const several = "eth0 fd00::5/64 2001:db8:b::6/64 2001:db8:b::5/64 2001:db8:b::7/64 temporary 2001:db8:a::5/64 deprecated"
	for _, c := range []struct{ host, selector, old, first, want string }{
		{several, "eth0", "fd00::5", "fd00::5", "fd00::5"},
		{several, "eth0", "fd01::9", "fd01::9", "fd00::5"},
		{several, "eth0", "2001:db8:a::5", "2001:db8:a::5", "2001:db8:b::5"},
		{several, "eth0", "2001:db8:a::7", "2001:db8:a::7", "2001:db8:b::6"},
		{several, "eth0", "2001:db8:b::5", "2001:db8:a::9", "2001:db8:b::5"},
		{several, "eth0", "2001:db8:b::6", "2001:db8:a::5", "2001:db8:b::5"},
		{several, "eth0:inet6", "10.0.0.1", "10.0.0.1", "invalid IP"},
		{"eth0 fd00::5/64", "eth0", "2001:db8:a::5", "2001:db8:a::5", "invalid IP"},
		{"eth0 2001:db8:a::5/64", "eth0", "fd00::5", "fd00::5", "invalid IP"},
		{several, "fd00::/8", "2001:db8:a::5", "2001:db8:a::5", "fd00::5"},
	} {
		b, _ := Bind(host(c.host), spec(t, c.selector), Past{}, epoch)
		assert.Equal(t, c.want, b.Successor(netip.MustParseAddr(c.old), netip.MustParseAddr(c.first)).String(), "%+v", c)
	}
}

func TestAReloadAcceptsAnotherScope(t *testing.T) {
	_, past := Bind(host("eth0 2001:db8::5/64"), spec(t, "eth0"), Past{}, epoch)
	b, past := Bind(host("eth0 fd00::5/64"), spec(t, "eth0"), past, epoch)
	assert.Contains(t, b.Reason, "readdress reload")
	b, _ = Bind(host("eth0 fd00::5/64"), spec(t, "eth0"), past.Hurried(), epoch)
	assert.Equal(t, "eth0 fd00::5", place(b))
}
