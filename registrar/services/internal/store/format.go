package store

import (
	"encoding/json"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/follow"
	"github.com/readdress/readdress/registrar/services/internal/plan"
)

// Saved is the stored form of a Store. It holds tokens.
type Saved struct {
	// Common is a JSON object with all that belongs to no one service.
	Common json.RawMessage
	// Records holds each service's JSON. Among changes, a nil one is gone.
	Records map[string]json.RawMessage
}

// common is what Saved.Common holds.
type common struct {
	Notes follow.Notes `json:"addresses,omitempty"`
	// Moving makes the next start doubt every record.
	Moving         bool   `json:"writing,omitempty"`
	NomadUsesProxy bool   `json:"nomad_uses_proxy,omitempty"`
	Moves          []Move `json:"moves,omitempty"`
	times
}

// times says when things last happened to the host.
type times struct {
	// MovedAt is the history's, as far as it has been acted on.
	MovedAt time.Time `json:"moved_at,omitzero"`
	// These are as in plan.Past.
	RestartedAt time.Time `json:"restarted_at,omitzero"`
	Outlived    time.Time `json:"outlived,omitzero"`
}

func (s Saved) common() (c common, ok bool) {
	if len(s.Common) > 0 && json.Unmarshal(s.Common, &c) != nil {
		return common{Moving: true}, false
	}
	return c, true
}

// records leaves out those that can't be read.
func (s Saved) records() map[plan.Key]plan.Record {
	records := make(map[plan.Key]plan.Record, len(s.Records))
	for key, raw := range s.Records {
		var record plan.Record
		if json.Unmarshal(raw, &record) == nil && plan.Key(key).IsValid() && (record.Definition == nil || record.Definition.IsWhole()) {
			records[plan.Key(key)] = record
		}
	}
	return records
}

// Damaged says which parts can't be read. Open leaves those out, and keeps the rest.
func (s Saved) Damaged() (common bool, keys []string) {
	_, isWhole := s.common()
	readable := s.records()
	for key := range s.Records {
		if _, ok := readable[plan.Key(key)]; !ok {
			keys = append(keys, key)
		}
	}
	return !isWhole, keys
}

// Recalled returns history with each address that a record says a binding has had.
func (s Saved) Recalled(history binder.History, now time.Time) binder.History {
	for _, record := range s.records() {
		for _, tie := range record.Ties {
			if tie.Binding != "" {
				history = history.Recall(tie.Binding, tie.At, now).Recall(tie.Binding, definition.ParseAddr(tie.Origin), now)
			}
		}
	}
	return history
}

// Options connects a Store to the program around it.
type Options struct {
	// Save is given the common part, and each record that has changed. It may be nil.
	Save func(changes Saved) error
	// Troubled is told of each service that newly needs a look.
	Troubled func(plan.Status)
}

// Open returns a Store that holds what was saved, which may be nothing.
func Open(saved Saved, opts Options) *Store {
	c, _ := saved.common()
	now := time.Now()
	s := &Store{
		troubled: opts.Troubled, watching: make(chan struct{}, 1), disk: disk{save: opts.Save, records: map[plan.Key]json.RawMessage{}},
		host: follow.Host{Notes: c.Notes}, memory: map[plan.Key]plan.Memory{}, moves: c.Moves, moving: c.Moving, times: c.times,
		watched: map[plan.Key]bool{}, unsaved: unsaved{records: map[plan.Key]bool{}},
		owners: owners{
			writing: map[plan.Key]bool{}, busy: map[plan.Key]bool{}, serviceOf: map[string]string{},
			callers: plan.Callers{Last: map[string]time.Time{}, Since: now},
		},
	}
	if c.NomadUsesProxy {
		s.nomad = s.nomad.SeenAt(now) // it has not had the chance to call
	}
	for k, record := range saved.records() {
		s.memory[k], s.disk.records[k] = plan.Memory{Record: record}, saved.Records[string(k)]
		record.Unsure = record.Unsure || c.Moving && record.IsLive()
		s.put(k, plan.Memory{Record: record}, true)
	}
	return s
}

// encode returns nil for a record that holds nothing.
func encode(record plan.Record) json.RawMessage {
	raw, _ := json.Marshal(record) // it holds nothing but what JSON gave
	if string(raw) == "{}" {
		return nil
	}
	return raw
}
