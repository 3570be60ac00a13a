package view

import (
	"encoding/json"
	"errors"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/cmd/internal/history"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.Local)

func example() control.Status {
	move := []services.Change{{Field: "Address", From: "192.0.2.1", To: "192.0.2.2"}}
	status := control.NewStatus("1.0", []binder.Binding{{Name: "default", Interface: "eth1", Selector: "eth1", IPv4: netip.MustParseAddr("192.0.2.2")}}, services.Report{
		Agent: services.Agent{Address: "http://127.0.0.1:8500", Reachable: true, Version: "1.21.0", Node: "web-1"},
		Services: []services.Service{
			{ID: "_nomad-task-1", Name: "日本", Kind: "proxied", Address: "192.0.2.2", OwnerAddress: "192.0.2.1", State: services.Current},
			{ID: "web", Kind: "declared", Address: "192.0.2.1", State: services.Pending, Changes: append(move, services.Change{Field: "Port", To: "80"})},
			{ID: "db", Kind: "adopted", Address: "192.0.2.1", State: services.Held, Reason: "make it listen", Changes: move},
		},
		Problems: []problem.Problem{{Code: "acl", Message: "no node:read", Cure: "grant it", Since: now.Add(-time.Hour)}},
		Setup:    []services.Finding{{Topic: "data_dir", Detail: "/opt/consul"}},
	})
	status.LastChange = &history.Change{
		At: now.Add(-time.Minute), Binding: "default", From: netip.MustParseAddr("192.0.2.1"), To: netip.MustParseAddr("192.0.2.2"), Cause: "reload", OutageSeconds: new(36.2),
	}
	return status
}

func printed(colour bool, write func(*Printer)) string {
	var out strings.Builder
	write(&Printer{out: &out, colour: colour})
	return out.String()
}

func TestStatus(t *testing.T) {
	assert.Equal(t, `! no node:read
  cure: grant it
  since 2029-12-31 23:00:00

readdress  1.0
agent      http://127.0.0.1:8500, Consul 1.21.0, node web-1
data_dir   /opt/consul

BINDING  INTERFACE  ADDRESS
default  eth1       192.0.2.2

SERVICE  KIND      ADDRESS    OWNER SEES  STATE    NOTE
db       adopted   192.0.2.1              held     make it listen
web      declared  192.0.2.1              pending
日本     proxied   192.0.2.2  192.0.2.1   current

Last change: 2029-12-31 23:59:00 (1m0s ago), default: 192.0.2.1 -> 192.0.2.2 (reload); out for 36.2s
Needs a look: 3 services (1 held, 1 pending, 1 current), 1 problem.
`, printed(false, func(p *Printer) { p.Status(example(), now) }))
	assert.Equal(t, "default: eth1 192.0.2.2; 3 services (1 held, 1 pending, 1 current), 1 problem; no node:read", Summary(example()))
}

func TestAServiceShowsItsIDOnlyBesideAnotherOfItsName(t *testing.T) {
	services := []services.Service{
		{ID: "db-1", Name: "db"}, {ID: "web-1", Name: "web"}, {ID: "web", Name: "web"},
		{ID: "_nomad-task-a", Name: "api", Allocation: "a"}, {ID: "_nomad-task-b", Name: "api", Allocation: "b"},
	}
	var shown []string
	for _, s := range services {
		shown = append(shown, labels(services)(s))
	}
	assert.Equal(t, []string{"db", "web (web-1)", "web", "api", "api"}, shown)
}

func TestAReloadNamesTheAgentsMoveOnceThatIsAllThatIsLeft(t *testing.T) {
	s := example()
	s.Services = []services.Service{{ID: "heir", State: services.Failed, WaitsForAgent: true}}
	s.Problems = []problem.Problem{problem.Inherited.With("192.0.2.1", "heir")}
	s.Warnings = []problem.Problem{problem.AgentLeaving.With("192.0.2.1", "192.0.2.2", "run `readdress move-agent`")}
	reloaded := func(p *Printer) { p.Reloaded(s) }
	assert.Contains(t, printed(false, reloaded), "\nNext: before 192.0.2.1 goes, run `readdress move-agent`.\n")

	s.Services = append(s.Services, services.Service{ID: "db", State: services.Held})
	assert.Contains(t, printed(false, reloaded), "\nSomething needs a look")
}

func TestHistory(t *testing.T) {
	moved := *example().LastChange
	moved.Events = []history.Event{
		{At: moved.At, Event: "address lost", Detail: "192.0.2.1", Count: 1},
		{At: moved.At.Add(1250 * time.Millisecond), Event: "service moved", Detail: "to=192.0.2.2", IDs: strings.Fields("a b c d e f"), Count: 32},
		{At: moved.At.Add(time.Hour), Event: "problem", Count: 3},
	}
	unseen := history.Change{At: now, Binding: "wan", From: moved.From, To: moved.From}
	open := history.Change{At: now, Binding: "default", From: moved.To, OutageSeconds: new(75.0), Ongoing: true}

	assert.Equal(t, `2029-12-31 23:59:00  default: 192.0.2.1 -> 192.0.2.2 (reload); out for 36.2s
  +0.0s    address lost   192.0.2.1
  +1.2s    service moved  a, b, c, d, e and 27 more: to=192.0.2.2
  +1h0m0s  problem        3 times

2030-01-01 00:00:00  wan: 192.0.2.1 was lost, and came back; outage unknown

2030-01-01 00:00:00  default: 192.0.2.2 was lost, and has no successor; out for 1m15s so far
`, printed(false, func(p *Printer) { p.History([]history.Change{moved, unseen, open}) }))
}

func TestPlan(t *testing.T) {
	plan := example()
	plan.Problems = nil
	assert.Equal(t, `BINDING  INTERFACE  ADDRESS
default  eth1       192.0.2.2

! service "db" (adopted) is held
    # make it listen
    ~ Address = "192.0.2.1" -> "192.0.2.2"

~ service "web" (declared)
    ~ Address = "192.0.2.1" -> "192.0.2.2"
    + Port    = "80"

Plan: 1 to change, 1 held, 1 current. Nothing was written.
`, printed(false, func(p *Printer) { p.Plan(plan) }))
}

func TestColourChangesNoLayout(t *testing.T) {
	status := func(p *Printer) { p.Status(example(), now) }
	coloured := printed(true, status)
	assert.Contains(t, coloured, "\x1b[33mheld\x1b[0m")
	assert.Equal(t, printed(false, status), regexp.MustCompile("\x1b\\[\\d+m").ReplaceAllString(coloured, ""))
}

func TestControlCharactersAreSpelledOut(t *testing.T) {
	const odd = "a\x1b[2J\r\n\x7f\u009b\u202ez"
	s := control.NewStatus(odd, []binder.Binding{{Name: odd, Interface: odd, Reason: odd}}, services.Report{
		Agent:       services.Agent{Address: odd},
		Services:    []services.Service{{ID: odd, Reason: odd, State: services.Held, Changes: []services.Change{{Field: odd, From: odd, To: odd}}}},
		Problems:    []problem.Problem{{Message: odd, Cure: odd}},
		RecentMoves: []services.Move{{ID: odd}},
	})
	var log strings.Builder
	logger := NewTextLog(&log, zap.InfoLevel)
	logger.With(zap.String("id", odd)).Info(odd, zap.Error(errors.New(odd)))
	require.NoError(t, logger.Sync())
	asJSON := printed(false, func(p *Printer) { require.NoError(t, p.JSON(s)) })
	for _, text := range []string{
		printed(false, func(p *Printer) { p.Status(s, now) }), printed(false, func(p *Printer) { p.Plan(s) }), Summary(s), log.String(), asJSON,
		printed(false, func(p *Printer) {
			p.History([]history.Change{{Binding: odd, Events: []history.Event{{Event: odd, Detail: odd, IDs: []string{odd}}}}})
		}),
	} {
		assert.Contains(t, text, `[2J\r\n`)
		assert.NotRegexp(t, "[\x1b\r\x7f\u009b\u202e]", text)
	}
	var decoded control.Status
	require.NoError(t, json.Unmarshal([]byte(asJSON), &decoded))
	assert.Equal(t, odd, decoded.Services[0].ID)
}

func TestTextLog(t *testing.T) {
	var out strings.Builder
	log := NewTextLog(&out, zap.InfoLevel)
	log.Debug("not shown")
	log.With(zap.String("id", "web")).Info("service moved", zap.Int("checks", 2), zap.Duration("took", 5012*time.Microsecond), zap.String("cause", "address change"))
	require.NoError(t, log.Sync())
	assert.Regexp(t, `^[\d-]{10} [\d:.]{12} INFO  service moved  id=web checks=2 took=5ms cause="address change"\n$`, out.String())
}
