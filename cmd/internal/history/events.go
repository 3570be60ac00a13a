package history

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/readdress/readdress/registrar/event"
)

// The events of a change come with the lines that the daemon logs meanwhile, so that no part needs a second way to tell what it did.

const (
	// aftermath is for how long a change that is over still gets the events that name none of its addresses.
	aftermath = 10 * time.Minute
	// These bound a change however many services it moves: events of one kind, IDs in one event, and the characters of a text.
	maxAlike, maxIDs, maxText = 12, 50, 300
)

// An Event is one step of a change. The same step for several services is one Event, at the time of the first.
type Event struct {
	At     time.Time  `json:"at"`
	Event  event.Kind `json:"event"`
	Detail string     `json:"detail,omitempty"`
	// IDs holds the first of the services or keys that it is about.
	IDs []string `json:"ids,omitempty"`
	// Count is how many those are, or how often it came about.
	Count int `json:"count"`
}

func (e *entry) add(step Event) {
	var alike []*Event
	for i := range e.Events {
		if e.Events[i].Event == step.Event {
			alike = append(alike, &e.Events[i])
		}
	}
	same := slices.IndexFunc(alike, func(old *Event) bool { return len(old.IDs) > 0 && old.Detail == step.Detail })
	if same < 0 && len(alike) >= maxAlike {
		same = len(alike) - 1
	}
	if same < 0 {
		step.Count = 1
		e.Events = append(e.Events, step)
		return
	}
	old := alike[same]
	if len(step.IDs) > 0 && slices.Contains(old.IDs, step.IDs[0]) {
		return
	}
	if old.Count++; old.Detail != step.Detail {
		old.Detail = ""
	}
	if len(old.IDs) < maxIDs {
		old.IDs = slices.Concat(old.IDs, step.IDs)
	}
}

// record gives an event to the last change from or to one of addrs, or else to the last change while that is recent.
func (m *Memory) record(step Event, addrs []netip.Addr) (isKept bool) {
	for _, addr := range addrs {
		if e := m.about(addr); e != nil {
			e.add(step)
			return true
		}
	}
	for i, e := range slices.Backward(m.Entries) {
		if e.isOut() || step.At.Sub(e.ActiveAt) < aftermath {
			m.Entries[i].add(step)
			return true
		}
	}
	return false
}

// stored returns an event as it is kept and shown.
func stored(e event.Event, at time.Time) Event {
	var places []string
	note := func(key string, addr netip.Addr) {
		if addr.IsValid() {
			places = append(places, key+"="+addr.String())
		}
	}
	note("from", e.From)
	note("to", e.To)
	note("address", e.Address)

	step := Event{At: at, Event: e.Kind, Detail: strings.Join(places, " ")}
	if step.Detail != "" && e.Reason != "" {
		step.Detail += ": "
	}
	step.Detail += shortened(e.Reason)
	if e.ID != "" {
		step.IDs = []string{shortened(e.ID)}
	}
	return step
}

func shortened(text string) string { return fmt.Sprintf("%.*s", maxText, text) }

// Tee returns a log that also gives r the events of its lines, whatever the level of log.
func (r *Recorder) Tee(log *zap.Logger) *zap.Logger {
	return log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		return zapcore.NewTee(core, eventCore{LevelEnabler: zap.InfoLevel, recorder: r})
	}))
}

type eventCore struct {
	zapcore.LevelEnabler
	recorder *Recorder
	fields   []zap.Field
}

func (c eventCore) With(fields []zap.Field) zapcore.Core {
	c.fields = slices.Concat(c.fields, fields)
	return c
}

func (c eventCore) Check(line zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(line.Level) {
		return checked.AddCore(line, c)
	}
	return checked
}

func (c eventCore) Write(line zapcore.Entry, fields []zap.Field) error {
	for _, field := range slices.Concat(c.fields, fields) {
		if e, found := event.Of(field); found {
			c.recorder.change(func(m *Memory) bool { return m.record(stored(e, line.Time), []netip.Addr{e.From, e.To, e.Address}) })
		}
	}
	return nil
}

func (eventCore) Sync() error { return nil }
