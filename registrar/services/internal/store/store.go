// Package store holds what the registrar remembers, behind its own lock, and saves what
// has changed of it. It decides nothing: each change is a value from package plan.
package store

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/follow"
	"github.com/readdress/readdress/registrar/services/internal/plan"
)

// A Store is safe for concurrent use. What it hands out is never changed afterwards.
type Store struct {
	// troubled is told of each service that newly needs a look.
	troubled func(plan.Status)
	disk     disk
	locks    locks
	// watching holds a signal that a watch has been set.
	watching chan struct{}

	mu       sync.Mutex // guards the rest, and is held across no I/O
	host     follow.Host
	memory   map[plan.Key]plan.Memory
	overview plan.Overview
	nomad    plan.Nomad
	moves    []Move
	times    times
	// moving is set from before a move's first write until its results are in memory.
	moving bool
	// epoch counts the new bindings and settings, each of which outdates the running round.
	epoch   uint64
	watched map[plan.Key]bool
	owners  owners
	unsaved unsaved
	// news is what troubled is to be told once mu is released.
	news []plan.Status
}

// A Move is one service's change of address.
type Move struct {
	Time  time.Time `json:"time"`
	ID    string    `json:"id"`
	From  string    `json:"from"`
	To    string    `json:"to"`
	Cause string    `json:"cause"`
	// TookSeconds runs from the cause to the agent's answer.
	TookSeconds float64 `json:"took_seconds"`
}

// maxMoves is how many recent moves are kept.
const maxMoves = 20

func (s *Store) unlock() {
	news := s.news
	s.news = nil
	s.mu.Unlock()
	for _, status := range news {
		s.troubled(status)
	}
}

// SetHost enters the host's addresses. Moved reports that a binding is on an address or link other than its last.
func (s *Store) SetHost(host binder.Host) (moved bool) {
	s.mu.Lock()
	defer s.unlock()

	s.host.Host = host
	if s.times.Outlived.IsZero() { // a first start is no change
		s.times.Outlived = host.History.ChangedAt()
	}
	movedAt := host.History.MovedAt()
	if movedAt.Equal(s.times.MovedAt) {
		return false
	}
	s.unsaved.note(beforeWrite)
	s.times.MovedAt, s.moving, s.unsaved.addresses = movedAt, true, s.unsaved.version
	return true
}

// Restarting notes that the agent is about to be restarted, and which of its checks are healthy until then.
func (s *Store) Restarting(checks map[string]consul.Check, now time.Time) {
	s.mu.Lock()
	defer s.unlock()

	for _, c := range checks {
		if k := s.keyOf(c); definition.IsDefined(c.CheckID) {
			s.put(k, s.memory[k].WithHealthy(c), true)
		}
	}
	s.times.RestartedAt = now
	s.unsaved.note(beforeWrite)
}

// keyOf returns the key under which a check is remembered. The caller holds s.mu.
func (s *Store) keyOf(c consul.Check) plan.Key {
	if c.ServiceID == "" {
		return plan.CheckKey(c.CheckID)
	}
	k := plan.ServiceKey(c.ServiceID)
	if _, isKnown := s.memory[k]; !isKnown {
		return k.Family()
	}
	return k
}

// Host returns the host's addresses, now and earlier.
func (s *Store) Host() follow.Host {
	s.mu.Lock()
	defer s.unlock()
	return s.host
}

// StartAfresh outdates the running round, and gives every service a new chance.
func (s *Store) StartAfresh(newAddress bool) {
	s.mu.Lock()
	defer s.unlock()
	s.epoch++
	for k, m := range s.memory {
		s.put(k, m.Afresh(newAddress), true)
	}
}

// Update is one transaction on one key. Change must not block; the key is forgotten unless it says to keep it.
func (s *Store) Update(k plan.Key, change func(plan.Memory) (_ plan.Memory, keep bool)) {
	s.mu.Lock()
	defer s.unlock()
	m, keep := change(s.memory[k])
	s.put(k, m, keep)
}

