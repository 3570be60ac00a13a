package registrar

import (
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// A brief is a subject, and all that the bindings and the past say about it. It needs no lock.
type brief struct {
	*subject
	kind Kind
	legs follow.Legs
	// follows and waits say what it follows, and which address it lacks.
	follows, waits string
	// optOut and contest each say why it must not be moved.
	optOut, contest string
	// inherits is the node's address for a service that has none, and inheritsStale says that is a former one.
	inherits      netip.Addr
	inheritsStale bool
	// viewed says that its owner sees it through the proxy.
	viewed bool
	// stranded holds the checks that have no definition and are on a former address, and blindCure says how they could be moved.
	stranded  []string
	blindCure string
	// staleFile names a file of Consul's that has an old address.
	staleFile           string
	wasSilent, reverted bool

	// declared is nil for a service that our configuration lacks.
	declared *declared
	// orphaned is set for a service of our making whose block or file is gone, and orphans holds such checks.
	orphaned, sidecarOrphaned bool
	orphans                   []string
}

// unlisted returns the services that we have a record of and the agent does not list.
func (r *Registrar) unlisted(o *observation) (ids []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for k, e := range r.entries {
		if _, listed := o.services[k.id()]; !listed && !k.isCheck() && e.encoded != nil {
			ids = append(ids, k.id())
		}
	}
	return ids
}

// review brings the records in line with an observation. It declines if that was made for an earlier host.
func (r *Registrar) review(rd *round, o *observation, hidden concealed) (briefs []*brief, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if rd.superseded.Err() != nil {
		return nil, false
	}
	subjects := o.subjects(func(k key) record {
		if e := r.entries[k]; e != nil {
			return e.record
		}
		return record{}
	})
	for id := range rd.setup.declared {
		if k := serviceKey(id); subjects[k] == nil {
			subjects[k] = &subject{key: k, record: r.entry(k).record}
		}
	}
	r.noteNomad(rd, subjects)
	r.dropMissing(rd, subjects, hidden)

	seenAll := true
	// A map's order keeps us out of step with an owner that is working through its services.
	for k, s := range subjects {
		if !r.owners.touched(k) {
			briefs = append(briefs, r.brief(rd, o, s, hidden.services[k.id()]))
			continue
		}
		if holder, _ := r.scene().Holder(definition.ParseAddr(s.live.Address())); holder != "" && len(s.record.Ties) == 0 {
			seenAll = false
		}
		switch shortly := rd.began.Add(100 * time.Millisecond); {
		case rd.change == nil: // the owner's write asks for a round of its own
		case r.scene().Arrived(s.record.Ties):
			rd.againBy(shortly)
		default:
			rd.finishBy(shortly)
		}
	}
	r.tidied(seenAll && r.book.Settle())
	r.findRivals(briefs)
	if len(hidden.services) == 0 && !hidden.all && !hidden.node {
		r.forgetAddresses(rd, o, briefs)
	}
	r.owners.index(o)
	r.health.examine(rd.setup, o, hidden, briefs)
	r.totals.LastSync = rd.began
	return briefs, true
}

func (r *Registrar) findRivals(briefs []*brief) {
	r.occupants = follow.Occupants{}
	for _, b := range briefs {
		r.occupants.Add(b.key.id(), b.legs)
	}
	for _, b := range briefs {
		r.occupants.MarkRivals(b.key.id(), b.legs)
	}
}

func (r *Registrar) dropMissing(rd *round, subjects map[key]*subject, hidden concealed) {
	for k, e := range r.entries {
		missing := subjects[k] == nil && !r.owners.touched(k)
		if missing {
			e.verdicts = nil
		}
		concealed := hidden.services[k.id()] || k.isCheck() && hidden.node
		gone := missing && e.encoded == nil || rd.lasted(&e.missingSince, missing && !concealed)
		if gone && rd.began.Sub(e.missingSince) > rd.setup.settings.Follow.ForgetAfter {
			r.drop(k)
		} else if gone {
			r.retire(k)
		}
	}
}

func (r *Registrar) brief(rd *round, o *observation, s *subject, concealed bool) *brief {
	e, scene := r.entry(s.key), r.scene()
	b := &brief{subject: s, wasSilent: e.silent}
	if d, isDeclared := rd.setup.declaration(s.key); isDeclared {
		b.declare(scene, rd.setup, d, e.upserted, concealed)
	} else {
		b.tie(scene, rd, o)
		b.findOrphans(rd, o, e)
		b.findRevived(rd, e)
		r.judgeOwner(rd, b)
	}
	b.describe(scene)
	b.findStranded(scene, o)
	e.optedOut = b.optOut != ""
	r.remember(e, b.record)
	return b
}

// tie works out the legs of a service that somebody else registered.
func (b *brief) tie(scene follow.Scene, rd *round, o *observation) {
	if _, hasCopy := o.persisted.Services[b.live.ID]; b.source == fromFile && o.persisted.Err == nil && !hasCopy {
		b.record.CopyOf, b.record.Definition = "", nil // the agent has put the file's version back
	}
	if b.record.Declared && b.isTakenOver() {
		b.record = record{}
	}
	switch {
	case b.record.Declared:
		b.kind, b.orphaned = KindDeclared, true
		return
	case b.record.Proxied:
		b.kind = KindProxied
	case b.source == fromFile || b.record.CopyOf != "" || b.key.isCheck() && len(b.checkFiles)+len(b.record.Made) > 0:
		b.kind = KindFile
	default:
		b.kind = KindAdopted
	}

	fields := b.fields
	if b.have.InheritsAddress() {
		b.inherits = o.info.Address
		b.inheritsStale = scene.IsFormer(b.inherits)
		if b.inheritsStale && rd.setup.settings.Follow.Inherited {
			fields, b.inheritsStale = slices.Clone(fields), false
			for i, f := range fields {
				if f.IsAddress() && f.Host == "" {
					fields[i].Addr = b.inherits
				}
			}
		}
	}
	legs, reverted := scene.Observed(fields, b.record.Ties, b.record.Unsure)
	b.compareWithFiles(o, legs)
	b.record.Ties = legs.Ties(nil)
	// Only a write can make a remembered definition true again.
	b.record.Unsure = b.record.Unsure && len(legs) > 0 && b.unstamped && b.record.Definition != nil

	b.countReverts(reverted, rd.began)

	if b.optOut = rd.setup.optOut(b.key, b.have); b.optOut == "" {
		b.legs = legs
	} else {
		b.inheritsStale = false
	}
}

// forgetAddresses lets go of the former addresses that nothing has named for a while.
func (r *Registrar) forgetAddresses(rd *round, o *observation, briefs []*brief) {
	named := map[netip.Addr]bool{o.info.Address: true, o.info.Bind: true}
	for _, b := range briefs {
		for _, f := range b.fields {
			named[f.Addr] = true
		}
		if b.declared != nil {
			for _, f := range b.declared.service.Fields() {
				named[f.Addr] = true
			}
		}
		for _, t := range b.record.Ties {
			if b.viewed || b.kind == KindProxied || b.kind == KindFile {
				named[definition.ParseAddr(t.Origin)] = true
			}
		}
	}
	r.tidied(r.book.Forget(func(addr netip.Addr, k follow.Known) bool {
		link, _ := rd.host.Network.Find(addr)
		return named[addr] || link.Index != 0 || slices.ContainsFunc(k.Callers, r.stillCalls)
	}, rd.setup.settings.Follow.ForgetAfter, rd.began))
}
