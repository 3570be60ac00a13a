package plan

import (
	"net/netip"
	"slices"
	"strings"
)

// A Use is what needs an address. The registrar's Use documents the fields.
type Use struct {
	ID         string
	IsCheck    bool
	Fields     []string
	Ports      []uint16
	Inherits   bool
	Unreadable []string
}

// Uses returns all that the agent has on addr, and the problems with ACLs that may hide more. A sidecar counts as part of its parent.
func Uses(in *Input, addr netip.Addr) (uses []Use, hidden []Problem) {
	for k, seen := range in.observe() {
		use := Use{ID: k.ID(), IsCheck: k.IsCheck()}
		for _, f := range seen.fields {
			inherits := f.IsAddress() && f.Host == "" && in.Agent.Info.Address == addr
			if f.Addr == addr {
				use.Fields = append(use.Fields, f.Path)
			}
			if f.Addr == addr || inherits {
				use.Ports, use.Inherits = append(use.Ports, f.Ports()...), use.Inherits || inherits
			}
		}
		for _, c := range seen.undefinedChecks {
			if target := targetIn(c.Output); target == addr {
				use.Fields = append(use.Fields, "Check["+c.CheckID+"]")
			} else if !target.IsValid() {
				use.Unreadable = append(use.Unreadable, c.CheckID)
			}
		}
		if len(use.Fields)+len(use.Unreadable) > 0 || use.Inherits {
			uses = append(uses, use)
		}
	}
	slices.SortFunc(uses, func(a, b Use) int { return strings.Compare(a.ID, b.ID) })
	var d Diagnosis
	(&Round{in: in}).diagnoseACLs(&d)
	return uses, d.Problems
}
