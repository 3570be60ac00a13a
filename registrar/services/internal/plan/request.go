package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"reflect"
	"time"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/follow"
)

// A Registration is a service, or one check, as its owner sent it to the proxy.
type Registration struct {
	definition.Service
	// ReplacesChecks says that the service's other checks are to go.
	ReplacesChecks bool
}

// Key returns the service that r is or belongs to, or else the node's check that it is.
func (r Registration) Key() Key {
	if r.ID == "" {
		return CheckKey(r.Checks[0].ID)
	}
	return ServiceKey(r.ID)
}

// A Request is to one Registration what a Round is to the whole agent.
type Request struct {
	// Key is where it is remembered. For a sidecar's check, that is with the parent.
	Key Key

	in       *Input
	sent     Registration
	fields   follow.TrackedFields
	excluded string
	// stays says that it is registered where its service is now, and is left to a round to move.
	stays bool
	// claim and rivalry are zero but for a whole service of an allocation.
	claim   Claim
	rivalry rivalry
}

// PrepareRequest works out where the fields of a registration belong. Past.Memory need hold only its key
// and that key's family. CanMove is false while a new address is not stored yet.
func PrepareRequest(now time.Time, settings Settings, past Past, sent Registration, canMove bool) *Request {
	r := &Request{Key: sent.Key(), in: &Input{Now: now, Settings: settings, Past: past, Agent: &consul.Snapshot{}}, sent: sent}
	_, isKnown := past.Memory[r.Key]
	if _, hasParent := past.Memory[r.Key.Family()]; sent.Body == nil && !isKnown && hasParent {
		r.Key = r.Key.Family()
	}
	m := past.Memory[r.Key]
	r.excluded = settings.excludes(sent.Key(), sent.Service)
	if r.excluded != "" || sent.Body == nil && m.Excluded {
		return r
	}
	if r.in.pinsHaveExpired(m.Record) {
		m.Record = Record{}
	}
	r.fields = past.Overview.Ports.WithConflicts(sent.Key().ID(), past.Host.Requested(sent.Fields(), m.Record.Ties))
	isCheckOfUnmovedService := sent.Body == nil && !past.Host.Arrived(m.Record.Ties)
	r.stays = isCheckOfUnmovedService || !canMove
	return r
}

// Claim enters the ports of an allocation's service, and returns the barrier that must be registered with it, if any.
// It must come before Place. Others is called only for such a service.
func (r *Request) Claim(others func() Claims) (barrier definition.Check, needed bool) {
	record := r.in.Memory[r.Key].Record
	if r.sent.Body == nil {
		return barrier, false
	}
	if r.claim = record.Claim.renewed(r.Key, r.sent.Name(), r.fields, r.in.Now); len(r.claim.Ports) == 0 {
		return barrier, false
	}
	record.Claim = r.claim
	r.rivalry = others().rivalry(r.Key, record)
	return portBarrier(r.sent.Service, r.rivalry.keeper), r.rivalry.keeper != Rival{}
}

// Place decides where the registration's fields go.
func (r *Request) Place(probe follow.Probe) follow.GuardResult {
	if r.stays {
		return follow.GuardResult{Placement: r.fields.InPlace()}
	}
	record := r.in.Memory[r.Key].Record
	forwarding := record.Forwarding.ForGuard(r.in.Overview.Forwarded)
	forwarding.Shared = r.rivalry.shared(record, r.fields)
	guard := follow.Guard(follow.Question{Fields: r.fields, Answered: record.Answered, Forwarding: forwarding}, probe)
	guard, _ = r.in.awaitingForward(r.fields, guard)
	return guard
}

// Addresses returns those of the host's that the owner believes in.
func (r *Request) Addresses() (addresses []netip.Addr) {
	for _, f := range r.fields {
		addresses = append(addresses, f.Addr)
	}
	return addresses
}

// IsDeclared reports a registration of a service whose block has the last word. Nothing is remembered of it.
func (r *Request) IsDeclared() bool { return r.in.Settings.Declares(r.Key) }

