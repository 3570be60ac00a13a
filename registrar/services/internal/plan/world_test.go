package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/consul/stored"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services/follow"
)

const (
	oldIP = "192.0.2.10"    // on eth0
	newIP = "198.51.100.10" // on eth1
)

var ip = netip.MustParseAddr

// A world is a host, an agent and a store as plain values. It is also the probe.
type world struct {
	*testing.T
	Input
	// listening holds TCP ports, as "192.0.2.10:80" or "*:80".
	listening []string
	// elsewhere holds those that another machine serves.
	elsewhere []string
	// certified holds the addresses that the workloads' certificate names.
	certified []string
	// from is follow.from.
	from []netip.Addr
	// probeErr makes every answer of the probe unknown.
	probeErr error
	// problems is the last round's diagnosis.
	problems []problem.Problem
}

// newWorld returns a host with two links, whose binding is on eth0.
func newWorld(t *testing.T) *world {
	definitions := func() stored.Definitions {
		return stored.Definitions{Services: map[string]stored.Service{}, Checks: map[string]stored.Check{}}
	}
	w := &world{T: t, listening: []string{"*:80"}, Input: Input{
		Now:      time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		Settings: Settings{ForgetAfter: time.Hour, Declared: map[string]Declaration{}},
		Agent: &consul.Snapshot{
			Info: consul.Info{Version: "1.21.4", Address: ip("127.0.0.1")}, DataDir: "/opt/consul",
			Services: map[string]definition.Service{}, Checks: map[string][]consul.Check{}, Persisted: definitions(), Files: definitions(),
		},
		Past: Past{Memory: map[Key]Memory{}},
	}}
	for i, address := range []string{oldIP, newIP} {
		w.Host.Network.Links = append(w.Host.Network.Links, netwatch.Link{
			Index: i + 2, Name: fmt.Sprint("eth", i), Up: true, Carrier: true,
			Addresses: []netwatch.Address{{Prefix: netip.PrefixFrom(ip(address), 24), Global: true}},
		})
	}
	w.bind("eth0")
	return w
}

// bind sets client_interface to a link.
func (w *world) bind(link string) {
	selector, err := binder.ParseSelector(link)
	require.NoError(w, err)
	w.Now = w.Now.Add(time.Second)
	spec := binder.Spec{Name: binder.Default, Selectors: []binder.Selector{selector}, From: w.from}
	w.Host.Host = w.Host.History.Hurried().Bind(w.Host.Network, []binder.Spec{spec}, w.Now)
}

// swap takes the binding to eth1, once a round has seen the services on eth0.
func (w *world) swap() {
	w.round()
	w.bind("eth1")
}

func (w *world) loseOldAddress() {
	w.Host.Network.Links[0].Addresses = nil
	w.bind(w.Host.History[binder.Default].Selector)
}

func (w *world) ServedElsewhere(at netip.AddrPort) follow.Answer {
	return follow.YesIf(slices.Contains(w.elsewhere, at.String()))
}

func (w *world) LosesCertificate(old, next netip.AddrPort) follow.Answer {
	return follow.YesIf(slices.Contains(w.certified, old.Addr().String()) && !slices.Contains(w.certified, next.Addr().String()))
}

func (w *world) Usable(addr netip.Addr) bool {
	return w.Host.Network.Works(addr)
}

func (w *world) Serves(protocol netwatch.Protocol, at netip.AddrPort) follow.Answer {
	if w.probeErr == nil && protocol == netwatch.TCP && slices.Contains(w.listening, fmt.Sprint("*:", at.Port())) {
		return follow.Yes
	}
	return w.IsBound(protocol, at)
}

func (w *world) IsBound(protocol netwatch.Protocol, at netip.AddrPort) follow.Answer {
	if w.probeErr != nil {
		return follow.Unknown
	}
	return follow.YesIf(protocol == netwatch.TCP && slices.Contains(w.listening, at.String()))
}

// web returns a service on port 80 with one check. More holds further members of its JSON.
func (w *world) web(id, address string, more ...string) definition.Service {
	body := fmt.Sprintf(`{"ID": %q, "Name": "web", "Address": %q, "Port": 80, %s}`, id, address,
		strings.Join(append(more, fmt.Sprintf(`"Check": {"HTTP": "http://%s/", "Interval": "10s"}`, cmp.Or(address, "localhost"))), ", "))
	request, err := definition.ParseServiceRequest([]byte(body))
	require.NoError(w, err)
	return request.Definition("token")
}

