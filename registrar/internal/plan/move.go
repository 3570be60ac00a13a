package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/readdress/readdress/registrar/internal/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// move decides on a service of somebody else's that has fields which follow.
func (in *Input) move(s *service, guard follow.GuardResult) action {
	have, moves := s.seen.have, len(guard.Placement) > 0
	a := action{guard: guard, want: have.Moved(guard.Placement)}
	if moves {
		a.changes = changes(s.seen.fields, a.want)
	} else if guard.Held() {
		a.changes = changes(s.seen.fields, have.Moved(s.fields.ToGoals()))
	}
	mustConfirm := s.memory.Record.Unsure && in.awaited(s) == "" && s.seen.source != nowhere
	switch {
	case s.owner.contests != "" && (len(a.changes) > 0 || IsNomads(s.key.ID())):
		state, reason := in.whyContested(s, guard)
		return action{state: state, reason: reason, changes: a.changes}
	case moves && s.seen.source == nowhere:
		a.state, a.reason, a.unreadable = Failed, in.whyUnreadable(s.key.ID()), true
	case moves && definition.ParseAddr(have.Address()).IsUnspecified():
		a.state, a.reason = Failed, fmt.Sprintf("its address is %s, which Consul takes from a file but not through its API, so it can't be registered again; in %s, give it a real address or none",
			have.Address(), cmp.Or(s.seen.file, "that file"))
	case moves || mustConfirm || in.strayCheckerIsBehind(s):
		a.state, a.reason, a.write = Pending, in.whyMove(s, guard), s.registration(a)
	default:
		a.state, a.reason = in.atRest(s, guard)
	}
	return a
}

// registration sends only the checks that change, since one that is left out keeps its status and TTL deadline.
func (s *service) registration(a action) consul.Write {
	unsure := s.memory.Record.Unsure
	w := consul.Write{Register: true, Service: a.want, Send: map[string]bool{}, KeepTags: a.want.TagsAreExternal(), UseOwnToken: s.seen.source == fromAPI}
	for _, c := range a.want.AllChecks() {
		had, _ := s.seen.have.Check(c.ID)
		w.Send[c.ID] = !c.Equal(had) || unsure && len(c.Alone().Fields()) > 0
	}
	w.WithSidecar = slices.ContainsFunc(s.fields, func(f follow.TrackedField) bool {
		return f.InSidecar() && (a.guard.Placement[f.Path] != "" || unsure)
	})
	if c, has := s.strayChecker(); has {
		w.WithSidecar, w.Send[c.ID], w.Retyped = true, true, []consul.Removal{{ID: c.ID, Token: c.Token}}
	}
	if w.WithSidecar {
		w.DropChecks = s.seen.unwantedSidecarChecks(*a.want.Sidecar)
	}
	return w
}
