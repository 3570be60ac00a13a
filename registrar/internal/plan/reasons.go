package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// Label names a binding as the operator knows it.
func Label(b binder.Binding) string {
	if b.Name == binder.Default {
		return cmp.Or(b.Interface, "client_interface")
	}
	return strings.TrimSuffix(fmt.Sprintf("network %q on %s", b.Name, b.Interface), " on ")
}

// followed says what s follows.
func (in *Input) followed(s *service) string {
	for _, f := range s.fields {
		switch {
		case f.Pin != "":
			return fmt.Sprintf("pinned to %s, where it was before a binding came there", f.Pin)
		case f.Binding != "":
			return "follows " + Label(in.Host.Binding(f.Binding))
		}
	}
	return ""
}

// awaited says which address s lacks, if it lacks one.
func (in *Input) awaited(s *service) string {
	for _, f := range s.fields {
		switch {
		case f.Goal.IsValid():
		case f.Pin != "":
			return fmt.Sprintf("waits for an address on %s, to which it is pinned", f.Pin)
		default:
			return in.waitsFor(f.Binding, f.At)
		}
	}
	return ""
}

func (in *Input) waitsFor(binding string, like netip.Addr) string {
	b, family := in.Host.Binding(binding), "IPv4"
	if len(b.Addresses()) == 0 {
		return fmt.Sprintf("waits for %s to have an address", Label(b))
	}
	if like.Is6() {
		family = "IPv6"
	}
	return fmt.Sprintf("waits for %s to have an %s address", Label(b), family)
}

const inheritedCure = "restart Consul on the new address, or set follow.inherited = true"

// whyNotFollowing judges what no move can mend.
func (in *Input) whyNotFollowing(s *service) (State, string) {
	switch {
	case s.inherited.isStale:
		return Failed, fmt.Sprintf("it has no address, and inherits %s, a former one, from the node; %s", s.inherited.address, inheritedCure)
	case len(s.stranded) > 0:
		return Failed, fmt.Sprintf("these checks have no definition to be read, and stay on the old address: %s; %s", strings.Join(s.stranded, ", "), in.strandedCure())
	case s.inherited.address.IsValid():
		return Ignored, "it has no address, and inherits the node's"
	default:
		return Ignored, "it names no present or former address of a binding"
	}
}

func (in *Input) whyMove(s *service, guard follow.GuardResult) string {
	if guard.Held() {
		return fmt.Sprintf("to go back to %s, the only place where it answers", guard.Hold.Answers)
	}
	return strings.TrimSuffix("to be moved; "+in.followed(s), "; ")
}

func whyHeld(hold follow.Hold) string {
	if hold.Conflict != "" {
		return fmt.Sprintf("it answers on %s/%s, and on %s that port belongs to the service %s; give one of them another port, or add this one to follow.exclude",
			hold.Answers, hold.Protocol, hold.Goal, hold.Conflict)
	}
	return fmt.Sprintf("it answers on %s/%s, but not on %s; make it listen there or on all addresses, and it moves by itself", hold.Answers, hold.Protocol, hold.Goal)
}

func whyUnknown(hold follow.Hold, err error) string {
	return fmt.Sprintf("readdress can't tell whether a move would cut off %s/%s (%v); it keeps trying, and may need a higher limit on open files", hold.Answers, hold.Protocol, err)
}

// atRest judges a service that follows, and that is not to be written.
func (in *Input) atRest(s *service, guard follow.GuardResult) (State, string) {
	followed, awaited := in.followed(s), in.awaited(s)
	switch {
	case guard.Held():
		return Held, whyHeld(guard.Hold)
	case awaited != "":
		return Pending, awaited
	case len(s.stranded) > 0 || s.inherited.isStale || followed == "":
		return in.whyNotFollowing(s)
	}
	notes := []string{followed}
	if guard.Silent.IsValid() {
		notes = append(notes, fmt.Sprintf("nothing answers on %s", guard.Silent))
	}
	if s.staleFile != "" {
		notes = append(notes, s.staleFile)
	}
	if s.seen.source == nowhere && s.declared == nil {
		notes = append(notes, "it can't be moved: "+in.whyUnreadable(s.key.ID()))
	}
	return Current, strings.Join(notes, "; ")
}
