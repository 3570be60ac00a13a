package store

import (
	"bytes"
	"encoding/json"
	"sync"

	"github.com/readdress/readdress/registrar/services/internal/plan"
)

// A need says by when a change must be on disk.
type need bool

const (
	whenever    need = false
	beforeWrite need = true
)

// unsaved tracks the changes to what is stored.
type unsaved struct {
	// version counts them, and saved is the one on disk.
	version, saved uint64
	// needed is the last that a write must wait for, and addresses the last that gave a binding another.
	needed, addresses uint64
	records           map[plan.Key]bool
	// err is why the last save failed.
	err error
}

func (u *unsaved) note(when need) {
	if u.version++; when == beforeWrite {
		u.needed = u.version
	}
}

// disk is what has been saved.
type disk struct {
	mu   sync.Mutex // held across a save, and guards the rest
	save func(Saved) error
	// failed says that the last save did, so that the disk may not have what records does.
	failed  bool
	records map[plan.Key]json.RawMessage
}

// Save returns once all that has changed so far is stored. Concurrent callers share one write.
func (s *Store) Save() error { return s.saveThrough(&s.unsaved.version) }

// SaveForWrites is Save for what must be stored before a write to the agent.
func (s *Store) SaveForWrites() error { return s.saveThrough(&s.unsaved.needed) }

// SaveAddresses is Save for the bindings' addresses. Nothing may be put on one that a crash would forget.
func (s *Store) SaveAddresses() error { return s.saveThrough(&s.unsaved.addresses) }

// SaveErr returns why the last save failed, if it did.
func (s *Store) SaveErr() error {
	s.mu.Lock()
	defer s.unlock()
	return s.unsaved.err
}

func (s *Store) saveThrough(counter *uint64) error {
	s.mu.Lock()
	wanted, saved := *counter, s.unsaved.saved
	s.unlock()
	if saved >= wanted {
		return nil
	}

	s.disk.mu.Lock()
	defer s.disk.mu.Unlock()
	version, shared, records, isSaved := s.takeChanges(wanted)
	if isSaved {
		return nil
	}
	err := s.disk.write(shared, records)

	s.mu.Lock()
	defer s.unlock()
	if s.unsaved.err = err; err == nil {
		s.unsaved.saved = version
		return nil
	}
	for k := range records {
		s.unsaved.records[k] = true
	}
	return err
}

func (s *Store) takeChanges(wanted uint64) (version uint64, shared common, records map[plan.Key]plan.Record, isSaved bool) {
	s.mu.Lock()
	defer s.unlock()
	if s.unsaved.saved >= wanted {
		return 0, shared, nil, true
	}
	records = make(map[plan.Key]plan.Record, len(s.unsaved.records))
	for k := range s.unsaved.records {
		records[k] = s.memory[k].Record
	}
	s.unsaved.records = map[plan.Key]bool{}
	return s.unsaved.version, common{s.host.Notes, s.moving, s.nomad.UsesProxy(), s.moves, s.times}, records, false
}

// write saves what differs from last time. After a failure, that is everything that it is given.
func (d *disk) write(shared common, records map[plan.Key]plan.Record) (err error) {
	changed := map[string]json.RawMessage{}
	for k, record := range records {
		raw := encode(record)
		if !bytes.Equal(raw, d.records[k]) || d.failed {
			changed[string(k)] = raw
		}
		d.records[k] = raw
		if raw == nil {
			delete(d.records, k)
		}
	}
	raw, _ := json.Marshal(shared) // it holds only text, times and addresses
	if d.save != nil {
		err = d.save(Saved{raw, changed})
	}
	d.failed = err != nil
	return err
}
