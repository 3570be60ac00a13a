package follow

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// A Tie says what one field follows. The address alone can't: two bindings may
// share one, and a service may have been put on one on purpose.
type Tie struct {
	Binding string `json:"binding,omitempty"`
	// Pin is the interface that the field follows in place of a binding, and Label its alias there, if it is on one.
	Pin   string `json:"pin,omitempty"`
	Label string `json:"label,omitempty"`
	// At is where the field was last seen or put.
	At netip.Addr `json:"at"`
	// Origin is the host as the owner spelled it. It is empty for an address inherited from the node.
	Origin string `json:"origin"`
}

// Ties holds a service's ties by field path. It is never changed in place.
type Ties map[string]Tie

// Displaced reports that the field is not where its owner put it.
func (t Tie) Displaced() bool { return t.origin() != t.At }

func (t Tie) origin() netip.Addr { return definition.ParseAddr(t.Origin) }

// Paths returns the tied fields, Address first.
func (ties Ties) Paths() []string { return slices.Sorted(maps.Keys(ties)) }

// Displaced reports that some field is not where its owner put it.
func (ties Ties) Displaced() bool {
	for _, t := range ties {
		if t.Displaced() {
			return true
		}
	}
	return false
}

func (ties Ties) find(match func(Tie) bool) (Tie, bool) {
	for _, path := range ties.Paths() {
		if match(ties[path]) {
			return ties[path], true
		}
	}
	return Tie{}, false
}

// A TrackedField is a field that follows, and where it belongs.
type TrackedField struct {
	definition.Field
	Tie
	// Goal is zero while the field has no address to go to.
	Goal netip.Addr
	// Conflict is the ID of another service that is registered on Goal, with the same port.
	Conflict string
	// Rebinds says that the workload listens wherever it is registered, so that no move cuts it off.
	Rebinds bool
}

// TrackedFields are the fields of one service.
type TrackedFields []TrackedField

// Ties returns the ties of fields once they are placed.
func (tracked TrackedFields) Ties(placed definition.Placement) Ties {
	ties := make(Ties, len(tracked))
	for _, field := range tracked {
		field.At = field.Addr
		if host, moved := placed[field.Path]; moved {
			field.At = definition.ParseAddr(host)
		}
		ties[field.Path] = field.Tie
	}
	return ties
}

// Observed ties the fields of a service as the agent has them, given the ties
// from last time. Unsure says that a write of ours may have gone unrecorded.
// Reverted reports that the owner has undone a move.
func (h Host) Observed(fields []definition.Field, old Ties, unsure bool) (tracked TrackedFields, reverted bool) {
	kept := make(Ties, len(old))
	tracked = make(TrackedFields, 0, len(fields))
	for _, f := range fields {
		if t, tied := old[f.Path]; tied && f.Addr.IsValid() {
			undone := !unsure && f.Addr != t.At && (f.Host == t.Origin || f.Addr == t.origin())
			if t, holds := h.retie(t, f, unsure, undone); holds {
				kept[f.Path] = t
				reverted = reverted || undone && h.goal(t) != t.At
			}
		}
	}
	for _, f := range fields {
		t, tied := kept[f.Path]
		if !tied {
			t, tied = kept.find(func(sibling Tie) bool { return sibling.At == f.Addr })
		}
		if !tied {
			if t, tied = h.tie(f); tied {
				t = h.pinIfEarly(t)
			}
		}
		if tied {
			tracked = append(tracked, h.track(f, t))
		}
	}
	return tracked, reverted
}

func (h Host) track(f definition.Field, t Tie) TrackedField {
	return TrackedField{Field: f, Tie: t, Goal: h.goal(t)}
}

func (h Host) tie(f definition.Field) (Tie, bool) {
	binding, _ := h.Holder(f.Addr)
	return Tie{Binding: binding, At: f.Addr, Origin: f.Host}, binding != ""
}

// pinIfEarly pins a field that was on its address before the binding was.
func (h Host) pinIfEarly(t Tie) Tie {
	if e := h.History[t.Binding].Addresses[t.At]; e.Preexisting && !e.Listed && !h.Notes[t.At].Surveyed && t.Origin != "" && e.Link != "" {
		return h.pinned(t, e.Link)
	}
	return t
}

