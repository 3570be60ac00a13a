package view

import (
	"fmt"

	"github.com/readdress/readdress/cmd/internal/removal"
)

// Removal writes what `readdress can-remove` shows. Blockers come last, where the eye is.
func (p *Printer) Removal(r removal.Report) {
	list := func(colour style, sign string, items []removal.Item) {
		for _, item := range items {
			p.line(span{colour, fmt.Sprintf("%s%s %s: ", sign, item.Kind, item.ID)}, span{plain, item.Reason})
			p.line(span{bold, "  cure: "}, span{plain, item.Cure})
			p.line()
		}
	}
	list(yellow, "warning: ", r.Warnings)
	list(red, "! ", r.Blockers)
	totals := span{plain, Count(len(r.Blockers), "blocker") + ", " + Count(len(r.Warnings), "warning") + "."}
	if len(r.Blockers) > 0 {
		p.line(span{red, fmt.Sprintf("%s is still needed: ", r.Address)}, totals)
	} else {
		p.line(span{green, fmt.Sprintf("%s can be removed: ", r.Address)}, totals)
	}
}