// register makes the agent list and store a service. A new check passes, and one that was there keeps its result.
func (w *world) register(s definition.Service) {
	bare := s.Without(func(definition.Check) bool { return true })
	w.Agent.Services[s.ID], w.Agent.Persisted.Services[s.ID] = bare, stored.Service{Service: bare}
	for _, c := range s.Checks {
		if _, known := w.Agent.Persisted.Checks[c.ID]; !known {
			w.Agent.Checks[s.ID] = append(w.Agent.Checks[s.ID], consul.Check{CheckID: c.ID, ServiceID: s.ID, Type: c.Type(), Status: "passing"})
		}
		w.Agent.Persisted.Checks[c.ID] = stored.Check{Check: c}
	}
}

func (w *world) deregister(id string) {
	delete(w.Agent.Services, id)
	delete(w.Agent.Checks, id)
	delete(w.Agent.Persisted.Services, id)
	delete(w.Agent.Persisted.Checks, "service:"+id)
}

func (w *world) declare(id string) {
	s, err := definition.FromConfig(fmt.Appendf(nil, `{"name": %q, "port": 80}`, id))
	require.NoError(w, err)
	w.Settings.Declared[id] = Declaration{binder.Default, s}
}

// round plans and remembers, and writes nothing.
func (w *world) round() Result {
	in := w.Input
	in.Memory = maps.Clone(w.Memory)
	round, answers := Prepare(&in), Answers{Guard: map[Key]follow.GuardResult{}, Err: w.probeErr}
	for k, q := range round.Questions() {
		answers.Guard[k] = follow.Guard(q, w)
	}
	result := round.Decide(answers)
	require.Equal(w, w.Memory, in.Memory, "planning changes no input")
	for _, d := range result.Decisions {
		w.remember(d.Key, d.Memory, !d.Forget)
	}
	w.Host.Host, _ = w.Host.Forget(result.Addresses.Named, time.Hour, w.Now)
	w.Host.Notes = result.Addresses.Notes(w.Host)
	w.Outlived, w.problems = result.Outlived, Diagnose(&in, result)
	if w.Overview = result.Overview; result.NomadLost {
		w.Nomad = w.Nomad.Lost()
	}
	return result
}

func (w *world) remember(k Key, m Memory, keep bool) {
	if w.Memory[k] = m; !keep {
		delete(w.Memory, k)
	}
}

// write is a round whose writes all end with err.
func (w *world) write(err error) {
	for _, d := range w.round().Due() {
		if err == nil && d.Write.Register {
			w.register(d.Write.Service)
		}
		m, keep := d.AfterWrite(w.Memory[d.Key], Attempt{At: w.Now, Err: err, Random: 0.5})
		w.remember(d.Key, m, keep)
	}
}

// restart keeps only what is stored.
func (w *world) restart() {
	for k, m := range w.Memory {
		raw, err := json.Marshal(m.Record)
		require.NoError(w, err)
		var record Record
		require.NoError(w, json.Unmarshal(raw, &record))
		w.Memory[k] = Memory{Record: record}
	}
}

func (w *world) wait(d time.Duration) { w.Now = w.Now.Add(d) }

func (w *world) status(id string) Status {
	services, _ := Statuses(w.Settings, w.Host, w.Memory)
	at := slices.IndexFunc(services, func(s Status) bool { return s.ID == id })
	require.GreaterOrEqual(w, at, 0, "no status for %s", id)
	return services[at]
}

// Diagnose is set by diagnose_test.go, since that package imports this one.
var Diagnose func(*Input, Result) []problem.Problem

// harm and warnings each make a round, and return what it has found.
func (w *world) harm() []problem.Problem {
	w.round()
	harm, _ := problem.Shown(w.problems)
	return harm
}

func (w *world) warnings() []problem.Problem {
	w.round()
	_, warnings := problem.Shown(w.problems)
	return warnings
}

func codes(problems []problem.Problem) (list []string) {
	for _, p := range problems {
		list = append(list, p.Code)
	}
	return list
}
