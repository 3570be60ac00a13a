package history

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// The events of a change are the lines that the daemon logs meanwhile, so that no part needs a second way to tell what it did.

const (
	// aftermath is for how long a change that is over still gets the events that name none of its addresses.
	aftermath = 10 * time.Minute
	// These bound a change however many services it moves: events of one kind, IDs in one event, and the characters of a text.
	maxAlike, maxIDs, maxText = 12, 50, 300
)

// An Event is one step of a change. The same step for several services is one Event, at the time of the first.
type Event struct {
	At     time.Time `json:"at"`
	Event  string    `json:"event"`
	Detail string    `json:"detail,omitempty"`
	// IDs holds the first of the services or keys that it is about.
	IDs []string `json:"ids,omitempty"`
	// Count is how many those are, or how often it came about.
	Count int `json:"count"`
}

func (e *entry) add(event Event) {
	var alike []*Event
	for i := range e.Events {
		if e.Events[i].Event == event.Event {
			alike = append(alike, &e.Events[i])
		}
	}
	same := slices.IndexFunc(alike, func(old *Event) bool { return len(old.IDs) > 0 && old.Detail == event.Detail })
	if same < 0 && len(alike) >= maxAlike {
		same = len(alike) - 1
	}
	if same < 0 {
		event.Count = 1
		e.Events = append(e.Events, event)
		return
	}
	old := alike[same]
	if len(event.IDs) > 0 && slices.Contains(old.IDs, event.IDs[0]) {
		return
	}
	if old.Count++; old.Detail != event.Detail {
		old.Detail = ""
	}
	if len(old.IDs) < maxIDs {
		old.IDs = slices.Concat(old.IDs, event.IDs)
	}
}

// record gives an event to the last change from or to one of addrs, or else to the last change while that is recent.
func (m *Memory) record(event Event, addrs []netip.Addr) (isKept bool) {
	for _, addr := range addrs {
		if e := m.about(addr); e != nil {
			e.add(event)
			return true
		}
	}
	for i, e := range slices.Backward(m.Entries) {
		if e.isOut() || event.At.Sub(e.ActiveAt) < aftermath {
			m.Entries[i].add(event)
			return true
		}
	}
	return false
}

var (
	// unrecorded holds the log's lines that repeat the history's own, or that are a workload's coming and going.
	unrecorded = []string{"binding changed", "binding resolved", "binding has no address", "service registered", "service removed"}
	// unrecordedFields differ for each service, are long, or are out of date once the change is over.
	unrecordedFields = []string{"took", "checks", "cure", "output", "config", "state_dir"}
	// sentenceFields read better without their keys.
	sentenceFields = []string{"code", "message", "reason", "error"}
)

// Tee returns a log that also gives r its lines, whatever the level of log.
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
	if c.Enabled(line.Level) && !slices.Contains(unrecorded, line.Message) {
		return checked.AddCore(line, c)
	}
	return checked
}

func (c eventCore) Write(line zapcore.Entry, fields []zap.Field) error {
	event, values := Event{At: line.Time, Event: line.Message}, zapcore.NewMapObjectEncoder()
	var addrs []netip.Addr
	for _, field := range slices.Concat(c.fields, fields) {
		field.AddTo(values)
		text := fmt.Sprintf("%.*s", maxText, fmt.Sprint(values.Fields[field.Key]))
		if addr, err := netip.ParseAddr(text); err == nil {
			addrs = append(addrs, addr)
		}
		switch {
		case field.Key == "id", field.Key == "key":
			event.IDs = []string{text}
		case slices.Contains(sentenceFields, field.Key):
			event.Detail += ": " + text
		case !slices.Contains(unrecordedFields, field.Key):
			event.Detail += " " + field.Key + "=" + text
		}
	}
	event.Detail = strings.TrimLeft(event.Detail, ": ")
	c.recorder.change(func(m *Memory) bool { return m.record(event, addrs) })
	return nil
}

func (eventCore) Sync() error { return nil }
