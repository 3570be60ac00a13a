package registrar

import (
	"fmt"
	"maps"
	"slices"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/follow"
	"github.com/readdress/readdress/registrar/internal/stored"
)

// A plan is what is to be done about one brief, and why.
type plan struct {
	*brief
	ruling  follow.Ruling
	verdict Service
	// blocked says that a move is due, and that there is no definition to write.
	blocked bool

	// register asks for want to be registered, with the checks in send, and perhaps its sidecar.
	register    bool
	want        definition.Service
	send        map[string]bool
	withSidecar bool
	// keepTags asks for the catalog's tags in place of want's.
	keepTags bool
	// guests are others' checks on a declared service, which are sent along.
	guests []definition.Check
	// retyped holds the checks that must be made anew, or the agent would leave the checker of their old type running.
	retyped []removal
	// These are removed afterwards.
	dropChecks, dropServices []removal

	// revived is filled in by the write: the files of what its owner had removed an instant before.
	revived []stored.Stamp
}

type removal struct{ id, token string }

func (p *plan) writes() bool { return p.register || len(p.dropChecks)+len(p.dropServices) > 0 }

// plan is pure.
func (b *brief) plan(ruling follow.Ruling) *plan {
	p := &plan{brief: b, ruling: ruling, verdict: b.identity()}
	switch {
	case b.declared != nil:
		p.planDeclared()
	case b.orphaned:
		p.dropServices = []removal{{b.live.ID, b.ownToken()}}
		if made := b.record.Definition; made != nil && made.Sidecar != nil && b.live.Sidecar != nil {
			// An old agent forgets, when it reloads, that the sidecar goes with its parent.
			p.dropServices = slices.Insert(p.dropServices, 0, removal{made.Sidecar.ID, made.Sidecar.Token})
		}
		p.verdict.Changes = []Change{{Field: definition.AddressPath, From: b.live.Address()}}
		p.rule(Pending, "to be removed, since it is gone from where it was defined")
	case b.sidecarOrphaned:
		p.dropServices = []removal{{b.have.Sidecar.ID, b.have.Sidecar.Token}}
		p.rule(Pending, "its sidecar is to be removed, since its owner has removed it")
	case len(b.orphans) > 0:
		p.drop(b.have, b.orphans)
		p.rule(Pending, "a check is to be removed, since it is gone from where it was defined")
	case b.optOut != "":
		p.rule(Ignored, b.optOut)
	case len(b.legs) == 0:
		p.rule(b.withoutLegs())
	default:
		p.planMove()
	}
	return p
}

func (p *plan) rule(state State, reason string) { p.verdict.State, p.verdict.Reason = state, reason }

func (p *plan) planMove() {
	p.want = p.have.Moved(p.ruling.Placement)
	moves := len(p.ruling.Placement) > 0
	if moves {
		p.verdict.Changes = changes(p.fields, p.want)
	} else if p.ruling.Held() {
		p.verdict.Changes = changes(p.fields, p.have.Moved(p.legs.ToGoals()))
	}
	switch {
	case p.contest != "" && (len(p.verdict.Changes) > 0 || isNomads(p.key.id())):
		p.ruling = follow.Ruling{}
		p.rule(Contested, p.contest)
	case moves && p.source == nowhere:
		p.blocked = true
		p.rule(Failed, p.unreadable)
	case moves || p.record.Unsure && p.waits == "" && p.source != nowhere:
		p.register, p.send = true, map[string]bool{}
		for _, c := range p.want.AllChecks() {
			had, _ := p.have.Check(c.ID)
			p.send[c.ID] = !c.Equal(had) || p.record.Unsure && len(c.Alone().Fields()) > 0
		}
		p.withSidecar = slices.ContainsFunc(p.legs, func(leg follow.Leg) bool {
			return leg.InSidecar() && (p.ruling.Placement[leg.Path] != "" || p.record.Unsure)
		})
		p.keepTags = p.want.TagsAreExternal()
		p.dropDefaultSidecarChecks()
		p.rule(Pending, p.whyMove())
	default:
		p.rule(p.atRest())
	}
}

// dropDefaultSidecarChecks undoes what the agent adds to a sidecar whose owner had removed all its checks.
func (p *plan) dropDefaultSidecarChecks() {
	if !p.withSidecar || len(p.want.Sidecar.Checks) > 0 {
		return
	}
	for _, id := range definition.DefaultSidecarChecks(p.want.Sidecar.ID) {
		if _, had := p.listed(id); !had {
			p.dropChecks = append(p.dropChecks, removal{id, p.want.Sidecar.Token})
		}
	}
}

// drop plans to remove checks, with the tokens that they have in from.
func (p *plan) drop(from definition.Service, checkIDs []string) {
	for _, id := range checkIDs {
		token := p.ownToken()
		if c, defined := from.Check(id); defined {
			token = c.Token
		}
		p.dropChecks = append(p.dropChecks, removal{id, token})
		p.verdict.Changes = append(p.verdict.Changes, Change{Field: fmt.Sprintf("Check[%s]", id), From: "registered"})
	}
}

// ownToken returns the token that the service was last registered with.
func (b *brief) ownToken() string {
	if b.source == nowhere && b.record.Definition != nil {
		return b.record.Definition.Token
	}
	return b.have.Token
}

// intent returns the record to store before the write: what we make must be known as ours after a crash.
func (p *plan) intent() record {
	rec := p.record
	if !p.register {
		return rec
	}
	rec.Made = maps.Clone(rec.Made)
	for id, sent := range p.send {
		_, isWanted := p.want.Check(id)
		if file, fromFile := p.checkFiles[id]; p.declared != nil && isWanted || sent && fromFile {
			if rec.Made == nil {
				rec.Made = map[string]string{}
			}
			rec.Made[id] = file
		}
	}
	if rec.Declared = p.declared != nil; p.source == fromFile && !rec.Declared {
		rec.CopyOf, rec.Definition = p.file, new(p.have)
	}
	return rec
}

// outcome returns the record to store after the write.
func (p *plan) outcome() record {
	rec := p.intent()
	rec.Made = maps.Clone(rec.Made)
	for _, dropped := range p.dropChecks {
		delete(rec.Made, dropped.id)
	}
	if p.register {
		rec.Ties, rec.Unsure = p.legs.Ties(p.ruling.Placement), false
		if rec.Declared || rec.Definition != nil || len(rec.Made) > 0 {
			rec.Definition = new(p.want) // a copy, or else it would keep the whole plan alive
		}
	}
	return rec
}

// changes lists the address fields in which from and to differ.
func changes(from []definition.Field, to definition.Service) (list []Change) {
	was := map[string]string{}
	for _, f := range from {
		was[f.Path] = f.Shown()
	}
	for _, f := range to.Fields() {
		if f.Shown() != was[f.Path] {
			list = append(list, Change{f.Path, was[f.Path], f.Shown()})
		}
	}
	return list
}
