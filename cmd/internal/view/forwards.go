package view

import (
	"slices"

	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/registrar/services"
)

func (p *Printer) forwards(s control.Status) {
	var rows [][]span
	all := slices.Concat(s.Services, s.Checks)
	label := labels(all)
	for _, service := range all {
		for _, f := range service.Forwards {
			rows = append(rows, []span{{plain, label(service)}, {plain, string(f.Protocol)}, {plain, f.From.String()}, {plain, f.To.String()}})
		}
	}
	if len(rows) > 0 {
		p.line()
		p.table([]string{"FORWARDED", "PROTOCOL", "FROM", "TO"}, rows)
	}
}

// plannedForwards writes the forwards that s would have after its move.
func (p *Printer) plannedForwards(s services.Service) {
	for _, f := range s.Forwards {
		if len(s.Changes) > 0 {
			p.line(span{green, "    + "}, span{plain, "forward " + f.From.String() + "/" + string(f.Protocol) + " -> "}, span{green, f.To.String()})
		}
	}
}
