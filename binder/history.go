package binder

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/netwatch"
)

// maxEntries is how many addresses of one binding are remembered. Past it, the longest unused go first.
const maxEntries = 1024

// A History holds each binding's Past, by name. It is never changed in place.
type History map[string]Past

// An Entry is what is known of one address that a binding has or had.
type Entry struct {
	// Link and Selector say where and how the binding last had it. Link is empty for a static: address behind NAT.
	Link     string `json:"link,omitempty"`
	Selector string `json:"selector,omitempty"`
	Leased   bool   `json:"leased,omitempty"`
	// Listed says that follow.from names it.
	Listed bool `json:"listed,omitempty"`
	// Preexisting says that the host had it before any binding did, so that services may have been put there on purpose.
	Preexisting bool `json:"preexisting,omitempty"`

	// Since is when the binding first took it, and TakenAt when it last did. Both are zero if it is only Listed.
	Since   time.Time `json:"since,omitzero"`
	TakenAt time.Time `json:"taken_at,omitzero"`
	// StandsInFor is the lost address in whose place it was last taken, unless it has become the binding's own.
	StandsInFor netip.Addr `json:"stands_in_for,omitzero"`
	// OutSince is when it stopped working, and is zero while it works. BackSince is when it last began to work again.
	OutSince  time.Time `json:"out_since,omitzero"`
	BackSince time.Time `json:"back_since,omitzero"`
	// LeftUnwatched says that it stopped working while readdress was not running. This may then be a copy of the machine that has it.
	LeftUnwatched bool `json:"left_unwatched,omitempty"`
	// UnusedSince is when it was found gone from the host, with nothing that names it.
	UnusedSince time.Time `json:"unused_since,omitzero"`
}

func (e Entry) isOut() bool { return !e.OutSince.IsZero() }

// Bind resolves each spec against a network.
func (h History) Bind(network netwatch.Snapshot, specs []Spec, now time.Time) Host {
	host := Host{Network: network, History: History{}, At: now}
	for _, spec := range specs {
		binding, past := Bind(network, spec, h[spec.Name], now)
		for addr, e := range past.Addresses {
			// Services that are on another binding's address have followed that binding there.
			if _, had := h[spec.Name].Addresses[addr]; !had && h.Knows(addr) {
				e.Preexisting = false
				past.Addresses[addr] = e
			}
		}
		host.Bindings, host.History[spec.Name] = append(host.Bindings, binding), past
	}
	return host
}

// Hurried returns h with all delays waived for one Bind, as a reload asks.
func (h History) Hurried() History {
	hurried := History{}
	for name, past := range h {
		hurried[name] = past.Hurried()
	}
	return hurried
}

// Knows reports a present or former address of any binding.
func (h History) Knows(addr netip.Addr) bool {
	for _, past := range h {
		if past.Knows(addr) {
			return true
		}
	}
	return false
}

// Knows reports a present or former address of the binding.
func (p Past) Knows(addr netip.Addr) bool {
	_, known := p.Addresses[addr]
	return known
}

// MovedAt returns when a binding last took an address.
func (h History) MovedAt() time.Time { return h.latest(func(e Entry) time.Time { return e.TakenAt }) }

// ChangedAt returns when an address of a binding was last taken, lost or back.
func (h History) ChangedAt() time.Time {
	return h.latest(func(e Entry) time.Time {
		return slices.MaxFunc([]time.Time{e.TakenAt, e.OutSince, e.BackSince}, time.Time.Compare)
	})
}

func (h History) latest(of func(Entry) time.Time) (latest time.Time) {
	for _, past := range h {
		for _, e := range past.Addresses {
			if at := of(e); at.After(latest) {
				latest = at
			}
		}
	}
	return latest
}

// Recall returns h with addr among a binding's addresses. It is for rebuilding a history that was damaged.
func (h History) Recall(binding string, addr netip.Addr, now time.Time) History {
	if h[binding].Knows(addr) || !addr.IsGlobalUnicast() {
		return h
	}
	next, past := History{}, h[binding]
	maps.Copy(next, h)
	past.Addresses = map[netip.Addr]Entry{addr: {Since: now}}
	maps.Copy(past.Addresses, h[binding].Addresses)
	next[binding] = past
	return next
}

// observed returns a copy of the entries, brought up to date with the network and with follow.from.
func (p Past) observed(network netwatch.Snapshot, listed []netip.Addr, now time.Time) map[netip.Addr]Entry {
	entries := make(map[netip.Addr]Entry, len(p.Addresses)+1)
	for _, addr := range listed {
		entries[addr] = Entry{}
	}
	maps.Copy(entries, p.Addresses)

	for addr, e := range entries {
		e.Listed = slices.Contains(listed, addr)
		switch works := network.Works(addr); {
		case works && e.isOut():
			e.OutSince, e.BackSince, e.LeftUnwatched = time.Time{}, now, false
		case !works && !e.isOut():
			e.OutSince, e.LeftUnwatched = now, !p.isWatching
		case !works && e.OutSince.After(now): // the clock has been set back since it was stored
			e.OutSince = now
		}
		entries[addr] = e
		if e.Since.IsZero() && !e.Listed {
			delete(entries, addr)
		}
	}
	return entries
}

// makeRoom drops an entry if there are too many.
func (p *Past) makeRoom(now time.Time) {
	if len(p.Addresses) < maxEntries {
		return
	}
	// Among those that were never found unused, the newest are passing ones of a storm.
	delete(p.Addresses, slices.MinFunc(slices.Collect(maps.Keys(p.Addresses)), func(x, y netip.Addr) int {
		a, b := p.Addresses[x], p.Addresses[y]
		return cmp.Or(cmp.Or(a.UnusedSince, now).Compare(cmp.Or(b.UnusedSince, now)), b.Since.Compare(a.Since))
	}))
}
