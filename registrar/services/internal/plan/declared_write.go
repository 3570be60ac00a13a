package plan

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/follow"
)

// actOnDeclared makes the agent's version of a service that of our configuration.
func (in *Input) actOnDeclared(s service, guard follow.GuardResult) action {
	switch block := s.declared.block; {
	case s.declared.stalled:
		return action{verdict: verdict{state: Pending, why: in.waitsFor(block.Binding, netip.Addr{})}}
	case in.Agent.Hidden.Services[s.key.ID()] && s.memory.Registered:
		return action{verdict: verdict{Failed, "readdress's token may not see it", fmt.Sprintf("grant service:read on %q", block.Service.Name())}}
	}
	a := action{verdict: verdict{state: Pending}, guard: guard, want: s.placed(guard.Placement)}
	a.write = s.declaredRegistration(a)
	a.changes = changes(s.addressFields, a.write.Service)
	a = s.droppingUndeclared(a)

	isAway := slices.ContainsFunc(s.fields, func(f follow.TrackedField) bool { return f.At != f.Goal })
	switch {
	case a.write.IsEmpty() && s.excluded != "":
		a.state, a.why = Ignored, s.excluded
	case a.write.IsEmpty():
		a.changes = nil
		if guard.Held() {
			a.changes = changes(a.want.Fields(), s.placed(s.fields.ToGoals()))
		}
		a.verdict = in.atRest(s, guard)
	case !s.exists:
		a.why = "to be registered"
	case isAway || guard.Held():
		a.why = in.whyMove(s, guard)
	default:
		a.why = "to be registered again, as its block has it"
	}
	return a
}

func (s service) declaredRegistration(a action) consul.Write {
	before, isFirst := s.memory.Record.Definition, !s.memory.Registered
	w := consul.Write{Service: a.want, Send: map[string]bool{}, WithSidecar: true}
	for _, c := range a.want.AllChecks() {
		differs := s.checkDiffers(c)
		w.Send[c.ID] = differs || isFirst && !c.IsTTL()
		if live, _ := s.listing(c.ID); differs && live.Type != "" && live.Type != c.Type() {
			w.Retyped = append(w.Retyped, consul.Removal{ID: c.ID, Token: c.Token})
		}
	}
	guests := s.declared.guests
	for i, c := range guests.Moved(a.guard.Placement).Checks {
		if !c.Equal(guests.Checks[i]) {
			w.Service, w.Send[c.ID] = w.Service.With(c), true
		}
	}
	isAsSent := before != nil && before.WithSidecarPort(s.live).Equal(a.want)
	isInDoubt := isFirst || s.memory.Record.Unsure
	w.Register = isInDoubt || !isAsSent || !s.isListedAs(a.want) || len(w.SentChecks()) > 0
	w.KeepTags = w.Register && s.exists && a.want.TagsAreExternal() && before != nil && before.Following(a.want).SameBody(a.want)
	return w
}

func (o observed) isListedAs(want definition.Service) bool {
	if !o.exists || !want.Describes(o.live) {
		return false
	}
	if want.Sidecar == nil || o.live.Sidecar == nil {
		return want.Sidecar == nil
	}
	return cmp.Or(want.Sidecar.Address(), want.Address()) == o.live.Sidecar.Address()
}

// checkDiffers reports that the agent lacks c, or has it in another form.
func (s service) checkDiffers(c definition.Check) bool {
	if _, listed := s.listing(c.ID); !listed || s.isRetyped(c) {
		return true
	}
	had, found := s.have.Check(c.ID)
	if sent, wasSent := s.memory.Record.check(c.ID); wasSent {
		return !sent.Equal(c) || found && !had.Resembles(c) || s.memory.Record.Unsure && !c.IsTTL()
	}
	return !found || !had.Resembles(c) || had.Token != c.Token
}

// droppingUndeclared returns a with the removal of what an earlier version of the block had. Checks that others added stay.
func (s service) droppingUndeclared(a action) action {
	record, want := s.memory.Record, a.want
	before := cmp.Or(record.Definition, &want)
	made := slices.DeleteFunc(slices.Collect(maps.Keys(record.Made)), func(id string) bool { return record.Made[id] != "" })
	surplus := slices.DeleteFunc(slices.Concat(made, defaultChecks(*before), s.addedSidecarChecks(want)), func(id string) bool {
		_, listed := s.listing(id)
		_, wanted := want.Check(id)
		// The agent's default checks for a sidecar have the IDs that its first two would.
		return !listed || wanted || slices.Contains(defaultChecks(want), id)
	})
	slices.Sort(surplus)
	a = s.droppingChecks(a, *before, slices.Compact(surplus))
	if before.Sidecar != nil && want.Sidecar == nil && s.live.Sidecar != nil {
		a.write.DropServices = append(a.write.DropServices, removalOf(*before.Sidecar))
	}
	return a
}

// defaultChecks returns the IDs of the checks that the agent adds when s is registered.
func defaultChecks(s definition.Service) []string {
	if s.Sidecar == nil || len(s.Sidecar.Checks) > 0 {
		return nil
	}
	return definition.DefaultSidecarChecks(s.Sidecar.ID)
}

// addedSidecarChecks returns the IDs under which a current agent adds checks to want's sidecar when it loads that.
func (s service) addedSidecarChecks(want definition.Service) []string {
	if want.Sidecar == nil {
		return nil
	}
	return s.defaultSidecarChecks()
}