func (h Host) retie(t Tie, f definition.Field, unsure, undone bool) (_ Tie, holds bool) {
	changed := f.Addr != t.At
	t.At = f.Addr
	if changed && !unsure {
		t.Origin = f.Host
	}
	switch {
	case t.Pin != "":
		_, isThere := h.find(t.Pin, f.Addr)
		return t, !changed || undone || isThere || unsure && h.History.Knows(f.Addr)
	case h.History[t.Binding].Knows(f.Addr):
		return t, true
	}
	// Its binding is gone or renamed. One that merely was on the address once must not carry it off.
	var isCurrent bool
	t.Binding, isCurrent = h.Holder(f.Addr)
	if link, _ := h.Network.Find(f.Addr); t.Binding != "" && !isCurrent && link.Index != 0 {
		t = h.pinned(t, link.Name)
	}
	// Following nothing, it must still be shown to its owner as it was registered.
	return t, !changed && (t.Binding != "" || t.Pin != "" || t.Displaced())
}

// Requested ties the fields of a registration that its owner is sending. A
// field that the owner has not changed is taken to be where we last put it.
func (h Host) Requested(fields []definition.Field, old Ties) (tracked TrackedFields) {
	for _, f := range fields {
		same := func(t Tie) bool { return f.Addr.IsValid() && (t.Origin == f.Host || t.origin() == f.Addr) }
		t, tied := old[f.Path]
		if !tied || !same(t) {
			t, tied = old.find(same)
		}
		if !tied {
			if t, tied = h.tie(f); tied && !h.goal(t).IsValid() {
				t.At = cmp.Or(h.History[t.Binding].Latest(t.At), t.At)
			}
		}
		t.Origin = f.Host
		if tied {
			tracked = append(tracked, h.track(f, t))
		}
	}
	return tracked
}

// Filled ties the fields of a declaration that stand for a binding's address.
// Now says where the agent has each field, as far as that is known.
func (h Host) Filled(fields []definition.Field, binding string, now map[string]netip.Addr, old Ties) (tracked TrackedFields) {
	goal := h.Preferred(binding)
	company := goal // where a field that is new joins the others
	for _, f := range fields {
		at := cmp.Or(old[f.Path].At, company)
		if now[f.Path].IsGlobalUnicast() { // loopback is what the block had before an edit
			at = now[f.Path]
		}
		if f.Path == definition.AddressPath {
			company = at
		}
		// Having no other owner, it may go back to where it last was.
		t := Tie{Binding: binding, At: at, Origin: at.String()}
		if at == goal {
			t.Origin = cmp.Or(old[f.Path].Origin, t.Origin)
		}
		tracked = append(tracked, TrackedField{Field: f, Tie: t, Goal: goal})
	}
	return tracked
}

// Spelled ties the fields of a declaration that spell an address out. Now is as for Filled.
func (h Host) Spelled(fields []definition.Field, now map[string]netip.Addr, old Ties) TrackedFields {
	tracked := h.Requested(fields, old)
	for i, field := range tracked {
		if tied, had := old[field.Path]; had && tied.origin() == field.Addr {
			field.Tie, _ = h.retie(tied, definition.Field{Addr: tied.At}, false, false)
			field.At = cmp.Or(now[field.Path], field.At)
		} else if now[field.Path] == field.Addr {
			field.Tie = h.pinIfEarly(field.Tie)
		}
		tracked[i] = h.track(field.Field, field.Tie)
	}
	return tracked
}

// Pins returns those of ties that are pins.
func (ties Ties) Pins() Ties {
	pins := maps.Clone(ties)
	maps.DeleteFunc(pins, func(_ string, t Tie) bool { return t.Pin == "" })
	return pins
}

// Shown returns the function that gives each field of a listed service, in
// order, the host that its owner registered.
func (h Host) Shown(ties Ties) func(definition.Field) string {
	origins := map[netip.Addr]string{}
	return func(f definition.Field) string {
		// At trails the agent while a write of ours is under way.
		if t, tied := ties[f.Path]; tied && f.Host != "" && (f.Addr == t.At || f.Addr == h.goal(t) || h.History[t.Binding].Knows(f.Addr)) {
			origins[f.Addr] = t.Origin
			return t.Origin
		}
		if origin, copied := origins[f.Addr]; copied { // the agent's own copies of Address
			return origin
		}
		return f.Host
	}
}
