package store

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/readdress/readdress/registrar/internal/follow"
	"github.com/readdress/readdress/registrar/internal/plan"
)

// common is the stored form of all that belongs to no one key.
type common struct {
	History follow.History `json:"bindings"`
	// Moving makes the next start doubt every record.
	Moving         bool   `json:"writing,omitempty"`
	NomadUsesProxy bool   `json:"nomad_uses_proxy,omitempty"`
	Moves          []Move `json:"moves,omitempty"`
}

// whole is the stored form of a Store.
type whole struct {
	common
	Records map[plan.Key]json.RawMessage `json:"records"`
}

// The decoder's own message could quote a token.
var errFormat = errors.New("the stored registrations are not in a known format")

// Options connects a Store to the program around it. Of the two ways to save, the first that is set is used.
type Options struct {
	// SaveChanges is given all that belongs to no one key, and each record that has changed. A nil record is gone.
	SaveChanges func(common json.RawMessage, records map[string]json.RawMessage) error
	// SaveWhole is given what Open takes.
	SaveWhole func(memory []byte) error
	// Troubled is told of each service that newly needs a look.
	Troubled func(plan.Status)
}

// Open returns a Store that holds what was saved, which may be nothing.
func Open(saved []byte, opts Options) (*Store, error) {
	var w whole
	if len(saved) > 0 && json.Unmarshal(saved, &w) != nil {
		return nil, errFormat
	}
	for _, binding := range w.History {
		if binding == nil || binding.Known == nil {
			return nil, errFormat
		}
	}
	now := time.Now()
	s := &Store{
		troubled: opts.Troubled, watching: make(chan struct{}, 1), disk: disk{opts: opts, records: map[plan.Key]json.RawMessage{}},
		host: follow.Host{History: w.History}, memory: map[plan.Key]plan.Memory{}, moves: w.Moves, moving: w.Moving,
		watched: map[plan.Key]bool{}, unsaved: unsaved{records: map[plan.Key]bool{}},
		owners: owners{
			writing: map[plan.Key]bool{}, busy: map[plan.Key]bool{}, serviceOf: map[string]string{},
			callers: plan.Callers{Last: map[string]time.Time{}, Since: now},
		},
	}
	if w.NomadUsesProxy {
		s.nomad = s.nomad.SeenAt(now) // it has not had the chance to call
	}
	for k, raw := range w.Records {
		var record plan.Record
		if json.Unmarshal(raw, &record) != nil || !k.IsValid() || record.Definition != nil && !record.Definition.IsWhole() {
			return nil, errFormat
		}
		s.memory[k], s.disk.records[k] = plan.Memory{Record: record}, raw
		record.Unsure = record.Unsure || w.Moving && record.IsLive()
		s.put(k, plan.Memory{Record: record}, true)
	}
	return s, nil
}

// encode returns nil for a record that holds nothing.
func encode(record plan.Record) json.RawMessage {
	raw, _ := json.Marshal(record) // it holds nothing but what JSON gave
	if string(raw) == "{}" {
		return nil
	}
	return raw
}
