package plan

import (
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/follow"
)

// A tracked is an observed service whose fields are tied to the bindings that they follow.
type tracked struct {
	observed
	kind Kind
	// memory is brought up to date with what was observed.
	memory Memory
	// fields holds those that are to follow a binding. It is empty for a service that is left alone.
	fields follow.TrackedFields
	// declared is nil for a service that our configuration lacks.
	declared *declared
	// excluded says why it is left alone, if it is.
	excluded string
	// reverted says that its owner has undone a move since the last round.
	reverted  bool
	inherited inheritance
	leftovers leftovers
	// staleFile names a file of Consul's that has an old address.
	staleFile string
	// goneAddress is its address if that has left the host, and it follows nothing.
	goneAddress netip.Addr
	look        nextLook
}

// An inheritance is the node's address, for a service that has none of its own.
type inheritance struct {
	address netip.Addr
	// isStale says that it is a former address, and that nothing will be done about that.
	isStale bool
	works   bool
}

// waitsForAgent reports that clients reach the service until the agent is moved, and that this moves the service too.
func (i inheritance) waitsForAgent() bool { return i.isStale && i.works }

// track works out which fields of a service follow which binding.
func (in *Input) track(seen observed) tracked {
	t := tracked{observed: seen, memory: in.Memory[seen.key]}
	if in.pinsHaveExpired(t.memory.Record) {
		t.memory.Record = Record{}
	}
	t.memory.Record.GoneSince, t.memory.MissingSince = time.Time{}, time.Time{}

	if in.Settings.Declares(t.key) {
		t = in.withDeclaredFields(t)
	} else {
		t = in.withKind(t)
		t = in.withOwnersFields(t)
		t = in.withLocalAddress(t)
		t = in.withDoubt(t)
		t = in.withUndefined(t)
		t = in.withRevived(t)
	}
	t = in.withRebinding(t)
	t.memory.Excluded = t.excluded != ""
	t.memory.Record.Claim = t.memory.Record.Claim.renewed(t.key, t.name(), t.fields, in.claimedAt(t.fields))
	return t
}

// withKind is for a service that somebody else registered, or that we declared once.
func (in *Input) withKind(t tracked) tracked {
	record := &t.memory.Record
	if in.fileIsBack(t.observed) {
		record.CopyOf, record.Definition = "", nil
	}
	if record.Declared && t.isTakenOver() {
		*record = Record{}
	}
	record.SidecarHadTCP = t.sidecarHadTCP(record.SidecarHadTCP)

	isFilesCheck := t.key.IsCheck() && len(t.checkFiles)+len(record.Made) > 0
	switch {
	case record.Declared:
		t.kind, t.leftovers.service = KindDeclared, true
	case record.Proxied:
		t.kind = KindProxied
	case t.source == fromFile || record.CopyOf != "" || isFilesCheck:
		t.kind = KindFile
	default:
		t.kind = KindAdopted
	}
	return t
}

// withOwnersFields ties the fields that the owner has given the service, and notes whether the owner has undone a move.
func (in *Input) withOwnersFields(t tracked) tracked {
	if t.kind == KindDeclared {
		return t
	}
	record := &t.memory.Record
	own, inherited := in.inheritance(t.observed)
	fields, reverted := in.Host.Observed(own, record.Ties, record.Unsure)
	fields, t.staleFile = in.comparedWithFiles(t, fields)
	record.Ties = fields.Ties(nil)
	// Only a write can make a remembered definition true again.
	record.Unsure = record.Unsure && len(fields) > 0 && t.hasUnstoredCheck && record.Definition != nil

	t.reverted = reverted && t.kind != KindFile // Consul's reloading its own files is no revert
	record.Reverts = recentReverts(record.Reverts, t.reverted, in.Now)
	if reverted && t.memory.Retry.Failure.why == "" {
		t.memory.Retry = Retry{} // the last write did have its effect
	}

	t.inherited, t.excluded = inherited, in.Settings.excludes(t.key, t.have)
	if t.excluded == "" {
		t.fields = fields
	} else {
		t.inherited.isStale = false
	}
	return t
}

// inheritance returns a service's fields, and what it inherits. With follow.inherited, the node's former address counts as its own.
func (in *Input) inheritance(o observed) ([]definition.Field, inheritance) {
	if !o.have.InheritsAddress() {
		return o.addressFields, inheritance{}
	}
	node := in.Agent.Info.Address
	isFormer := in.Host.IsFormer(node)
	fields := slices.Clone(o.addressFields)
	for i, f := range fields {
		if isFormer && in.Settings.Inherited && f.IsAddress() && f.Host == "" {
			fields[i].Addr = node
		}
	}
	return fields, inheritance{node, isFormer && !in.Settings.Inherited, in.Host.Network.Works(node)}
}

// A LocalAddress is the address that an owner gave its service, at a time when that was on this host.
// Nothing else tells the service from one that was registered for another machine.
type LocalAddress struct {
	Address netip.Addr `json:"address"`
	// Floats says that it is expected to go to another machine, and to come back.
	Floats bool `json:"floats,omitempty"`
}

// withLocalAddress brings Record.Local up to date, and finds a service whose address has gone with no binding to follow.
func (in *Input) withLocalAddress(t tracked) tracked {
	local := &t.memory.Record.Local
	first := slices.IndexFunc(t.addressFields, func(f definition.Field) bool { return f.Addr.IsGlobalUnicast() })
	if first < 0 {
		*local = LocalAddress{}
		return t
	}
	field := t.addressFields[first]
	tie, isTied := t.memory.Record.Ties[field.Path]
	owners := field.Addr
	if isTied {
		owners = definition.ParseAddr(tie.Origin)
	}
	if local.Address != owners {
		*local = LocalAddress{}
	}

	follows := tie.Binding != "" || tie.Pin != ""
	switch link, _ := in.Host.Network.Find(owners); {
	case follows && t.kind != KindAdopted: // it has an owner that we know, so the record is spared
	case link.Index != 0:
		*local = LocalAddress{owners, local.Floats || !follows && slices.Contains(binder.Floating(link), owners)}
	case !follows && !local.Floats && local.Address == field.Addr && t.excluded == "":
		t.goneAddress = field.Addr
	}
	return t
}

// withDoubt brings Record.Doubted up to date. A service that has appeared on an address after that left
// this host may be registered for the address's next holder. The guard then decides whose it is.
func (in *Input) withDoubt(t tracked) tracked {
	was := t.memory.Record.Doubted
	_, isKnown := in.Memory[t.key]
	t.memory.Record.Doubted = netip.Addr{}
	if t.kind == KindProxied || IsNomads(t.key.ID()) {
		return t
	}
	for _, f := range t.fields {
		e := in.Host.Entry(f.At)
		cameAfter := !isKnown && in.Overview.At.After(e.OutSince)
		if (cameAfter || f.At == was) && !e.Listed && in.Host.IsFormer(f.At) && !in.Host.Network.Has(f.At) {
			t.memory.Record.Doubted = f.At
			break
		}
	}
	if !isKnown && t.memory.Record.Doubted.IsValid() {
		t.memory.StartsBy = in.Now.Add(startsAfterMove)
	}
	return t
}
