package plan

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// The codes of the warnings about owners that have not heard of a move. The registrar exports them.
const (
	StaleFile = "stale_file"
	Reverting = "reverting"
	Duplicate = "duplicate"
)

func (r *Round) diagnoseOwners(d *Diagnosis) {
	var files []string
	for _, s := range r.services {
		if s.staleFile != "" && len(s.fields) > 0 && !slices.Contains(files, s.staleFile) {
			files = append(files, s.staleFile)
		}
	}
	if len(files) > 0 {
		d.warning(StaleFile, "put the new address in each file, or leave the address out, and run `consul reload`",
			"%s", some(files))
	}
	if ids := r.idsOf(func(s *service) bool { return s.owner.reverts != "" && s.owner.contests == "" && len(s.fields) > 0 }); ids != "" {
		d.warning(Reverting, revertsCure(r.in.Settings.ProxyAddress), "the owners of these services have put the old address back, and each time clients get it for a moment: %s", ids)
	}
}

// diagnoseDuplicates finds the entries that we moved, and whose owner has since registered the same
// service under a new ID. Nomad and Vault make their IDs from their address, and forget the old one.
func (r *Round) diagnoseDuplicates(d *Diagnosis) {
	type instance struct {
		name string
		at   netip.AddrPort
	}
	moved, registered := map[string]instance{}, map[instance]string{}
	for _, s := range r.services {
		tie, isTied := s.memory.Record.Ties[definition.AddressPath]
		if !isTied || s.kind == KindDeclared || len(s.seen.fields) == 0 || s.seen.fields[0].Port == 0 {
			continue
		}
		i := instance{s.name(), netip.AddrPortFrom(tie.At, s.seen.fields[0].Port)}
		if id := s.key.ID(); !tie.Displaced() {
			registered[i] = min(id, cmp.Or(registered[i], id))
		} else if s.kind != KindFile && AllocationOf(id) == "" { // those have an owner that still wants them
			moved[id] = i
		}
	}
	var pairs, commands []string
	for id, i := range moved {
		if successor := registered[i]; successor != "" {
			pairs = append(pairs, id+" (now "+successor+")")
			commands = append(commands, "`consul services deregister -id="+shellWord(id)+"`")
		}
	}
	if len(pairs) > 0 {
		d.warning(Duplicate, "run "+some(commands), "these services were moved, and their owners have registered the same name, address and port under a new ID: %s", some(pairs))
	}
}

// shellWord quotes text, if need be, for a command that the operator will paste.
func shellWord(text string) string {
	if strings.Trim(strings.ToLower(text), "abcdefghijklmnopqrstuvwxyz0123456789_-.:/") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
