package plan

import (
	"cmp"
	"slices"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/follow"
)

// move decides on a service of somebody else's that has fields which follow.
func (in *Input) move(s service, guard follow.GuardResult) action {
	have, moves := s.have, len(guard.Placement) > 0
	a := action{guard: guard, want: have.Moved(guard.Placement)}
	if moves {
		a.changes = changes(s.addressFields, a.want)
	} else if guard.Held() {
		a.changes = changes(s.addressFields, have.Moved(s.fields.ToGoals()))
	}
	mustConfirm := s.memory.Record.Unsure && in.awaited(s.tracked) == "" && s.source != nowhere
	switch {
	case s.owner.contests && (len(a.changes) > 0 || IsNomads(s.key.ID())):
		return action{verdict: in.whyContested(s, guard), changes: a.changes}
	case moves && s.source == nowhere:
		a.verdict, a.unreadable = in.whyUnreadable(s.key.ID()), true
	case moves && definition.ParseAddr(have.Address()).IsUnspecified():
		a.verdict = verdict{Failed, "its address is " + have.Address() + ", which Consul takes from a file but not through its API, so it can't be registered again",
			"in " + cmp.Or(s.file, "that file") + ", give it a real address or none"}
	case moves || mustConfirm || in.strayCheckerIsBehind(s.tracked):
		a.state, a.why, a.write = Pending, in.whyMove(s, guard), s.registration(a)
	default:
		a.verdict = in.atRest(s, guard)
	}
	return a
}

// registration sends only the checks that change, since one that is left out keeps its status and TTL deadline.
func (s service) registration(a action) consul.Write {
	unsure := s.memory.Record.Unsure
	w := consul.Write{Register: true, Service: a.want, Send: map[string]bool{}, KeepTags: a.want.TagsAreExternal(), UseOwnToken: s.source == fromAPI}
	for _, c := range a.want.AllChecks() {
		had, _ := s.have.Check(c.ID)
		w.Send[c.ID] = !c.Equal(had) || unsure && len(c.Alone().Fields()) > 0
	}
	w.WithSidecar = slices.ContainsFunc(s.fields, func(f follow.TrackedField) bool {
		return f.InSidecar() && (a.guard.Placement[f.Path] != "" || unsure)
	})
	if c, has := s.strayChecker(); has {
		w.WithSidecar, w.Send[c.ID], w.Retyped = true, true, []consul.Removal{{ID: c.ID, Token: c.Token}}
	}
	if w.WithSidecar {
		w.DropChecks = s.unwantedSidecarChecks(*a.want.Sidecar)
	}
	return w
}

// expectation returns what the last look before a write must find unchanged.
func (s service) expectation(a action) (expect consul.Expectation) {
	if s.declared != nil { // our own block has the last word, except on others' checks
		for _, c := range s.declared.guests.Checks {
			if file, isStored := s.stamps[CheckKey(c.ID)]; isStored && a.write.Send[c.ID] {
				expect.Files = append(expect.Files, file)
			}
		}
		return expect
	}
	if s.hasUnstoredCheck && !s.memory.Record.Proxied {
		expect.Checks = a.want.Checks
	}
	if a.write.WithSidecar && len(a.write.DropChecks) > 0 && !s.listsChecksOf(a.want.Sidecar.ID) {
		expect.Checkless = a.want.Sidecar.ID
	}
	if s.source != fromDataDir || expect.Checkless != "" {
		expect.Services = s.live.Parts()
	}
	for k, file := range s.stamps {
		expect.Files = append(expect.Files, file)
		if a.write.Register && s.replacesOwners(k, a.write) {
			expect.Replaces = append(expect.Replaces, file)
		}
	}
	return expect
}

// replacesOwners reports that w replaces the file of k. Our copies of the agent's own definitions don't count: a reload removes those, and no owner.
func (s service) replacesOwners(k Key, w consul.Write) bool {
	if k.IsCheck() {
		return w.Send[k.ID()] && s.memory.Record.Made[k.ID()] == ""
	}
	return (k == s.key || w.WithSidecar) && s.file == ""
}
