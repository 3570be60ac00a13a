// Package history records each change of address for the operator: when it came, what was done, and how long clients went unserved.
// It decides nothing. The addresses that decisions go by are the binder's.
package history

import (
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/cmd/internal/state"
	"github.com/readdress/readdress/registrar/event"
)

const (
	// File is in the state folder.
	File    = "history.json"
	version = 1
	// kept is how many changes are remembered.
	kept = 100
)

// A Change is one address that a binding has lost or left.
type Change struct {
	At      time.Time  `json:"at"`
	Binding string     `json:"binding"`
	From    netip.Addr `json:"from"`
	// To is zero while nothing has taken From's place, and is From if that has come back.
	To    netip.Addr `json:"to"`
	Cause string     `json:"cause"`
	// OutageSeconds is nil if its start or its end was not seen. While Ongoing, it is the outage so far.
	OutageSeconds *float64 `json:"outage_seconds"`
	Ongoing       bool     `json:"ongoing,omitempty"`
	Events        []Event  `json:"events"`
}

// Memory is what a Recorder stores.
type Memory struct {
	Version int `json:"version"`
	// InUse holds, by binding, the addresses whose loss or replacement is the next change.
	InUse   map[string][]netip.Addr `json:"in_use"`
	Entries []entry                 `json:"changes"`
}

// An entry is a Change, with what is needed to go on with it.
type entry struct {
	Change
	// AwaitsLoss says that From still works, as after a planned swap.
	AwaitsLoss bool `json:"awaits_loss,omitempty"`
	// OutSince is the start of an outage that has not ended, and that OutageSeconds lacks.
	OutSince time.Time `json:"out_since,omitzero"`
	// ActiveAt is when an address or an agent last came or went for this change, or its outage ended.
	ActiveAt time.Time `json:"active_at"`

	// isWatched says that this process has seen the outage under way. One that is over at the first look may have ended at any time.
	isWatched bool
	// wasUnserved says that a look has found it so.
	wasUnserved bool
}

// Read returns the zero Memory for a file that is missing, and with an error.
func Read(stateDir string) (Memory, error) { return state.ReadFile[Memory](stateDir, File, version) }

// Changes returns them oldest first.
func (m Memory) Changes(now time.Time) []Change {
	changes := []Change{}
	for _, e := range m.Entries[max(0, len(m.Entries)-kept):] {
		changes = append(changes, e.shown(now))
	}
	return changes
}

func (e entry) shown(now time.Time) Change {
	e.Ongoing = e.isOut() && e.isWatched
	e.endOutage(now)
	e.Events = append([]Event{}, e.Events...)
	return e.Change
}

func (m Memory) clone() Memory {
	m.Entries = slices.Clone(m.Entries)
	for i := range m.Entries {
		m.Entries[i].Events = slices.Clone(m.Entries[i].Events)
	}
	return m
}

// advance takes the step from one host to the next. At a start, before has a history and no network.
func (m *Memory) advance(before, host binder.Host, now time.Time) {
	inUse := map[string][]netip.Addr{}
	for _, b := range host.Bindings {
		used, isKnown := m.InUse[b.Name]
		if past := before.History[b.Name]; !isKnown {
			used = slices.DeleteFunc([]netip.Addr{past.IPv6, past.IPv4}, func(addr netip.Addr) bool { return !addr.IsValid() })
		}
		// IPv4 comes last, so that it makes the last change when both families change together.
		next := slices.Concat(b.OtherIPv6, b.Addresses())
		slices.SortFunc(next, func(x, y netip.Addr) int { return y.Compare(x) })
		for _, addr := range used {
			to := b.Successor(addr, addr)
			isLost := before.Network.Works(addr) && !host.Network.Works(addr)
			isOpen := slices.ContainsFunc(m.Entries, func(e entry) bool { return e.Binding == b.Name && e.From == addr && !e.To.IsValid() })
			switch {
			case to == addr, isOpen:
			case to.IsValid(), isLost:
				change := Change{At: now, Binding: b.Name, From: addr, Cause: host.Cause, OutageSeconds: new(0.0)}
				m.Entries = append(m.Entries, entry{Change: change, AwaitsLoss: true})
			default:
				next = append(next, addr)
			}
		}
		inUse[b.Name] = next
	}
	m.Version, m.InUse = version, inUse

	for i := range m.Entries {
		m.Entries[i].advance(before, host, now)
	}
	m.Entries = slices.DeleteFunc(m.Entries, func(e entry) bool { return e.To == e.From && e.ActiveAt.Sub(e.At) < binder.Grace })
	// One that is still open may prove a blip, which must push no other out.
	for len(m.Entries) > kept && (m.Entries[len(m.Entries)-1].To.IsValid() || len(m.Entries) > 2*kept) {
		m.Entries = slices.Delete(m.Entries, 0, 1)
	}
}

func (e *entry) advance(before, host binder.Host, now time.Time) {
	if e.To.IsValid() && !e.AwaitsLoss {
		return
	}
	b := host.Binding(e.Binding)
	to := b.Successor(e.From, e.From)
	switch {
	case !e.AwaitsLoss, host.Network.Works(e.From):
		e.AwaitsLoss = e.AwaitsLoss && to != e.From // once it is in use again, its loss is a change of its own
	case before.Network.Works(e.From):
		e.AwaitsLoss = false
		e.beginOutage(now)
		if e.To.IsValid() {
			e.add(Event{At: now, Event: event.OldAddressGone, Detail: e.From.String()})
		} else {
			e.add(Event{At: now, Event: event.AddressLost, Detail: e.From.String()})
		}
	default:
		e.AwaitsLoss, e.OutageSeconds = false, nil
	}
	if e.To.IsValid() || !to.IsValid() {
		return
	}
	step := Event{At: now, Event: event.NewAddress, Detail: to.String()}
	if to == e.From {
		step.Event = event.AddressBack
	}
	if b.Interface != "" {
		step.Detail += " on " + b.Interface
	}
	e.To, e.Cause, e.ActiveAt = to, host.Cause, now
	e.add(step)
}

func (e entry) isOut() bool { return !e.OutSince.IsZero() }

func (e *entry) beginOutage(now time.Time) {
	if e.ActiveAt = now; !e.isOut() {
		e.OutSince, e.isWatched = now, true
	}
}

// endOutage adds the outage that is under way to the figure.
func (e *entry) endOutage(at time.Time) {
	if !e.isOut() {
		return
	}
	if e.OutageSeconds != nil && e.isWatched {
		total := time.Duration(*e.OutageSeconds*float64(time.Second)) + max(0, at.Sub(e.OutSince))
		e.OutageSeconds = new(float64(total.Round(100*time.Millisecond).Milliseconds()) / 1000)
	} else {
		e.OutageSeconds = nil
	}
	e.OutSince, e.ActiveAt, e.wasUnserved = time.Time{}, at, false
}

// about returns the last change from or to addr, or nil.
func (m *Memory) about(addr netip.Addr) *entry {
	for i, e := range slices.Backward(m.Entries) {
		if addr.IsValid() && (e.From == addr || e.To == addr) {
			return &m.Entries[i]
		}
	}
	return nil
}
