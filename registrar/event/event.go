// Package event names the steps of a change that `readdress history` keeps. A part puts one into the log line that
// tells of the step. History stores the event and never the line, so a line can be reworded freely.
package event

import (
	"net/netip"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// A Kind is stored, and shown to scripts, so its text must not change.
type Kind string

// An Event is one step. Each field but Kind may be left out.
type Event struct {
	Kind Kind
	// ID is that of the service or key which it is about.
	ID string
	// From and To are for a move, and Address is for a step that is about one address.
	From, To, Address netip.Addr
	// Reason is a clause for the operator.
	Reason string
}

// Field returns e for a log line, which gets a key for each field that is set.
func (e Event) Field() zap.Field { return zap.Inline(e) }

// Unlogged is Field for a line that says the same under keys of its own. It adds none.
func (e Event) Unlogged() zap.Field { return zap.Field{Type: zapcore.SkipType, Interface: e} }

// Of returns the event that a field carries, if any.
func Of(field zap.Field) (_ Event, found bool) {
	e, found := field.Interface.(Event)
	return e, found
}

// MarshalLogObject implements zapcore.ObjectMarshaler.
func (e Event) MarshalLogObject(line zapcore.ObjectEncoder) error {
	addText := func(key, text string) {
		if text != "" {
			line.AddString(key, text)
		}
	}
	addAddress := func(key string, addr netip.Addr) {
		if addr.IsValid() {
			line.AddString(key, addr.String())
		}
	}
	addText("id", e.ID)
	addAddress("from", e.From)
	addAddress("to", e.To)
	addAddress("address", e.Address)
	addText("reason", e.Reason)
	return nil
}
