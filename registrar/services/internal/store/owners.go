package store

import (
	"context"
	"maps"
	"net/netip"
	"time"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/internal/plan"
)

// owners is what is known of the proxy's callers.
type owners struct {
	// writing holds their writes in flight, and busy those that the running round can't have seen whole. Both are by family.
	writing, busy map[plan.Key]bool
	// serviceOf gives a check's service.
	serviceOf map[string]string
	callers   plan.Callers
}

// index notes which service each check belongs to, unless the proxy knows better.
func (o *owners) index(agent *consul.Snapshot) {
	maps.DeleteFunc(o.serviceOf, func(_, service string) bool { return !o.busy[plan.ServiceKey(service).Family()] })
	for service, checks := range agent.Checks {
		for _, c := range checks {
			if _, newer := o.serviceOf[c.CheckID]; !newer && service != "" {
				o.serviceOf[c.CheckID] = service
			}
		}
	}
}

// LockForOwner waits until no other write to k's family runs, and makes that busy for the running round.
func (s *Store) LockForOwner(ctx context.Context, k plan.Key) (unlock func(), err error) {
	family := k.Family()
	release, ok := s.locks.lock(ctx, family)
	if !ok {
		return nil, ctx.Err()
	}
	s.mu.Lock()
	defer s.unlock()
	s.owners.writing[family], s.owners.busy[family] = true, true
	return func() {
		defer release()
		s.mu.Lock()
		defer s.unlock()
		delete(s.owners.writing, family)
	}, nil
}

// PastOf is Past for one key and its family. Moving says that a write of ours may be under way.
func (s *Store) PastOf(k plan.Key) (past plan.Past, moving bool) {
	s.mu.Lock()
	defer s.unlock()
	past = plan.Past{Host: s.host, Memory: map[plan.Key]plan.Memory{}, Nomad: s.nomad, Overview: s.overview}
	for _, k := range []plan.Key{k, k.Family()} {
		if m, isKnown := s.memory[k]; isKnown {
			past.Memory[k] = m
		}
	}
	return past, s.moving
}

// Claims returns the ports that Nomad has given to its services.
func (s *Store) Claims() plan.Claims {
	s.mu.Lock()
	defer s.unlock()
	return plan.ClaimsOf(s.memory)
}

// afterRestart is how long after a restart of the agent a check may be shown with its status from before.
const afterRestart = 5 * time.Minute

// StatusBefore is plan.Past.StatusBefore, for as long as a restart of the agent is recent.
func (s *Store) StatusBefore(c consul.Check) string {
	s.mu.Lock()
	defer s.unlock()
	if time.Since(s.times.RestartedAt) > afterRestart {
		return ""
	}
	return plan.Past{Host: s.host, Memory: s.memory}.StatusBefore(s.keyOf(c), c)
}

// EditsChecks reports whether an owner's list of checks may have to differ from the agent's in more than barriers.
func (s *Store) EditsChecks() bool {
	s.mu.Lock()
	defer s.unlock()
	now := time.Now()
	for _, m := range s.memory {
		if m.View.HidesAny(now) {
			return true
		}
	}
	return now.Sub(s.times.RestartedAt) <= afterRestart
}

// maxCallers bounds how many callers are told apart.
const maxCallers = 256

// Called notes a sign of life from a program that may own services.
func (s *Store) Called(caller string) {
	s.mu.Lock()
	defer s.unlock()
	callers, now := &s.owners.callers, time.Now()
	if _, known := callers.Last[caller]; !known && len(callers.Last) >= maxCallers {
		clear(callers.Last)
		callers.Since = now
	}
	callers.Last[caller] = now
}

// Registered notes the addresses that a caller has sent, and which services its checks belong to.
func (s *Store) Registered(caller string, addresses []netip.Addr, checks []definition.Check) {
	s.mu.Lock()
	defer s.unlock()
	for _, c := range checks {
		if c.ServiceID != "" {
			s.owners.serviceOf[c.ID] = c.ServiceID
		}
	}
	s.setNotes(s.host.UsedBy(caller, addresses), beforeWrite)
}

// Deregistered undoes Registered for checks.
func (s *Store) Deregistered(checkIDs ...string) {
	s.mu.Lock()
	defer s.unlock()
	for _, id := range checkIDs {
		delete(s.owners.serviceOf, id)
	}
}

// KeyOfCheck returns the key of a check's service, or its own if it has none.
func (s *Store) KeyOfCheck(id string) plan.Key {
	s.mu.Lock()
	defer s.unlock()
	if service, known := s.owners.serviceOf[id]; known {
		return plan.ServiceKey(service)
	}
	return plan.CheckKey(id)
}

// SawNomad notes that Nomad has registered through the proxy, and reports whether that is news.
func (s *Store) SawNomad() (isNews bool) {
	s.mu.Lock()
	defer s.unlock()
	return s.setNomad(s.nomad.SeenAt(time.Now()))
}

// NomadSays notes Nomad's own word, and reports whether that changes the trust in it.
func (s *Store) NomadSays(word plan.NomadsWord) (changed bool) {
	s.mu.Lock()
	defer s.unlock()
	return word != s.nomad.Word && s.setNomad(s.nomad.Saying(word, time.Now()))
}

// NomadIsStillThere prolongs the trust in Nomad, if there is any.
func (s *Store) NomadIsStillThere() {
	s.mu.Lock()
	defer s.unlock()
	if s.nomad.UsesProxy() {
		s.nomad = s.nomad.SeenAt(time.Now())
	}
}

// TrustsNomad reports that Nomad is taken to use the proxy.
func (s *Store) TrustsNomad() bool {
	s.mu.Lock()
	defer s.unlock()
	return s.nomad.UsesProxy()
}

// ForgetNomad is for when there is no proxy for Nomad to use.
func (s *Store) ForgetNomad() {
	s.mu.Lock()
	defer s.unlock()
	s.setNomad(plan.Nomad{})
}

func (s *Store) setNomad(nomad plan.Nomad) (changed bool) {
	changed = nomad.UsesProxy() != s.nomad.UsesProxy()
	if changed {
		s.unsaved.note(beforeWrite)
	}
	s.nomad = nomad
	return changed
}
