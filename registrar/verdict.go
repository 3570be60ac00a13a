package registrar

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// describe puts into words what b follows, and what it is waiting for.
func (b *brief) describe(scene follow.Scene) {
	for _, leg := range slices.Backward(b.legs) {
		switch {
		case leg.Pin != "":
			b.follows = fmt.Sprintf("pinned to %s, where it was before a binding came there", leg.Pin)
		case leg.Binding != "":
			b.follows = "follows " + label(scene.Binding(leg.Binding))
		}
		if !leg.Goal.IsValid() && leg.Pin != "" {
			b.waits = fmt.Sprintf("waits for an address on %s, to which it is pinned", leg.Pin)
		} else if !leg.Goal.IsValid() {
			b.waits = awaited(scene, leg.Binding, leg.At)
		}
	}
}

func label(b binder.Binding) string {
	if b.Name == binder.Default {
		return cmp.Or(b.Interface, "client_interface")
	}
	return strings.TrimSuffix(fmt.Sprintf("network %q on %s", b.Name, b.Interface), " on ")
}

func awaited(scene follow.Scene, binding string, like netip.Addr) string {
	b, family := scene.Binding(binding), "IPv4"
	if len(b.Addresses()) == 0 {
		return fmt.Sprintf("waits for %s to have an address", label(b))
	}
	if like.Is6() {
		family = "IPv6"
	}
	return fmt.Sprintf("waits for %s to have an %s address", label(b), family)
}

// identity returns the part of a verdict that does not depend on the plan.
func (b *brief) identity() Service {
	v := Service{ID: b.key.id(), Name: b.live.Name(), Kind: b.kind, Address: b.live.Address()}
	if b.key.isCheck() {
		v.Name = b.checks[0].Name
		for _, f := range b.fields {
			v.Address = f.Host
		}
	}
	for _, path := range b.record.Ties.Paths() {
		t := b.record.Ties[path]
		if v.PinnedTo = cmp.Or(v.PinnedTo, t.Pin); b.viewed && t.Displaced() {
			v.OwnerAddress = cmp.Or(v.OwnerAddress, t.Origin, "(none)")
		}
	}
	return v
}

// verdicts returns what a Report lists for p.
func (p *plan) verdicts() []Service {
	if p.key.isCheck() && len(p.record.Ties) == 0 && p.verdict.State == Ignored {
		return nil
	}
	if p.live.Sidecar == nil {
		return []Service{p.verdict}
	}
	v := p.verdict
	v.ID, v.Name, v.Address, v.Changes = p.live.Sidecar.ID, p.live.Sidecar.Name(), p.live.Sidecar.Address(), nil
	v.Reason = fmt.Sprintf("sidecar of %s: %s", p.live.ID, v.Reason)
	return []Service{p.verdict, v}
}

const inheritedCure = "restart Consul on the new address, or set follow.inherited = true"

// withoutLegs judges what no move can mend.
func (b *brief) withoutLegs() (State, string) {
	switch {
	case b.inheritsStale:
		return Failed, fmt.Sprintf("it has no address, and inherits %s, a former one, from the node; %s", b.inherits, inheritedCure)
	case len(b.stranded) > 0:
		return Failed, fmt.Sprintf("these checks have no definition to be read, and stay on the old address: %s; %s", strings.Join(b.stranded, ", "), b.blindCure)
	case b.inherits.IsValid():
		return Ignored, "it has no address, and inherits the node's"
	default:
		return Ignored, "it names no present or former address of a binding"
	}
}

func (p *plan) whyMove() string {
	if p.ruling.Held() {
		return fmt.Sprintf("to go back to %s, the only place where it answers", p.ruling.Hold.Answers)
	}
	return strings.TrimSuffix("to be moved; "+p.follows, "; ")
}

// atRest judges a service that follows, and that is not to be written.
func (p *plan) atRest() (State, string) {
	switch hold := p.ruling.Hold; {
	case hold.Rival != "":
		return Held, fmt.Sprintf("it answers on %s/%s, and on %s that port belongs to the service %s; give one of them another port, or add this one to follow.exclude",
			hold.Answers, hold.Protocol, hold.Goal, hold.Rival)
	case p.ruling.Held():
		return Held, fmt.Sprintf("it answers on %s/%s, but not on %s; make it listen there or on all addresses, and it moves by itself",
			hold.Answers, hold.Protocol, hold.Goal)
	case p.waits != "":
		return Pending, p.waits
	case len(p.stranded) > 0 || p.inheritsStale || p.follows == "":
		return p.withoutLegs()
	}
	notes := []string{p.follows}
	if p.ruling.Silent.IsValid() {
		notes = append(notes, fmt.Sprintf("nothing answers on %s", p.ruling.Silent))
	}
	if p.staleFile != "" {
		notes = append(notes, p.staleFile)
	}
	if p.source == nowhere && p.declared == nil {
		notes = append(notes, "it can't be moved: "+p.unreadable)
	}
	return Current, strings.Join(notes, "; ")
}