// AfterWrite returns what is remembered once the agent has taken the registration, given what is now.
// The host may have changed meanwhile. NeedsRound says that this one registration does not tell all that is to be done.
func (r *Request) AfterWrite(m Memory, guard follow.GuardResult, host follow.Host) (_ Memory, needsRound bool) {
	in, placed, before := r.in, r.sent.Moved(guard.Placement), m
	isWhole := placed.Body != nil || r.Key.IsCheck() // and not just one check of a service
	isSidecarsCheck := r.Key != r.sent.Key()
	if m.Record.Declared && placed.Body != nil || in.pinsHaveExpired(m.Record) {
		m.Record = Record{}
	}
	ties := r.fields.Ties(guard.Placement)
	if isSidecarsCheck {
		ties = nil // their paths are the sidecar's own, so the next round ties them
	}
	m.Record.Definition = new(merged(m.Record.Definition, placed, r.Key, r.sent.ReplacesChecks))
	m.Record.Ties = mergedTies(m.Record.Ties, ties, placed)
	m.Record.GoneSince, m.MissingSince, m.Retry = time.Time{}, time.Time{}, Retry{}
	m.StartsBy = later(m.StartsBy, in.Now.Add(startsAfterRegistration))
	if isWhole {
		m.Record.Proxied, m.Record.CopyOf, m.Record.Reverts, m.Excluded = true, "", nil, r.excluded != ""
	}
	if placed.Body != nil {
		m.View = m.View.registered(len(placed.Checks) == 0, in.Now)
		m.Record.Claim = r.claim
	}

	m.Record.Doubted, m.Record.Checks = netip.Addr{}, afterEarlyRuns(m.Record.Checks, placed.AllChecks())
	m.Record.Answered = cmp.Or(guard.Answered, m.Record.Answered)

	s := r.asService(m)
	if isWhole {
		shown := verdict{state: Ignored, why: r.excluded}
		if r.excluded == "" {
			shown = in.atRest(s, guard)
		}
		m.Statuses, m.MayBeSilent = s.statuses(shown, nil), guard.MayBeSilent
	}
	if guard.Watch {
		m.Watch = watchOf(s.question(), guard)
	}

	isAway := !guard.Held() && !m.Excluded && !host.Arrived(m.Record.Ties)
	inheritsFormer := placed.InheritsAddress() && in.Host.IsFormer(in.Overview.NodeAddress)
	isUnclear := isSidecarsCheck || inheritsFormer || guard.Hold.Conflict != "" || guard.Hold.Unknown || len(r.rivalry.ports) > 0
	mayNeedForward := in.Settings.Forwards && len(m.Record.Ties)+len(before.Record.Ties) > 0 // only a round opens one, or learns a published port
	// An owner that only repeats its registration brings a round nothing new.
	leavesWork := (isAway || isUnclear || mayNeedForward) && !reflect.DeepEqual(before.Record, m.Record)
	return m, leavesWork || before.wasStuck()
}

// wasStuck reports a service that the last round could not move.
func (m Memory) wasStuck() bool {
	return len(m.Statuses) > 0 && (m.Statuses[0].State == Failed || m.Statuses[0].State == Contested)
}

// asService returns the service as a round would see it, if the agent had just what m remembers.
func (r *Request) asService(m Memory) service {
	have := *m.Record.Definition
	t := tracked{kind: KindProxied, memory: m}
	t.observed = observed{key: r.Key, exists: true, live: have, have: have, source: fromRecord, addressFields: have.Fields()}
	t.live.Sidecar = nil // the agent fills a sidecar in, so the next round lists it
	if have.InheritsAddress() {
		t.inherited.address = r.in.Overview.NodeAddress
	}
	if !m.Excluded {
		t.fields, _ = r.in.Host.Observed(t.addressFields, m.Record.Ties, false)
	}
	return service{tracked: t, rivalry: r.rivalry, owner: owner{usesProxy: true}, takenPorts: r.in.Overview.Forwarded}
}

// WithoutCheck returns m after its owner has removed one of its checks through the proxy.
func (m Memory) WithoutCheck(id string) Memory {
	if m.Record.Definition != nil && !m.Record.Declared {
		m.Record.Definition = new(m.Record.Definition.Without(func(c definition.Check) bool { return c.ID == id }))
	}
	return m
}

// merged returns what the agent has after a registration: checks and a sidecar that it leaves out stay.
func merged(old *definition.Service, sent definition.Service, k Key, replacesChecks bool) definition.Service {
	switch {
	case k.IsCheck():
		return sent
	case old == nil:
		old = &definition.Service{ID: k.ID()}
	}
	if sent.Body == nil {
		return old.Without(func(c definition.Check) bool { return c.ID == sent.Checks[0].ID }).With(sent.Checks...)
	}
	if sent.Sidecar == nil {
		sent.Sidecar = old.Sidecar
	}
	if replacesChecks {
		return sent
	}
	return sent.With(old.AllChecks()...)
}

// mergedTies keeps the ties of the fields that a registration leaves out.
func mergedTies(old, fresh follow.Ties, sent definition.Service) follow.Ties {
	ties := follow.Ties{}
	maps.Copy(ties, old)
	if sent.Body != nil {
		maps.DeleteFunc(ties, func(path string, _ follow.Tie) bool {
			return !definition.OutlivesRegistration(path, sent.Sidecar != nil)
		})
	}
	for _, f := range sent.Fields() {
		delete(ties, f.Path)
	}
	maps.Copy(ties, fresh)
	return ties
}
