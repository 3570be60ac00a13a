package registrar

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// A key names a service or a check. What is moved as one has one: a service with its sidecar, or a check of the node.
type key string

func serviceKey(id string) key { return key("service:" + id) }

func checkKey(id string) key { return key("check:" + id) }

func (k key) id() string {
	_, id, _ := strings.Cut(string(k), ":")
	return id
}

func (k key) isCheck() bool { return strings.HasPrefix(string(k), "check:") }

// A record is what is stored about one key. Its maps are never changed in place.
type record struct {
	Ties     follow.Ties `json:"ties,omitempty"`
	Declared bool        `json:"declared,omitempty"`
	Proxied  bool        `json:"proxied,omitempty"`
	// CopyOf is the file of Consul's that we have registered a copy from.
	CopyOf string `json:"copy_of,omitempty"`
	// Made holds the checks that exist because we registered them, each with the file that it is a copy from, if any.
	Made map[string]string `json:"made,omitempty"`
	// Definition is what was last registered through us. It is not kept for an adopted service.
	Definition *definition.Service `json:"definition,omitempty"`
	// Unsure says that a write of ours may have been carried out without our knowing.
	Unsure  bool        `json:"unsure,omitempty"`
	Reverts []time.Time `json:"reverts,omitempty"`
}

// same is a quick test, which may take two equal records for different.
func (a record) same(b record) bool {
	return a.Declared == b.Declared && a.Proxied == b.Proxied && a.CopyOf == b.CopyOf && a.Unsure == b.Unsure &&
		a.Definition == b.Definition && maps.Equal(a.Ties, b.Ties) && maps.Equal(a.Made, b.Made) && slices.Equal(a.Reverts, b.Reverts)
}

// memory is the stored form of a Registrar, with R for a record.
type memory[R any] struct {
	Book    follow.Book `json:"bindings"`
	Records map[key]R   `json:"records"`
	// Writing is set from before a round's first write until its results are in Records.
	Writing        bool `json:"writing,omitempty"`
	NomadUsesProxy bool `json:"nomad_uses_proxy,omitempty"`
}

// The decoder's own message could quote a token.
var errMemory = errors.New("the stored registrations are not in a known format")

func (r *Registrar) restore(raw []byte) error {
	var m memory[record]
	if len(raw) > 0 && json.Unmarshal(raw, &m) != nil {
		return errMemory
	}
	for name, lineage := range m.Book {
		if lineage == nil || lineage.Known == nil {
			return errMemory
		}
		r.book[name] = lineage
	}
	for k, rec := range m.Records {
		if !k.isCheck() && k != serviceKey(k.id()) || rec.Definition != nil && !rec.Definition.IsWhole() {
			return errMemory
		}
		rec.Unsure = rec.Unsure || m.Writing
		r.remember(r.entry(k), rec)
	}
	if m.NomadUsesProxy {
		r.nomad.sight(time.Now()) // it has not had the chance to call
	}
	r.writing, r.saved = m.Writing, r.version
	return nil
}

// remember replaces e's record. The caller holds r.mu.
func (r *Registrar) remember(e *entry, rec record) {
	if rec.same(e.record) {
		return
	}
	encoded, _ := json.Marshal(rec) // it holds nothing but what JSON gave
	if string(encoded) == "{}" {
		encoded = nil
	}
	r.changed(!bytes.Equal(encoded, e.encoded))
	e.record, e.encoded = rec, encoded
}

// drop forgets k. The caller holds r.mu.
func (r *Registrar) drop(k key) {
	if e := r.entries[k]; e != nil {
		r.changed(e.encoded != nil)
		delete(r.entries, k)
	}
}

// retire forgets a service that is gone, all but its pins, which must outlast its restart. The caller holds r.mu.
func (r *Registrar) retire(k key) {
	e := r.entries[k]
	if e == nil {
		return
	}
	if pins := e.record.Ties.Pins(); len(pins) > 0 {
		r.remember(e, record{Ties: pins})
		e.verdicts = nil
	} else {
		r.drop(k)
	}
}

// changed notes whether there is something new to save. The caller holds r.mu.
func (r *Registrar) changed(is bool) {
	if is {
		r.version++
		r.essential = r.version
	}
}

// tidied is changed for housekeeping, which no write need wait for.
func (r *Registrar) tidied(is bool) {
	if is {
		r.version++
	}
}

// save returns once all that has changed so far is stored.
func (r *Registrar) save() error { return r.saveThrough(&r.version) }

// saveEssentials is save for what must be stored before a write.
func (r *Registrar) saveEssentials() error { return r.saveThrough(&r.essential) }

// saveThrough lets concurrent callers share one write.
func (r *Registrar) saveThrough(counter *uint64) error {
	r.mu.Lock()
	wanted := *counter
	r.mu.Unlock()

	r.saving.Lock()
	defer r.saving.Unlock()
	raw, version := r.encode(wanted)
	if raw == nil {
		return nil
	}
	err := r.opts.Save(raw)

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.saveErr = err; err == nil {
		r.saved = version
	}
	return err
}

// encode returns nil if the wanted version is stored already.
func (r *Registrar) encode(wanted uint64) (raw []byte, version uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.saved >= wanted {
		return nil, 0
	}
	m := memory[json.RawMessage]{r.book, make(map[key]json.RawMessage, len(r.entries)), r.writing, r.nomad.usesProxy()}
	for k, e := range r.entries {
		if e.encoded != nil {
			m.Records[k] = e.encoded
		}
	}
	raw, _ = json.Marshal(m) // as above
	return raw, r.version
}
