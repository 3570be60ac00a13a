package view

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

var (
	// states is in the order in which they are listed: what needs a look comes first.
	states      = []services.State{services.Failed, services.Contested, services.Held, services.Pending, services.Current, services.Ignored}
	stateStyles = map[services.State]style{
		services.Failed: red, services.Contested: red, services.Held: yellow, services.Pending: yellow, services.Current: green, services.Ignored: faint,
	}
)

// Status writes what `readdress status` shows.
func (p *Printer) Status(s control.Status, now time.Time) {
	p.problems(s)
	p.setup(s)
	p.line()
	p.bindings(s.Bindings)
	p.services("SERVICE", s.Services)
	p.services("NODE CHECK", s.Checks)
	p.services("ETCD KEY", s.KeyRows())
	p.forwards(s)
	p.line()
	p.lastChange(s.LastChange, now)
	if s.NeedsLook() {
		p.line(span{yellow, "Needs a look: "}, span{plain, tally(s) + "."})
	} else {
		p.line(span{green, "All is current: "}, span{plain, tally(s) + "."})
	}
}

// Summary is the status in one line.
func Summary(s control.Status) string {
	var parts []string
	for _, b := range s.Bindings {
		parts = append(parts, b.Name+": "+place(b))
	}
	parts = append(parts, tally(s))
	if len(s.Problems) > 0 {
		first, _, _ := strings.Cut(s.Problems[0].Message, "\n")
		parts = append(parts, fmt.Sprintf("%.200s", first))
	}
	return escape(strings.Join(parts, "; "))
}

func tally(s control.Status) string {
	text := byState(s.Services, "service")
	if s.WithoutConsul {
		text = byState(s.KeyRows(), "etcd key")
	} else if len(s.Keys) > 0 {
		text += ", " + byState(s.KeyRows(), "etcd key")
	}
	if len(s.Problems) > 0 {
		text += ", " + Count(len(s.Problems), "problem")
	}
	if len(s.Warnings) > 0 {
		text += ", " + Count(len(s.Warnings), "warning")
	}
	return text
}

func byState(list []services.Service, noun string) string {
	var counts []string
	for _, state := range states {
		if n := control.Count(list, state); n > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", n, state))
		}
	}
	if len(counts) == 0 {
		return Count(len(list), noun)
	}
	return Count(len(list), noun) + " (" + strings.Join(counts, ", ") + ")"
}

func place(b control.Binding) string {
	if len(b.Addresses) == 0 {
		return "no address (" + b.Reason + ")"
	}
	return strings.TrimSpace(b.Interface + " " + addresses(b.Addresses))
}

func addresses(list []netip.Addr) string {
	texts := make([]string, len(list))
	for i, addr := range list {
		texts[i] = addr.String()
	}
	return strings.Join(texts, ", ")
}

func (p *Printer) problems(s control.Status) {
	p.withCures(red, "! ", s.Problems)
	p.withCures(yellow, "warning: ", s.Warnings)
}

func (p *Printer) withCures(colour style, sign string, problems []problem.Problem) {
	for _, one := range problems {
		// Only a config's errors are ours to lay out. Another line break could come from a service's name.
		lines := []string{one.Message}
		if one.HasCodeOf(problem.ConfigRefused) {
			lines = strings.Split(one.Message, "\n")
		}
		p.line(span{colour, sign + lines[0]})
		for _, more := range lines[1:] {
			p.line(span{colour, "  " + more})
		}
		p.line(span{bold, "  cure: "}, span{plain, one.Cure})
		if !one.Since.IsZero() {
			p.line(span{faint, "  since " + clock(one.Since)})
		}
		p.line()
	}
}

func (p *Printer) setup(s control.Status) {
	rows := [][]span{{{bold, "readdress"}, {plain, s.Version}}}
	if !s.Agent.Reachable && !s.WithoutConsul {
		rows = append(rows, []span{{bold, "agent"}, {red, s.Agent.Address + ", unreachable"}})
	}
	for _, finding := range s.Setup {
		if finding.Topic != control.InterfaceTopic {
			rows = append(rows, []span{{bold, finding.Topic}, {plain, finding.Detail}})
		}
	}
	p.table([]string{"", ""}, rows)
}

