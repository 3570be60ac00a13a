package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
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
			return fmt.Sprintf("pinned to %s, since its owner put it there before readdress used that interface", f.Pin)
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
	b, family := in.Host.Binding(binding), "an IPv4"
	if len(b.Addresses()) == 0 {
		return fmt.Sprintf("waits for %s to have an address", Label(b))
	}
	switch {
	case like.Is6() && netwatch.IsPrivate(like):
		family = "a unique local IPv6"
	case like.Is6():
		family = "a global IPv6"
	}
	return fmt.Sprintf("waits for %s to have %s address", Label(b), family)
}

const inheritedCure = "restart Consul on the new address, as `readdress move-agent` does, or set follow.inherited = true"

// whereAgentIs describes the agent's address, for one that a binding has left.
func (in *Input) whereAgentIs(addr netip.Addr) string {
	link, _ := in.Host.Network.Find(addr)
	if link.Index == 0 {
		return fmt.Sprintf("the Consul agent's address, %s, which has left this host", addr)
	}
	binding, _ := in.Host.Holder(addr)
	if b := in.Host.Binding(binding); b.Interface != link.Name {
		return fmt.Sprintf("the Consul agent's address, %s, which is on %s, not %s", addr, link.Name, Label(b))
	}
	return fmt.Sprintf("the Consul agent's address, %s, which is no longer the one that readdress picks on %s", addr, link.Name)
}

// whyNotFollowing judges what no move can mend.
func (in *Input) whyNotFollowing(s *service) (State, string) {
	switch {
	case s.inherited.isStale:
		return Failed, fmt.Sprintf("it has no address of its own, so it uses %s; %s", in.whereAgentIs(s.inherited.address), inheritedCure)
	case len(s.stranded) > 0:
		return Failed, fmt.Sprintf("readdress can't read the definitions of these checks, so they stay on the old address: %s; %s", strings.Join(s.stranded, ", "), in.strandedCure())
	case s.goneAddress.IsValid():
		return Failed, fmt.Sprintf("%s has left this host, and is not an address that readdress was told to follow; %s", s.goneAddress, addressGoneCure)
	case s.inherited.address.IsValid():
		return Ignored, "it has no address of its own, so it uses the Consul agent's, and moves when the agent does"
	default:
		return Ignored, in.whyLeftAlone(s)
	}
}

func (in *Input) whyLeftAlone(s *service) string {
	address := s.seen.live.Address()
	if address == "" {
		return "it has no address that readdress could move"
	}
	labels := make([]string, len(in.Host.Bindings))
	for i, b := range in.Host.Bindings {
		labels[i] = Label(b)
	}
	return fmt.Sprintf("%s is not an address that readdress has used for %s, now or earlier, so it is left alone", address, strings.Join(labels, " or "))
}

// whyContested also tells what would keep the service where it is if its owner let it go. To a rehearsal, that is the news.
func (in *Input) whyContested(s *service, guard follow.GuardResult) (State, string) {
	switch {
	case !guard.Held() || guard.Hold.Unknown || in.Settings.Forwards && !in.DryRun: // no forward is tried until it can be moved
		return Contested, s.owner.contests
	case in.DryRun && IsNomads(s.key.ID()):
		return Held, s.whyHeld(guard.Hold) + in.forwardNote(s, guard.Hold)
	default:
		return Contested, fmt.Sprintf("%s; it will then be held, since it answers on %s alone", s.owner.contests, guard.Hold.Answers)
	}
}

func (in *Input) whyMove(s *service, guard follow.GuardResult) string {
	if guard.Held() {
		return fmt.Sprintf("to go back to %s, the only place where it answers", guard.Hold.Answers)
	}
	return strings.TrimSuffix("to be moved; "+in.followed(s), "; ")
}

func (s *service) whyHeld(hold follow.Hold) string {
	if hold.Conflict != "" {
		return fmt.Sprintf("it answers on %s/%s, and on %s that port belongs to the service %s; give one of them another port, or add this one to follow.exclude",
			hold.Answers, hold.Protocol, hold.Goal, hold.Conflict)
	}
	cure := cmp.Or(s.proxyBindCure(hold.Answers.Port()), "make it listen there or on all addresses") + ", and it moves by itself"
	if allocation := AllocationOf(s.key.ID()); allocation != "" { // a restarted task would get the allocation's address again
		cure = fmt.Sprintf("once Nomad's network_interface is the new one, replace the allocation with `nomad alloc stop %s`", allocation)
	}
	return fmt.Sprintf("it answers on %s/%s, but not on %s; %s", hold.Answers, hold.Protocol, hold.Goal, cure)
}

func whyUnknown(hold follow.Hold, err error) string {
	return fmt.Sprintf("readdress can't tell whether a move would cut off %s/%s (%v); it keeps trying, and may need a higher limit on open files", hold.Answers, hold.Protocol, err)
}

// atRest judges a service that follows, and that is not to be written.
func (in *Input) atRest(s *service, guard follow.GuardResult) (State, string) {
	followed, awaited := in.followed(s), in.awaited(s)
	switch {
	case guard.Held():
		return Held, s.whyHeld(guard.Hold) + in.forwardNote(s, guard.Hold)
	case awaited != "":
		return Pending, awaited
	case len(s.stranded) > 0 || s.inherited.isStale || s.goneAddress.IsValid() || followed == "":
		return in.whyNotFollowing(s)
	}
	notes := []string{followed}
	if guard.Silent.IsValid() {
		notes = append(notes, fmt.Sprintf("nothing answers on %s", guard.Silent))
		if s.notForwarded != "" {
			notes = append(notes, "it is not forwarded: "+s.notForwarded)
		}
	}
	if s.owner.reverts != "" {
		notes = append(notes, s.owner.reverts)
	}
	if s.staleFile != "" {
		notes = append(notes, s.staleFile)
	}
	if s.seen.source == nowhere && s.declared == nil {
		notes = append(notes, "if the address changes, its move will fail, because "+in.whyUnreadable(s.key.ID()))
	}
	return Current, strings.Join(notes, "; ")
}
