package registrar

import (
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// An owner that undoes this many moves within the window is left alone.
const (
	maxReverts   = 3
	revertWindow = time.Hour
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
	// blindCure says how checks that have no definition could be moved.
	blindCure string
	wasSilent bool

	// declared is nil for a service that our configuration lacks.
	declared *declared
	// orphaned is set for a service of our making whose block or file is gone, and orphans holds such checks.
	orphaned bool
	orphans  []string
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

	// A map's order keeps us out of step with an owner that is working through its services.
	for k, s := range subjects {
		switch shortly := rd.began.Add(100 * time.Millisecond); {
		case !r.owners.touched(k):
			briefs = append(briefs, r.brief(rd, o, s, hidden.services[k.id()]))
		case rd.change == nil: // the owner's write asks for a round of its own
		case r.scene().Arrived(s.record.Ties):
			rd.againBy(shortly)
		default:
			rd.finishBy(shortly)
		}
	}
	r.tidied(r.book.Settle())
	if len(hidden.services) == 0 && !hidden.node {
		r.forgetAddresses(rd, o, briefs)
	}
	r.owners.index(o)
	r.health.examine(rd.setup, o, hidden, briefs)
	r.totals.LastSync = rd.began
	return briefs, true
}

func (r *Registrar) dropMissing(rd *round, subjects map[key]*subject, hidden concealed) {
	for k, e := range r.entries {
		missing := subjects[k] == nil && !r.owners.touched(k)
		if missing {
			e.verdicts = nil
		}
		concealed := hidden.services[k.id()] || k.isCheck() && hidden.node
		if missing && e.encoded == nil || rd.lasted(&e.missingSince, missing && !concealed) {
			r.drop(k)
		}
	}
}

func (r *Registrar) brief(rd *round, o *observation, s *subject, concealed bool) *brief {
	e, scene := r.entry(s.key), r.scene()
	b := &brief{subject: s, wasSilent: e.silent, blindCure: o.blindCure()}
	if d, isDeclared := rd.setup.declared[s.key.id()]; isDeclared && !s.key.isCheck() {
		b.declare(scene, rd.setup, d, e.upserted, concealed)
	} else {
		b.tie(scene, rd, o)
		b.findOrphans(rd, o, e)
		b.findRevived(rd, e)
		r.judgeOwner(rd, b)
	}
	b.describe(scene)
	r.remember(e, b.record)
	return b
}

// tie works out the legs of a service that somebody else registered.
func (b *brief) tie(scene follow.Scene, rd *round, o *observation) {
	if b.source == fromFile && o.persisted.Err == nil { // the agent has put the file's version back
		b.record.CopyOf, b.record.Definition = "", nil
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

	fields := b.have.Fields()
	if b.have.InheritsAddress() {
		b.inherits = o.info.Address
		holder, isCurrent := scene.Holder(b.inherits)
		b.inheritsStale = holder != "" && !isCurrent
		if b.inheritsStale && rd.setup.settings.Follow.Inherited {
			fields[0].Addr, b.inheritsStale = b.inherits, false
		}
	}
	legs, reverted := scene.Observed(fields, b.record.Ties, b.record.Unsure)
	b.record.Ties = legs.Ties(nil)
	// Only a write can make a remembered definition true again.
	b.record.Unsure = b.record.Unsure && len(legs) > 0 && b.unstamped && b.record.Definition != nil

	b.record.Reverts = slices.DeleteFunc(slices.Clone(b.record.Reverts), func(t time.Time) bool { return rd.began.Sub(t) > revertWindow })
	if reverted && b.kind != KindFile {
		b.record.Reverts = append(b.record.Reverts, rd.began)
	}
	named := b.have
	if b.key.isCheck() {
		named.ID = b.key.id()
	}
	if b.optOut = rd.setup.optOut(named); b.optOut == "" {
		b.legs = legs
	} else {
		b.inheritsStale = false
	}
}

// findOrphans finds the copies that we made from files of Consul's, which those no longer define.
func (b *brief) findOrphans(rd *round, o *observation, e *entry) {
	wasRead := func(file string) bool {
		return o.files.Err == nil && slices.ContainsFunc(rd.setup.settings.Consul.ConfigDirs, func(dir string) bool {
			return filepath.Clean(dir) == filepath.Dir(file)
		})
	}
	if _, stillOurs := b.fromRecord(); !stillOurs && b.file == "" && b.source != nowhere {
		b.record.CopyOf = "" // somebody has registered it since
	}
	b.record.Made = maps.Clone(b.record.Made)
	var orphans []string
	for id, file := range b.record.Made {
		_, listed := b.listed(id)
		if _, defined := o.files.Checks[id]; b.checkFiles[id] != "" || !listed && b.source == fromDataDir && !defined {
			delete(b.record.Made, id)
		} else if listed && !defined && wasRead(file) {
			orphans = append(orphans, id)
		}
	}
	orphaned := b.record.CopyOf != "" && b.file == "" && wasRead(b.record.CopyOf)
	if condemned := orphaned || len(orphans) > 0; rd.lasted(&e.orphanedSince, condemned) || rd.dry {
		b.orphaned, b.orphans = b.orphaned || orphaned, orphans
	}
}

// revivalDelay lets an owner that removes a service in order to register it anew do so before we would remove it again.
const revivalDelay = 250 * time.Millisecond

// findRevived finds what a write of ours brought back, and nobody has registered since.
func (b *brief) findRevived(rd *round, e *entry) {
	for k, file := range b.stamps {
		switch due := e.revivedAt.Add(revivalDelay); {
		case !slices.Contains(e.revived, file):
		case rd.began.Before(due):
			b.optOut = "its owner has just removed it"
			rd.finishBy(due)
		case k.isCheck():
			b.orphans = append(b.orphans, k.id())
		default:
			b.orphaned = true
		}
	}
}

// judgeOwner decides whether the owner would let a move stand.
func (r *Registrar) judgeOwner(rd *round, b *brief) {
	proxy := rd.setup.settings.ProxyAddress
	b.viewed = proxy != "" && b.record.Proxied
	switch id := b.key.id(); {
	case isNomads(id) && r.nomad.usesProxy() && len(b.record.Reverts) > 0 && b.record.Reverts[len(b.record.Reverts)-1].Equal(rd.began):
		r.changed(r.nomad.lose())
		rd.finishBy(rd.began) // the others were judged too kindly
		r.supersede()
		fallthrough
	case isNomads(id) && (!r.nomad.usesProxy() || isNomadServers(id) && !b.record.Proxied):
		b.contest = "Nomad talks to Consul directly, and would undo a move; " + proxyCure("Nomad's consul.address", proxy)
	case isNomads(id):
		b.viewed = true
		for _, leg := range b.legs {
			r.tidied(r.book.UsedBy(nomadCaller, definition.ParseAddr(leg.Origin)))
		}
	case len(b.record.Reverts) >= maxReverts:
		b.contest = "its owner keeps putting the old address back; " + proxyCure("the owner's Consul address", proxy)
	}
}

func proxyCure(setting, proxy string) string {
	if proxy == "" {
		return "add a proxy block to readdress's config, and point " + setting + " at it"
	}
	return "set " + setting + " to readdress's proxy, " + proxy
}

// forgetAddresses lets go of the former addresses that nothing has named for a while.
func (r *Registrar) forgetAddresses(rd *round, o *observation, briefs []*brief) {
	named := map[netip.Addr]bool{o.info.Address: true, o.info.Bind: true}
	for _, b := range briefs {
		for _, f := range b.have.Fields() {
			named[f.Addr] = true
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
