package view

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/readdress/readdress/cmd/internal/canremove"
)

// Removal writes what `readdress can-remove` shows. Blockers come last, where the eye is.
func (p *Printer) Removal(r canremove.Report) {
	list := func(colour style, sign string, items []canremove.Item) {
		for _, item := range items {
			name := cmp.Or(r.Labels[item.ID], item.ID)
			p.line(span{colour, fmt.Sprintf("%s%s %s: ", sign, item.Kind, name)}, span{plain, item.Reason})
			p.line(span{bold, "  cure: "}, span{plain, item.Cure})
			p.line()
		}
	}
	list(yellow, "warning: ", r.Warnings)
	list(red, "! ", r.Blockers)
	totals := span{plain, Count(len(r.Blockers), "blocker") + ", " + Count(len(r.Warnings), "warning") + "."}
	switch {
	case len(r.Blockers) > 0:
		p.line(span{red, fmt.Sprintf("%s is still needed: ", r.Address)}, totals)
	case slices.ContainsFunc(r.Warnings, func(w canremove.Item) bool { return w.Kind == canremove.Address }): // it may be a typo
		p.line(span{yellow, fmt.Sprintf("%s is not on this host, and nothing needs it: ", r.Address)}, totals)
	default:
		p.line(span{green, fmt.Sprintf("%s can be removed: ", r.Address)}, totals)
	}
}