func (p *Printer) bindings(bindings []control.Binding) {
	var rows [][]span
	for _, b := range bindings {
		address, selector := span{plain, addresses(b.Addresses)}, b.Selector
		if len(b.Addresses) == 0 {
			address = span{red, "none"}
		}
		if selector == b.Interface {
			selector = ""
		}
		rows = append(rows, []span{{plain, b.Name}, {plain, cmp.Or(b.Interface, "-")}, address, {plain, selector}, {yellow, b.Reason}})
	}
	p.table([]string{"BINDING", "INTERFACE", "ADDRESS", "SELECTOR", "NOTE"}, rows)
}

func (p *Printer) services(heading string, services []services.Service) {
	if len(services) == 0 {
		return
	}
	var rows [][]span
	label := labels(services)
	for _, s := range byUrgency(services) {
		rows = append(rows, []span{
			{plain, label(s)}, {plain, s.Job}, {plain, shortID(s.Allocation)}, {plain, string(s.Kind)}, {plain, cmp.Or(s.Address, "-")}, {plain, s.OwnerAddress}, {plain, s.PinnedTo},
			{stateStyles[s.State], string(s.State)}, {plain, s.Reason},
		})
	}
	p.line()
	p.table([]string{heading, "JOB", "ALLOCATION", "KIND", "ADDRESS", "OWNER SEES", "PINNED TO", "STATE", "NOTE"}, rows)
}

// labels returns what names each of a list: its name, with its ID if the name and the allocation fit another too.
func labels(list []services.Service) func(services.Service) string {
	type look struct{ name, allocation string }
	alike := map[look]int{}
	for _, s := range list {
		alike[look{s.Name, s.Allocation}]++
	}
	return func(s services.Service) string {
		if s.Name != "" && s.Name != s.ID && alike[look{s.Name, s.Allocation}] > 1 {
			return s.Name + " (" + s.ID + ")"
		}
		return cmp.Or(s.Name, s.ID)
	}
}

// shortID is an allocation's ID as Nomad's own tables have it.
func shortID(id string) string { return id[:min(len(id), 8)] }

func byUrgency(list []services.Service) []services.Service {
	return slices.SortedFunc(slices.Values(list), func(a, b services.Service) int {
		return cmp.Or(slices.Index(states, a.State)-slices.Index(states, b.State), strings.Compare(a.Name, b.Name), strings.Compare(a.ID, b.ID))
	})
}

// rounded keeps the digits of d that a person cares for.
func rounded(d time.Duration) time.Duration {
	if d < time.Second {
		return d.Round(100 * time.Microsecond)
	}
	return d.Round(10 * time.Millisecond)
}

// Progress tells how far a long move is. On a terminal the next line replaces it.
func (p *Printer) Progress(pending int) {
	text := "moving: " + Count(pending, "service") + " to go"
	if !p.terminal {
		p.Linef("%s", text)
		return
	}
	p.overwrite(text)
}

// overwrite replaces the terminal's last line, and lets the next line replace it in turn.
func (p *Printer) overwrite(text string) {
	fmt.Fprint(p.out, "\r\x1b[K", text)
	p.progress = true
}

// Reloaded writes what `readdress reload` shows once the move is over.
func (p *Printer) Reloaded(s control.Status) {
	p.line(span{green, "Config reloaded: "}, span{plain, tally(s) + "."})
	p.bindings(s.Bindings)
	leaving := slices.IndexFunc(s.Warnings, func(w problem.Problem) bool { return w.HasCodeOf(problem.AgentLeaving) })
	isLeaving := leaving >= 0
	// What only waits for the agent is cured by its move.
	s.Services = slices.DeleteFunc(slices.Clone(s.Services), func(s services.Service) bool { return isLeaving && s.WaitsForAgent })
	s.Problems = slices.DeleteFunc(slices.Clone(s.Problems), func(p problem.Problem) bool { return isLeaving && p.HasCodeOf(problem.Inherited) })
	if s.NeedsLook() {
		p.line(span{yellow, "Something needs a look: run `readdress status`."})
	} else if isLeaving {
		p.line(span{bold, "Next: "}, span{plain, s.Warnings[leaving].Cure + "."})
	}
}

// LeftBehind writes why `readdress reload --strict` fails.
func (p *Printer) LeftBehind(s control.Status) {
	isInOrder := func(s services.Service) bool { return s.State == services.Current || s.State == services.Ignored }
	p.services("SERVICE", slices.DeleteFunc(slices.Clone(s.Services), isInOrder))
	p.services("NODE CHECK", slices.DeleteFunc(slices.Clone(s.Checks), isInOrder))
	p.services("ETCD KEY", slices.DeleteFunc(s.KeyRows(), isInOrder))
	p.line()
	p.problems(s)
}
