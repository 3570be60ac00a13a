package plan

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/consul"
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

// withRevived finds what a write of ours brought back, and nobody has registered since.
func (in *Input) withRevived(s tracked) tracked {
	for k, file := range s.stamps {
		switch due := s.memory.WrittenAt.Add(revivalDelay); {
		case !slices.Contains(s.memory.Revived, file):
		case in.Now.Before(due):
			s.excluded = "its owner has just removed it"
			s.look = s.look.finishBy(due)
		case k.IsCheck():
			s.leftovers.checks = append(s.leftovers.checks, k.ID())
		case k == s.key:
			s.leftovers.service = true
		default:
			s.leftovers.sidecar = true
		}
	}
	return s
}

func (s tracked) removeLeftovers() action {
	live, a := s.live, action{verdict: verdict{state: Pending}}
	switch {
	case s.leftovers.service:
		if made := s.memory.Record.Definition; made != nil && made.Sidecar != nil && live.Sidecar != nil {
			// An old agent forgets, when it reloads, that the sidecar goes with its parent.
			a.write.DropServices = []consul.Removal{removalOf(*made.Sidecar)}
		}
		a.write.DropServices = append(a.write.DropServices, consul.Removal{ID: live.ID, Token: s.ownToken()})
		a.changes = []Change{{Field: definition.AddressPath, From: live.Address()}}
		a.why = "to be removed, since it is gone from where it was defined"
	case s.leftovers.sidecar:
		a.write.DropServices = []consul.Removal{removalOf(*s.have.Sidecar)}
		a.why = "its sidecar is to be removed, since its owner has removed it"
	default:
		a = s.droppingChecks(a, s.have, s.leftovers.checks)
		a.why = "a check is to be removed, since it is gone from where it was defined"
	}
	return a
}

func removalOf(s definition.Service) consul.Removal { return consul.Removal{ID: s.ID, Token: s.Token} }

// droppingChecks returns a with the removal of checks, by the tokens that they have in from.
func (s tracked) droppingChecks(a action, from definition.Service, ids []string) action {
	for _, id := range ids {
		token := s.ownToken()
		if c, defined := from.Check(id); defined {
			token = c.Token
		}
		a.write.DropChecks = append(a.write.DropChecks, consul.Removal{ID: id, Token: token})
		a.changes = append(a.changes, Change{Field: fmt.Sprintf("Check[%s]", id), From: "registered"})
	}
	return a
}

// ownToken returns the token that the service was last registered with.
func (s tracked) ownToken() string {
	if remembered := s.memory.Record.Definition; s.source == nowhere && remembered != nil {
		return remembered.Token
	}
	return s.have.Token
}

// withUndefined finds the copies that we made from files of Consul's, which those no longer define.
func (in *Input) withUndefined(s tracked) tracked {
	record := &s.memory.Record
	if record.CopyOf != "" && s.file == "" && s.source != nowhere {
		if _, stillOurs := record.describing(s.live); !stillOurs {
			record.CopyOf = "" // somebody has registered it since
		}
	}
	record.Made = maps.Clone(record.Made)
	var checks []string
	for _, id := range slices.Sorted(maps.Keys(record.Made)) {
		_, listed := s.listing(id)
		_, defined := in.Agent.Files.Checks[id]
		_, hasCopy := in.Agent.Persisted.Checks[id] // also while a reload leaves it unlisted
		if s.checkFiles[id] != "" || !listed && !hasCopy && s.source == fromDataDir && !defined {
			delete(record.Made, id)
		} else if listed && !defined && in.wasRead(record.Made[id]) {
			checks = append(checks, id)
		}
	}
	whole := record.CopyOf != "" && s.file == "" && in.wasRead(record.CopyOf)
	if !whole && len(checks) == 0 {
		s.memory.UndefinedSince = time.Time{}
		return s
	}
	s.memory.UndefinedSince = cmp.Or(s.memory.UndefinedSince, in.Now)
	if due := s.memory.UndefinedSince.Add(grace); in.Now.Before(due) && !in.DryRun {
		s.look = s.look.by(due)
		return s
	}
	s.leftovers.service, s.leftovers.checks = s.leftovers.service || whole, checks
	return s
}

// wasRead reports that a file's absence from Agent.Files means that it defines nothing.
func (in *Input) wasRead(file string) bool {
	return in.Agent.Files.Err == nil && slices.ContainsFunc(in.Settings.ConfigDirs, func(dir string) bool {
		return path.Clean(dir) == path.Dir(file) || dir == file
	})
}
