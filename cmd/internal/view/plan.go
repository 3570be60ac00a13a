package view

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/registrar"
)

// Plan writes what `readdress plan` shows: each field that would change, and each service that would not.
func (p *Printer) Plan(s control.Status) {
	p.problems(s)
	p.bindings(s.Bindings)
	counts := map[registrar.State]int{}
	show := func(noun string, list []registrar.Service) {
		for _, service := range byUrgency(list) {
			counts[service.State]++
			if service.State != registrar.Current && service.State != registrar.Ignored {
				p.line()
				p.diff(noun, service)
				p.plannedForwards(service)
			}
		}
	}
	show("service", s.Services)
	show("check", s.Checks)
	totals := []string{fmt.Sprintf("%d to change", counts[registrar.Pending])}
	for _, state := range states {
		if state != registrar.Pending && counts[state] > 0 {
			totals = append(totals, fmt.Sprintf("%d %s", counts[state], state))
		}
	}
	p.line()
	p.line(span{bold, "Plan: "}, span{plain, strings.Join(totals, ", ") + ". Nothing was written."})
}

func (p *Printer) diff(noun string, s registrar.Service) {
	sign, verdict := span{yellow, "~ "}, ""
	if s.State != registrar.Pending {
		sign, verdict = span{stateStyles[s.State], "! "}, " is "+string(s.State)
	}
	about := string(s.Kind)
	if s.Job != "" {
		about += ", job " + s.Job
	}
	p.line(sign, span{bold, fmt.Sprintf("%s %q", noun, s.ID)}, span{plain, " (" + about + ")"}, span{stateStyles[s.State], verdict})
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
