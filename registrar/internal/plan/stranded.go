package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// strandedChecks finds the checks that should have moved, and can't. With no
// definition to go by, a check's last output is the only word on its target.
func (in *Input) strandedChecks(s *service) (ids []string) {
	for _, c := range s.seen.undefinedChecks {
		target := targetIn(c.Output)
		isWithService := slices.ContainsFunc(s.fields, func(f follow.TrackedField) bool { return f.At == target })
		if in.Host.IsFormer(target) && !isWithService || c.Output == "" && s.memory.Record.Ties.Displaced() {
			ids = append(ids, c.CheckID)
		}
	}
	return ids
}

// targetIn returns the first address in what the agent says of a check, before the workload's own answer.
func targetIn(output string) netip.Addr {
	output, _, _ = strings.Cut(output, "Output:")
	for word := range strings.FieldsFuncSeq(output, func(r rune) bool { return strings.ContainsRune(" \n/\"@", r) }) {
		word = strings.TrimSuffix(word, ":")
		if at, err := netip.ParseAddrPort(word); err == nil {
			return at.Addr().Unmap()
		}
		if addr := definition.ParseAddr(strings.Trim(word, "[]")); addr.IsValid() {
			return addr
		}
	}
	return netip.Addr{}
}

func (in *Input) strandedCure() string {
	switch err := in.Agent.Persisted.Err; {
	case in.Agent.StoresNothing():
		return "an agent in -dev mode stores none, so have the owner register them again, or through the proxy"
	case err != nil:
		return fmt.Sprintf("Consul's data_dir can't all be read (%v); %s", err, in.dataDirCure())
	default:
		return "if they come from Consul's own files, name that folder in consul.config_dirs, or else have the owner register them again"
	}
}
