package store

import (
	"context"
	"maps"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/services/internal/plan"
)

// An Epoch identifies the bindings and settings that a round works towards.
type Epoch uint64

// BeginRound must come before the agent is read. From then on, a service that its owner writes through the proxy is busy.
func (s *Store) BeginRound() Epoch {
	s.mu.Lock()
	defer s.unlock()
	s.owners.busy = map[plan.Key]bool{}
	for family := range s.owners.writing {
		s.owners.busy[family] = true
	}
	return Epoch(s.epoch)
}

// Past returns all that is remembered.
func (s *Store) Past() plan.Past {
	s.mu.Lock()
	defer s.unlock()
	return plan.Past{
		Host: s.host, Memory: maps.Clone(s.memory), Busy: maps.Clone(s.owners.busy), Nomad: s.nomad, Overview: s.overview,
		RestartedAt: s.times.RestartedAt, Outlived: s.times.Outlived,
		Callers: plan.Callers{Last: maps.Clone(s.owners.callers.Last), Since: s.owners.callers.Since},
	}
}

// Commit remembers what a round has decided from a snapshot, unless that is outdated. It leaves
// out the services that have become busy meanwhile.
func (s *Store) Commit(epoch Epoch, agent *consul.Snapshot, result plan.Result) (ok bool) {
	s.mu.Lock()
	defer s.unlock()
	if epoch != Epoch(s.epoch) {
		return false
	}
	for _, d := range result.Decisions {
		if !s.owners.busy[d.Key.Family()] {
			s.put(d.Key, d.Memory, !d.Forget)
		}
	}
	s.setNotes(result.Addresses.Notes(s.host), whenever)
	if !result.Outlived.Equal(s.times.Outlived) {
		s.times.Outlived = result.Outlived
		s.unsaved.note(whenever)
	}
	s.owners.index(agent)
	s.overview = result.Overview
	if result.NomadLost {
		s.setNomad(s.nomad.Lost())
	}
	// A round that has not seen everything can't tell that a move is over.
	moving := len(result.Due()) > 0 || s.moving && result.Incomplete
	if moving != s.moving {
		s.moving = moving
		s.unsaved.note(beforeWrite)
	}
	return true
}

// LockForRound waits until no other write to k's family runs. It fails if ctx ends, or if the service has become busy.
func (s *Store) LockForRound(ctx context.Context, k plan.Key) (unlock func(), ok bool) {
	if unlock, ok = s.locks.lock(ctx, k.Family()); !ok {
		return nil, false
	}
	s.mu.Lock()
	defer s.unlock()
	if s.owners.busy[k.Family()] {
		unlock()
		return nil, false
	}
	return unlock, true
}
