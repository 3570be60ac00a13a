package view

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/readdress/readdress/cmd/internal/fleet"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/problem"
)

// FleetProgress tells a terminal how far `readdress fleet` is, and takes that back at the end.
func (p *Printer) FleetProgress(done, total int) {
	switch {
	case !p.terminal:
	case done < total:
		p.overwrite(fmt.Sprintf("reading the catalog: %d of %s", done, Count(total, "service name")))
	default:
		p.overwrite("")
	}
}

// Fleet writes what `readdress fleet` shows. The last line is the total.
func (p *Printer) Fleet(r fleet.Report) {
	var nodes, services, unhealthy [][]span
	for _, e := range r.Nodes {
		nodes = append(nodes, []span{{plain, e.Node}, {yellow, e.Address}, {plain, nodeNote(e)}})
	}
	for _, e := range r.Services {
		services = append(services, []span{{plain, e.Name}, {plain, e.Node}, {yellow, e.Address}, {plain, idNote(e.ID, e.Name)}, {plain, fieldNote(e.Field)}})
	}
	unhealthyNodes := 0
	for _, f := range r.Unhealthy {
		if f.ID == "" {
			unhealthyNodes++
		}
		unhealthy = append(unhealthy, []span{
			{plain, cmp.Or(f.Name, "(the node)")}, {plain, f.Node}, {plain, idNote(f.ID, f.Name)}, {red, strings.Join(f.Checks, ", ")},
		})
	}
	p.section([]string{"NODE", "ADDRESS", "NOTE"}, nodes)
	p.section([]string{"SERVICE", "NODE", "ADDRESS", "ID", "NOTE"}, services)
	p.section([]string{"UNHEALTHY", "NODE", "ID", "CRITICAL CHECKS"}, unhealthy)
	for _, ph := range r.Placeholders {
		p.line(span{yellow, fmt.Sprintf("warning: %s stands in for %s on %s. If that host has died, run: %s",
			ph.Node, ph.For, ph.Address, consul.RemoveNodeCommand(ph.Node))})
	}
	for _, gap := range r.Gaps {
		p.line(span{yellow, "warning: " + gap})
	}

	where := strings.Trim(fmt.Sprint(r.Prefixes), "[]")
	health := fmt.Sprintf(" Unhealthy: %s and %s.", Count(unhealthyNodes, "node"), Count(len(r.Unhealthy)-unhealthyNodes, "service"))
	switch {
	case r.Remains():
		p.line(span{yellow, "Still in " + where + ": "}, span{plain, Count(len(r.Nodes), "node") + " and " + Count(len(r.Services), "service") + "." + health})
	case len(r.Gaps) > 0:
		p.line(span{yellow, "Nothing was seen in " + where + ", but the answer is incomplete."}, span{plain, health})
	default:
		p.line(span{green, "Nothing is left in " + where + "."}, span{plain, health})
	}
}

// section is a table and a blank line, or nothing if there are no rows.
func (p *Printer) section(headings []string, rows [][]span) {
	if len(rows) > 0 {
		p.table(headings, rows)
		p.line()
	}
}

func idNote(id, name string) string {
	if id == name {
		return ""
	}
	return id
}

func nodeNote(e fleet.Entry) string {
	switch {
	case e.Status == "left" || e.Status == "failed":
		return fmt.Sprintf("it has %s; start its agent, or if it is gone for good, run `consul force-leave -prune %s`", e.Status, problem.ShellWord(e.Node))
	case e.Field == "Member.Addr":
		return "gossip has it there, and the catalog does not"
	default:
		return fieldNote(e.Field)
	}
}

func fieldNote(field string) string {
	switch field {
	case "Address":
		return ""
	case "Node.Address":
		return "it uses its node's address"
	default:
		return "in " + field
	}
}
