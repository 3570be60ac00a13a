package follow

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/internal/definition"
)

var addr = netip.MustParseAddr

// A world is a host whose links each have one address, and its workloads.
type world struct {
	Host
	specs []binder.Spec
	now   time.Time
	// listening holds "ADDRESS:PORT" for each TCP listener, with * for any address.
	listening []string
}

func newWorld(links ...string) *world {
	w := &world{now: time.Unix(0, 0)}
	for i, address := range links {
		w.renumber(fmt.Sprint("eth", i), address)
	}
	w.bind(binder.Default, "eth0")
	return w
}

// renumber gives a link another address, or with "" none.
func (w *world) renumber(name, address string) {
	before := w.Network
	link := netwatch.Link{Index: int(name[3]-'0') + 1, Name: name, Up: true, Carrier: true}
	if address != "" {
		link.Addresses = []netwatch.Address{{Prefix: netip.PrefixFrom(addr(address), 24), Global: true}}
	}
	w.Network.Links = append(slices.DeleteFunc(slices.Clone(before.Links), func(l netwatch.Link) bool { return l.Name == name }), link)
	slices.SortFunc(w.Network.Links, func(a, b netwatch.Link) int { return a.Index - b.Index })
	w.resolve()
}

func (w *world) bind(name, link string) {
	selector, _ := binder.ParseSelector(link)
	w.specs = slices.DeleteFunc(w.specs, func(s binder.Spec) bool { return s.Name == name })
	w.specs = append(w.specs, binder.Spec{Name: name, Selectors: []binder.Selector{selector}})
	w.resolve()
}

func (w *world) resolve() {
	w.now = w.now.Add(time.Second)
	w.Host.Host = w.History.Hurried().Bind(w.Network, w.specs, w.now)
}

func (w *world) ServedElsewhere(netip.AddrPort) Answer { return No }

func (w *world) Usable(a netip.Addr) bool {
	return w.Network.Works(a)
}

func (*world) LosesCertificate(_, _ netip.AddrPort) Answer { return No }

func (w *world) Serves(protocol netwatch.Protocol, at netip.AddrPort) Answer {
	return YesIf(protocol == netwatch.TCP && (slices.Contains(w.listening, at.String()) || slices.Contains(w.listening, fmt.Sprint("*:", at.Port()))))
}

func (w *world) IsBound(protocol netwatch.Protocol, at netip.AddrPort) Answer {
	return YesIf(protocol == netwatch.TCP && slices.Contains(w.listening, at.String()))
}

// A tenant is a registered service, and its ties.
type tenant struct {
	definition.Service
	ties     Ties
	result   GuardResult
	reverted bool
}

// register makes a service on port 80, with a check on port 81.
func register(t *testing.T, address string) *tenant {
	t.Helper()
	request, err := definition.ParseServiceRequest(fmt.Appendf(nil,
		`{"Name": "web", "Address": %q, "Port": 80, "Check": {"HTTP": "http://%s:81/"}}`, address, address))
	require.NoError(t, err)
	return &tenant{Service: request.Definition("")}
}

// sync moves each tenant as a round would.
func (w *world) sync(tenants ...*tenant) {
	for _, s := range tenants {
		var tracked TrackedFields
		tracked, s.reverted = w.Observed(s.Fields(), s.ties, false)
		s.result = Guard(Question{Fields: tracked}, w)
		s.Service, s.ties = s.Moved(s.result.Placement), tracked.Ties(s.result.Placement)
	}
	w.Notes = w.Surveyed()
}

func (s *tenant) requireOn(t *testing.T, address string) {
	t.Helper()
	for _, f := range s.Fields() {
		require.Equal(t, address, f.Host, f.Path)
	}
}

func TestPinnedServiceFollowsItsInterfaceOnly(t *testing.T) {
	w := newWorld("10.0.0.1", "10.0.1.1")
	follower, early := register(t, "10.0.0.1"), register(t, "10.0.1.1")
	w.sync(follower, early)

	w.bind(binder.Default, "eth1")
	w.sync(follower, early)
	w.renumber("eth1", "10.0.1.2")
	w.sync(follower, early)
	early.requireOn(t, "10.0.1.2")

	w.bind(binder.Default, "eth0")
	w.sync(follower, early)
	follower.requireOn(t, "10.0.0.1")
	early.requireOn(t, "10.0.1.2")

	w.renumber("eth1", "203.0.113.1")
	w.sync(early)
	early.requireOn(t, "10.0.1.2") // never from a private address to a public one
	w.renumber("eth1", "10.0.1.3")
	w.sync(early)
	early.requireOn(t, "10.0.1.3")
}

func TestServiceOnAFreshLeaseIsNotPinned(t *testing.T) {
	w := newWorld("10.0.0.1", "10.0.1.1")
	w.renumber("eth0", "10.0.0.2")
	quick := register(t, "10.0.0.2")
	w.sync(quick)

	w.bind(binder.Default, "eth1")
	w.sync(quick)
	quick.requireOn(t, "10.0.1.1")
}

func TestBindingsThatShareAnAddressKeepTheirOwnServices(t *testing.T) {
	w := newWorld("10.0.0.1", "10.0.1.1")
	w.bind("wan", "eth1")
	lan, wan := register(t, "10.0.0.1"), register(t, "10.0.1.1")
	w.sync(lan, wan)

	w.bind(binder.Default, "eth1")
	late := register(t, "10.0.1.1")
	w.sync(lan, wan, late)
	w.bind(binder.Default, "eth0")
	w.sync(lan, wan, late)

	lan.requireOn(t, "10.0.0.1")
	wan.requireOn(t, "10.0.1.1")
	late.requireOn(t, "10.0.1.1")
}