// All returns what is remembered of each key.
func (s *Store) All() map[plan.Key]plan.Memory {
	s.mu.Lock()
	defer s.unlock()
	return maps.Clone(s.memory)
}

// LiveServices returns the IDs of the services that the agent is thought to have.
func (s *Store) LiveServices() (ids []string) {
	s.mu.Lock()
	defer s.unlock()
	for k, m := range s.memory {
		if !k.IsCheck() && m.Record.IsLive() {
			ids = append(ids, k.ID())
		}
	}
	return ids
}

// Ties returns the addresses of this host that services are on, and the links that they are pinned to.
func (s *Store) Ties() (addresses map[netip.Addr]bool, pins map[string]bool) {
	s.mu.Lock()
	defer s.unlock()
	addresses, pins = map[netip.Addr]bool{}, map[string]bool{}
	for _, m := range s.memory {
		addresses[m.Record.Local.Address] = true
		for _, t := range m.Record.Ties {
			addresses[t.At], pins[t.Pin] = true, true
		}
	}
	return addresses, pins
}

// AddMove notes a move, and drops the oldest.
func (s *Store) AddMove(move Move) {
	s.mu.Lock()
	defer s.unlock()
	s.moves = slices.Concat(s.moves[max(0, len(s.moves)+1-maxMoves):], []Move{move})
	s.unsaved.note(whenever)
}

// Moves returns the recent moves, oldest first.
func (s *Store) Moves() []Move {
	s.mu.Lock()
	defer s.unlock()
	return s.moves
}

// Watched returns the memory of each key that has a watch, and a channel that fires when one is set.
func (s *Store) Watched() (_ map[plan.Key]plan.Memory, more <-chan struct{}) {
	s.mu.Lock()
	defer s.unlock()
	watched := make(map[plan.Key]plan.Memory, len(s.watched))
	for k := range s.watched {
		watched[k] = s.memory[k]
	}
	return watched, s.watching
}

// EndWatch ends a watch of k's, unless it has been replaced.
func (s *Store) EndWatch(k plan.Key, watch *plan.Watch) {
	s.mu.Lock()
	defer s.unlock()
	if m := s.memory[k]; m.Watch == watch {
		m.Watch = nil
		s.put(k, m, true)
	}
}

// put is the one way in which memory changes. The caller holds s.mu.
func (s *Store) put(k plan.Key, m plan.Memory, keep bool) {
	old := s.memory[k]
	if keep {
		s.memory[k] = m
	} else {
		m = plan.Memory{}
		delete(s.memory, k)
	}
	if !sameRecord(old.Record, m.Record) {
		s.unsaved.records[k] = true
		s.unsaved.note(beforeWrite)
	}
	delete(s.watched, k)
	if m.Watch != nil {
		s.watched[k] = true
		select {
		case s.watching <- struct{}{}:
		default:
		}
	}
	if now := first(m.Statuses); now.State.IsTrouble() && now.State != first(old.Statuses).State {
		s.news = append(s.news, now)
	}
}

// sameRecord may take two equal records for different, which only costs their encoding.
func sameRecord(a, b plan.Record) bool {
	sameTies := maps.Equal(a.Ties, b.Ties)
	a.Ties, b.Ties = nil, nil
	return sameTies && reflect.DeepEqual(a, b)
}

func first(statuses []plan.Status) (status plan.Status) {
	if len(statuses) > 0 {
		return statuses[0]
	}
	return status
}

// setNotes needs s.mu.
func (s *Store) setNotes(notes follow.Notes, when need) {
	same := func(a, b follow.Note) bool { return a.Surveyed == b.Surveyed && slices.Equal(a.Callers, b.Callers) }
	if !maps.EqualFunc(notes, s.host.Notes, same) {
		s.host.Notes = notes
		s.unsaved.note(when)
	}
}
