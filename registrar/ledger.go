package registrar

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"time"

	"github.com/readdress/readdress/registrar/internal/agent"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/follow"
	"github.com/readdress/readdress/registrar/internal/proxy"
)

// Proxy returns a handler that speaks the agent's HTTP API. It may be served after the first Update.
func (r *Registrar) Proxy() http.Handler { return proxy.New(ledger{r}, r.opts.Log) }

// A ledger is the side of a Registrar that the proxy sees.
type ledger struct{ *Registrar }

func (l ledger) Agent() *agent.Client {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.setup.agent
}

func (l ledger) Called(caller string, isNomad bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.owners.called(caller, time.Now())
	if isNomad && l.nomad.sight(time.Now()) {
		l.changed(true)
		poke(l.now)
	}
}

// inTurn runs an owner's write, and stores what came of it before the owner hears back.
func (l ledger) inTurn(ctx context.Context, k key, write func()) error {
	release, ok := l.turns.take(ctx, k)
	if !ok {
		return ctx.Err()
	}
	l.mu.Lock()
	l.owners.beginWrite(k)
	l.mu.Unlock()
	write()
	l.mu.Lock()
	l.owners.endWrite(k)
	l.mu.Unlock()
	release()

	// The agent has taken the write, so the owner must hear so. The next round reports a failure to save.
	_ = l.save()
	poke(l.soon)
	return nil
}

func (l ledger) Register(ctx context.Context, reg proxy.Registration, send func(definition.Placement) bool) error {
	k := serviceKey(reg.ID)
	if reg.ID == "" {
		k = checkKey(reg.Checks[0].ID)
	}
	isNomad := isNomadClients(k.id())
	if isNomad {
		reg.Caller = nomadCaller
	}
	l.Called(reg.Caller, isNomad)
	return l.inTurn(ctx, k, func() {
		legs, placement := l.place(ctx, k, reg.Service)
		if send(placement) {
			l.noteRegistered(k, reg, legs, placement)
		}
	})
}

// place decides where the fields of an owner's registration go.
func (l ledger) place(ctx context.Context, k key, s definition.Service) (follow.Legs, definition.Placement) {
	l.mu.Lock()
	e := l.entries[k]
	if e == nil && s.Body == nil {
		e = l.entries[k.family()]
	}
	e = cmp.Or(e, &entry{})
	scene, unsaved := l.scene(), l.saved < l.booked
	legs, network := scene.Requested(s.Fields(), e.record.Ties), l.host.Network
	l.occupants.MarkRivals(k.id(), legs)
	optedOut := l.setup.optOut(k, s) != "" || s.Body == nil && e.optedOut
	// A check joins its service, and moves when that does.
	joins := s.Body == nil && !scene.Arrived(e.record.Ties)
	l.mu.Unlock()

	switch {
	case optedOut:
		return nil, nil
	case joins, unsaved && l.save() != nil:
		return legs, legs.InPlace()
	default:
		return legs, follow.Guard(legs, newProbe(ctx, network), false).Placement
	}
}

func (l ledger) noteRegistered(k key, reg proxy.Registration, legs follow.Legs, placement definition.Placement) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range reg.AllChecks() {
		if c.ServiceID != "" {
			l.owners.serviceOf[c.ID] = c.ServiceID
		}
	}
	for _, leg := range legs {
		l.changed(l.book.UsedBy(reg.Caller, leg.Addr))
	}
	placed := reg.Moved(placement)
	if parent := l.entries[k.family()]; placed.Body == nil && l.entries[k] == nil && parent != nil {
		k, legs = k.family(), nil // a sidecar's check, which the next round ties
	}
	if _, isDeclared := l.setup.declaration(k); isDeclared {
		return // its block has the last word
	}
	e := l.entry(k)
	rec := e.record
	if rec.Declared && placed.Body != nil {
		rec = record{}
	}
	rec.Definition = new(merged(rec.Definition, placed, k, reg.ReplacesChecks))
	rec.Ties = mergedTies(rec.Ties, legs.Ties(placement), placed)
	if placed.Body != nil || k.isCheck() {
		rec.Proxied, rec.CopyOf, rec.Reverts = true, "", nil
		e.optedOut = l.setup.optOut(k, placed) != ""
	}
	l.remember(e, rec)
	e.missingSince = time.Time{}
	e.forgetAttempts()
	e.expect(startsAfterRegistration)
	if placed.Body != nil {
		e.reveal(len(placed.Checks) == 0)
	}
}

// merged returns what the agent has after a registration: checks and a sidecar that it leaves out stay.
func merged(old *definition.Service, sent definition.Service, k key, replacesChecks bool) definition.Service {
	switch {
	case k.isCheck():
		return sent
	case old == nil:
		old = &definition.Service{ID: k.id()}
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

func (l ledger) DeregisterService(ctx context.Context, id string, send func() bool) error {
	k := serviceKey(id)
	return l.inTurn(ctx, k, func() {
		if send() {
			l.mu.Lock()
			defer l.mu.Unlock()
			if e := l.entries[k]; e != nil && e.record.Definition != nil {
				for _, c := range e.record.Definition.AllChecks() {
					delete(l.owners.serviceOf, c.ID)
				}
			}
			l.retire(k)
		}
	})
}

func (l ledger) DeregisterCheck(ctx context.Context, id string, send func() bool) error {
	k := checkKey(id)
	l.mu.Lock()
	if service, known := l.owners.serviceOf[id]; known {
		k = serviceKey(service)
	}
	l.mu.Unlock()
	return l.inTurn(ctx, k, func() {
		if !send() {
			return
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.owners.serviceOf, id)
		if e := l.entries[k]; k.isCheck() {
			l.retire(k)
		} else if e != nil && e.record.Definition != nil && !e.record.Declared {
			rec := e.record
			rec.Definition = new(rec.Definition.Without(func(c definition.Check) bool { return c.ID == id }))
			l.remember(e, rec)
		}
	})
}