func TestGuard(t *testing.T) {
	for name, test := range map[string]struct {
		listening   []string
		oldIsGone   bool
		want        string
		held, watch bool
	}{
		"on all addresses":           {listening: []string{"*:80", "*:81"}, want: "10.0.1.1"},
		"on the old address":         {listening: []string{"10.0.0.1:80", "*:81"}, want: "10.0.0.1", held: true, watch: true},
		"only its check on the old":  {listening: []string{"*:80", "10.0.0.1:81"}, want: "10.0.0.1", held: true, watch: true},
		"on both":                    {listening: []string{"10.0.0.1:80", "10.0.1.1:80", "*:81"}, want: "10.0.1.1"},
		"nowhere yet":                {want: "10.0.1.1", watch: true},
		"on an address that is gone": {listening: []string{"10.0.0.1:80"}, oldIsGone: true, want: "10.0.1.1", watch: true},
	} {
		t.Run(name, func(t *testing.T) {
			w, s := newWorld("10.0.0.1", "10.0.1.1"), register(t, "10.0.0.1")
			w.listening = test.listening
			w.bind(binder.Default, "eth1")
			if test.oldIsGone {
				w.renumber("eth0", "")
			}
			w.sync(s)
			s.requireOn(t, test.want)
			require.Equal(t, test.held, s.result.Held())
			require.Equal(t, test.watch, s.result.Watch)
		})
	}
}

func TestServiceGoesBackToWhereItTurnsOutToListen(t *testing.T) {
	w, s := newWorld("10.0.0.1", "10.0.1.1"), register(t, "10.0.0.1")
	w.bind(binder.Default, "eth1")
	w.sync(s)
	require.True(t, s.result.Silent.IsValid())

	w.listening = []string{"10.0.0.1:80"}
	w.sync(s)
	s.requireOn(t, "10.0.0.1")
	w.sync(s)
	require.False(t, s.reverted, "our own move back is no revert")
}

func TestRevertIsToldFromOurOwnUnrecordedWrite(t *testing.T) {
	w, s := newWorld("10.0.0.1", "10.0.1.1", "10.0.2.1"), register(t, "10.0.0.1")
	owners := s.Service
	w.bind(binder.Default, "eth1")
	w.sync(s)

	_, reverted := w.Observed(owners.Fields(), s.ties, false)
	require.True(t, reverted)

	w.bind(binder.Default, "eth2")
	tracked, reverted := w.Observed(register(t, "10.0.2.1").Fields(), s.ties, true)
	require.False(t, reverted)
	require.Equal(t, Tie{Binding: binder.Default, At: addr("10.0.2.1"), Origin: "10.0.0.1"}, tracked[0].Tie)
}

func TestRequestWithNoAddressGetsTheLastOne(t *testing.T) {
	w := newWorld("10.0.0.1")
	w.renumber("eth0", "10.0.0.2")
	w.renumber("eth0", "")
	s := register(t, "10.0.0.1")
	s.Service = s.Moved(Guard(Question{Fields: w.Requested(s.Fields(), nil)}, w).Placement)
	s.requireOn(t, "10.0.0.2")
}

func TestServiceJoinsItsCheckOnTheAddressWhereItAnswers(t *testing.T) {
	w, s := newWorld("10.0.0.1", "10.0.1.1"), register(t, "10.0.0.1")
	w.bind(binder.Default, "eth1")
	tracked, _ := w.Observed(s.Fields(), nil, false)
	split := definition.Placement{definition.AddressPath: "10.0.1.1"}
	s.Service, s.ties = s.Moved(split), tracked.Ties(split)

	w.listening = []string{"10.0.0.1:80", "10.0.0.1:81"}
	w.sync(s)
	s.requireOn(t, "10.0.0.1")
}

func TestGuardLooksAtEachPortOfAServiceThatHasSeveral(t *testing.T) {
	service, err := definition.FromConfig([]byte(`{"name": "web", "address": "10.0.0.1",
		"ports": [{"name": "http", "port": 80, "default": true}, {"name": "admin", "port": 81}]}`))
	require.NoError(t, err)
	w, s := newWorld("10.0.0.1", "10.0.1.1"), &tenant{Service: service}
	w.listening = []string{"10.0.0.1:80", "*:81"}
	w.bind(binder.Default, "eth1")
	w.sync(s)
	require.True(t, s.result.Held())
}

func TestPinFollowsItsBindingToAnAddressOfAnotherKind(t *testing.T) {
	w, s := newWorld("10.0.0.1", "10.0.1.1"), register(t, "10.0.1.1")
	w.bind(binder.Default, "eth1")
	w.sync(s)
	for _, address := range []string{"203.0.113.1", "10.0.1.2", "203.0.113.1"} {
		w.renumber("eth1", address)
		w.sync(s)
		s.requireOn(t, address)
	}
}

func TestAPinOnAVPNsAddressDoesNotFollowOntoAPublicOne(t *testing.T) {
	w, s := newWorld("10.0.0.1", "100.64.0.5"), register(t, "100.64.0.5")
	for _, link := range []string{"eth1", "eth0"} {
		w.bind(binder.Default, link)
		w.sync(s)
	}
	w.renumber("eth1", "203.0.113.1")
	w.sync(s)
	s.requireOn(t, "100.64.0.5")
	w.renumber("eth1", "100.64.0.6")
	w.sync(s)
	s.requireOn(t, "100.64.0.6")
}
