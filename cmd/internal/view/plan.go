package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

// Plan writes what `readdress plan` shows: each field that would change, and each service that would not.
func (p *Printer) Plan(s control.Status) {
	p.problems(s)
	p.bindings(s.Bindings)
	counts := map[services.State]int{}
	var withAgent int
	var doomed []string
	show := func(noun string, list []services.Service) {
		for _, service := range byUrgency(list) {
			if service.WaitsForAgent && len(service.Changes) == 0 {
				withAgent++
			} else {
				counts[service.State]++
			}
			if service.WouldFailToMove() {
				doomed = append(doomed, service.Label())
			}
			if service.State.NeedsLook() || service.WouldFailToMove() {
				p.line()
				p.diff(noun, service)
				p.plannedForwards(service)
			}
		}
	}
	show("service", s.Services)
	show("check", s.Checks)
	show("key", s.KeyRows())

	totals := []string{fmt.Sprintf("%d to change", counts[services.Pending])}
	if withAgent > 0 {
		totals = append(totals, fmt.Sprintf("%d to move with the agent", withAgent))
	}
	for _, state := range states {
		if state != services.Pending && counts[state] > 0 {
			totals = append(totals, fmt.Sprintf("%d %s", counts[state], state))
		}
	}
	p.line()
	p.line(span{bold, "Plan: "}, span{plain, strings.Join(totals, ", ") + ". "}, span{red, failures(s, doomed)}, span{plain, "Nothing was written."})
}

// failures is the summary's sentence on what a move would leave behind, though it is well now. It is empty if nothing would be.
func failures(s control.Status, services []string) string {
	var parts []string
	if len(services) > 0 {
		parts = append(parts, problem.Some(services))
	}
	has := func(kind problem.Kind) bool {
		return slices.ContainsFunc(slices.Concat(s.Problems, s.Warnings), func(p problem.Problem) bool { return p.HasCodeOf(kind) })
	}
	if has(problem.AgentWouldStick) || has(problem.AgentNotMoved) {
		parts = append(parts, "the Consul agent")
	}
	if len(parts) == 0 {
		return ""
	}
	return "A move would fail for " + strings.Join(parts, ", and for ") + ". "
}

func (p *Printer) diff(noun string, s services.Service) {
	sign, verdict := span{yellow, "~ "}, ""
	switch {
	case s.WouldFailToMove():
		sign, verdict = span{red, "! "}, " would fail to move"
	case s.State != services.Pending:
		sign, verdict = span{stateStyles[s.State], "! "}, " is "+string(s.State)
	}
	about := string(s.Kind)
	if s.Job != "" {
		about += ", job " + s.Job
	}
	p.line(sign, span{bold, fmt.Sprintf("%s %q", noun, s.ID)}, span{plain, " (" + about + ")"}, span{sign.style, verdict})
	if s.Reason != "" {
		p.line(span{faint, "    # " + s.Reason})
	}
	widest := 0
	for _, c := range s.Changes {
		widest = max(widest, columns(c.Field))
	}
	for _, c := range s.Changes {
		field := span{plain, c.Field + strings.Repeat(" ", widest-columns(c.Field)) + " = "}
		from, to := span{red, fmt.Sprintf("%q", c.From)}, span{green, fmt.Sprintf("%q", c.To)}
		switch {
		case c.From == "":
			p.line(span{green, "    + "}, field, to)
		case c.To == "":
			p.line(span{red, "    - "}, field, from)
		default:
			p.line(span{yellow, "    ~ "}, field, from, span{plain, " -> "}, to)
		}
	}
}

// A Resolution is a binding, with the verdict on each address of the host.
type Resolution struct {
	control.Binding
	Candidates []binder.Verdict `json:"candidates"`
}

// Resolutions writes what `readdress resolve` shows.
func (p *Printer) Resolutions(resolutions []Resolution) {
	for i, r := range resolutions {
		if i > 0 {
			p.line()
		}
		if len(r.Addresses) == 0 {
			p.line(span{bold, r.Name + ": "}, span{red, place(r.Binding)})
		} else {
			p.line(span{bold, r.Name + ": "}, span{green, place(r.Binding)})
		}
		var rows [][]span
		for _, v := range r.Candidates {
			address, verdict := "-", span{faint, "passed over"}
			if v.Address.IsValid() {
				address = v.Address.String()
			}
			if v.Picked {
				verdict = span{green, "picked"}
			}
			rows = append(rows, []span{{plain, cmp.Or(v.Interface, "-")}, {plain, address}, verdict, {plain, v.Reason}})
		}
		p.line()
		p.table([]string{"INTERFACE", "ADDRESS", "VERDICT", "WHY"}, rows)
	}
}
