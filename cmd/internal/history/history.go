// Package history remembers where each binding has been, and tells which of those addresses have
// stopped working. It is pure: the network and the time are arguments.
package history

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
)

const (
	// Grace is how long an address must be out after a failover before it is given up. A blip is not worth a node's locks.
	Grace = 5 * time.Second
	// maxGone is how many addresses are remembered once they have left the host.
	maxGone = 16
)

// A History holds the addresses that bindings have had on this host. It is never changed in place.
type History map[netip.Addr]Entry

// An Entry is what is known of one address.
type Entry struct {
	Binding string `json:"binding"`
	// Link is empty for an address that only follow.from names.
	Link string `json:"link,omitempty"`
	// Swapped says that the binding has been elsewhere while the address still worked.
	Swapped bool `json:"swapped,omitempty"`

	outSince time.Time
}

// A Host is what a History is brought up to date with.
type Host struct {
	Network  netwatch.Snapshot
	Bindings []binder.Binding
	// From holds further former addresses of the default binding.
	From []netip.Addr
	// Keep is an address that must not be forgotten.
	Keep netip.Addr
}

// Seeded returns h, or if that is empty, the addresses that the bindings had last.
func (h History) Seeded(pasts map[string]binder.Past) History {
	if len(h) > 0 {
		return h
	}
	seeded := History{}
	for name, past := range pasts {
		for _, addr := range []netip.Addr{past.IPv4, past.IPv6} {
			if addr.IsValid() && past.Interface != "" {
				seeded[addr] = Entry{Binding: name, Link: past.Interface}
			}
		}
	}
	return seeded
}

// Next returns the history as of now.
func (h History) Next(host Host, now time.Time) History {
	next := History{}
	for _, addr := range host.From {
		next[addr] = Entry{Binding: binder.Default}
	}
	maps.Copy(next, h)
	for _, b := range slices.Backward(host.Bindings) { // of two that share an address, the first has it
		for _, addr := range b.Addresses() {
			if isStatic(b) {
				delete(next, addr)
			} else {
				next[addr] = Entry{Binding: b.Name, Link: b.Interface}
			}
		}
	}
	var gone []netip.Addr
	for addr, e := range next {
		b, exists := find(host.Bindings, e.Binding)
		if !exists {
			delete(next, addr)
			continue
		}
		if to := successor(b, addr); host.Network.Works(addr) {
			e.outSince, e.Swapped = time.Time{}, e.Swapped || to.IsValid() && to != addr
		} else {
			e.outSince = cmp.Or(e.outSince, now)
		}
		if next[addr] = e; !host.Network.Has(addr) && addr != host.Keep && !slices.Contains(host.From, addr) {
			gone = append(gone, addr)
		}
	}
	slices.SortFunc(gone, func(a, b netip.Addr) int { return next[b].outSince.Compare(next[a].outSince) })
	for _, addr := range gone[min(len(gone), maxGone):] {
		delete(next, addr)
	}
	return next
}

// A Departure is an address that its binding no longer has.
type Departure struct {
	Binding string
	From    netip.Addr
	// To is the binding's address of the same family. It is zero while there is none, or only a static one.
	To netip.Addr
	// OutSince is when From stopped working, and LostAt when it is given up. Both are zero while it works.
	OutSince, LostAt time.Time
}

// Works reports that traffic still reaches From.
func (d Departure) Works() bool { return d.OutSince.IsZero() }

// Lost reports that From is given up, in favour of To.
func (d Departure) Lost(now time.Time) bool { return !d.LostAt.IsZero() && !now.Before(d.LostAt) }

// Departures returns them in order of address. Host is the one that h was made from.
func (h History) Departures(host Host) (list []Departure) {
	for _, addr := range slices.SortedFunc(maps.Keys(h), netip.Addr.Compare) {
		e := h[addr]
		b, _ := find(host.Bindings, e.Binding)
		d := Departure{Binding: e.Binding, From: addr, To: successor(b, addr), OutSince: e.outSince}
		if d.To == addr {
			continue
		}
		if !d.Works() && d.To.IsValid() {
			if d.LostAt = d.OutSince.Add(Grace); !host.Network.Has(addr) && (e.Swapped || e.Link == b.Interface) {
				d.LostAt = d.OutSince
			}
		}
		list = append(list, d)
	}
	return list
}

func find(bindings []binder.Binding, name string) (binder.Binding, bool) {
	if i := slices.IndexFunc(bindings, func(b binder.Binding) bool { return b.Name == name }); i >= 0 {
		return bindings[i], true
	}
	return binder.Binding{}, false
}

func successor(b binder.Binding, addr netip.Addr) netip.Addr {
	switch {
	case isStatic(b):
		return netip.Addr{}
	case addr.Is4():
		return b.IPv4
	default:
		return b.IPv6
	}
}

// isStatic reports an address that the operator has named. It need not be on the host, as behind NAT.
func isStatic(b binder.Binding) bool { return strings.HasPrefix(b.Selector, "static:") }
