package registrar

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// findStranded finds the checks that should have moved, and can't. With no
// definition to go by, a check's last output is the only word on its target.
func (b *brief) findStranded(scene follow.Scene, o *observation) {
	for _, c := range b.blind {
		target := targetIn(c.Output)
		isWithService := slices.ContainsFunc(b.legs, func(leg follow.Leg) bool { return leg.At == target })
		if scene.IsFormer(target) && !isWithService || c.Output == "" && b.record.Ties.Displaced() {
			b.stranded, b.blindCure = append(b.stranded, c.CheckID), o.blindCure()
		}
	}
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

func (o *observation) blindCure() string {
	switch {
	case o.storesNothing():
		return "an agent in -dev mode stores none, so have the owner register them again, or through the proxy"
	case o.persisted.Err != nil:
		return fmt.Sprintf("Consul's data_dir can't all be read (%v); %s", o.persisted.Err, o.dataDirCure())
	default:
		return "if they come from Consul's own files, name that folder in consul.config_dirs, or else have the owner register them again"
	}
}
