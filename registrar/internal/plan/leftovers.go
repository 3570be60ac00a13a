package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/internal/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// leftovers is what the agent has only through a write of ours, and that nobody wants any more.
type leftovers struct {
	service, sidecar bool
	checks           []string
}

func (l leftovers) any() bool { return l.service || l.sidecar || len(l.checks) > 0 }

// revivalDelay lets an owner that removes a service in order to register it anew do so before we would remove it again.
const revivalDelay = 250 * time.Millisecond

// findRevived finds what a write of ours brought back, and nobody has registered since.
func (in *Input) findRevived(s *service) {
	for k, file := range s.seen.stamps {
		switch due := s.memory.WrittenAt.Add(revivalDelay); {
		case !slices.Contains(s.memory.Revived, file):
		case in.Now.Before(due):
			s.excluded = "its owner has just removed it"
			s.look.finishBy(due)
		case k.IsCheck():
			s.leftovers.checks = append(s.leftovers.checks, k.ID())
		case k == s.key:
			s.leftovers.service = true
		default:
			s.leftovers.sidecar = true
		}
	}
}

func (s *service) removeLeftovers() action {
	live, a := s.seen.live, action{state: Pending}
	switch {
	case s.leftovers.service:
		if made := s.memory.Record.Definition; made != nil && made.Sidecar != nil && live.Sidecar != nil {
			// An old agent forgets, when it reloads, that the sidecar goes with its parent.
			a.write.DropServices = []consul.Removal{removalOf(*made.Sidecar)}
		}
		a.write.DropServices = append(a.write.DropServices, consul.Removal{ID: live.ID, Token: s.ownToken()})
		a.changes = []Change{{Field: definition.AddressPath, From: live.Address()}}
		a.reason = "to be removed, since it is gone from where it was defined"
	case s.leftovers.sidecar:
		a.write.DropServices = []consul.Removal{removalOf(*s.seen.have.Sidecar)}
		a.reason = "its sidecar is to be removed, since its owner has removed it"
	default:
		s.dropChecks(&a, s.seen.have, s.leftovers.checks)
		a.reason = "a check is to be removed, since it is gone from where it was defined"
	}
	return a
}

func removalOf(s definition.Service) consul.Removal { return consul.Removal{ID: s.ID, Token: s.Token} }

// dropChecks makes a remove checks, with the tokens that they have in from.
func (s *service) dropChecks(a *action, from definition.Service, ids []string) {
	for _, id := range ids {
		token := s.ownToken()
		if c, defined := from.Check(id); defined {
			token = c.Token
		}
		a.write.DropChecks = append(a.write.DropChecks, consul.Removal{ID: id, Token: token})
		a.changes = append(a.changes, Change{Field: fmt.Sprintf("Check[%s]", id), From: "registered"})
	}
}

// ownToken returns the token that the service was last registered with.
func (s *service) ownToken() string {
	if remembered := s.memory.Record.Definition; s.seen.source == nowhere && remembered != nil {
		return remembered.Token
	}
	return s.seen.have.Token
}
