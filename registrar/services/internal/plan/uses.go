package plan

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/readdress/readdress/netwatch"
)

// A Use is a service, or a check of the node, that needs an address or may need it.
type Use struct {
	ID      string
	IsCheck bool
	// Fields names the fields that hold the address, as Change.Field does, and Ports are theirs.
	Fields []string
	Ports  []uint16
	// Fixed names the parts that hold the address and that no move rewrites, such as a script's arguments.
	Fixed []string
	// Inherits says that the service has no address, and that this one is the node's.
	Inherits bool
	// Unreadable holds the IDs of checks whose target can't be learned.
	Unreadable []string
}

// Uses returns all that the agent has on addr. A sidecar counts as part of its parent.
func Uses(in *Input, addr netip.Addr) (uses []Use) {
	for k, seen := range in.observe() {
		use := Use{ID: k.ID(), IsCheck: k.IsCheck()}
		for _, f := range seen.addressFields {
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
		for _, c := range seen.listed {
			if _, isDefined := seen.have.Check(c.CheckID); !isDefined && (c.Type == "script" || c.Type == "docker") {
				use.Unreadable = append(use.Unreadable, c.CheckID)
			}
		}
		texts := seen.have.FixedTexts()
		maps.Copy(texts, seen.live.FixedTexts()) // the listing also has a proxy's central defaults
		for _, path := range slices.Sorted(maps.Keys(texts)) {
			if netwatch.Mentions(texts[path], addr) {
				use.Fixed = append(use.Fixed, path)
			}
		}
		if len(use.Fields)+len(use.Fixed)+len(use.Unreadable) > 0 || use.Inherits {
			uses = append(uses, use)
		}
	}
	slices.SortFunc(uses, func(a, b Use) int { return strings.Compare(a.ID, b.ID) })
	return uses
}
