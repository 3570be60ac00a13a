// Package follow decides which fields of a registration follow which binding,
// and where each of them belongs now. It does no I/O.
package follow

import (
	"net/netip"
	"slices"

	"github.com/readdress/readdress/binder"
)

// A Host is the host's addresses, now and earlier, and the registrar's notes on them.
type Host struct {
	binder.Host
	Notes Notes
}

// Notes holds what the registrar has learned about addresses of the history. It is never changed in place.
type Notes map[netip.Addr]Note

// A Note is about one address.
type Note struct {
	// Surveyed says that we have seen which services were on it before a binding took it.
	Surveyed bool `json:"surveyed,omitempty"`
	// Callers are the owners that have sent it to the proxy.
	Callers []string `json:"callers,omitempty"`
}

// maxCallers bounds how many owners are remembered to have used one address.
const maxCallers = 8

// UsedBy returns the notes once an owner is known to believe in addresses.
func (h Host) UsedBy(caller string, addresses []netip.Addr) Notes {
	notes := h.keptNotes()
	for _, addr := range addresses {
		if n := notes[addr]; h.History.Knows(addr) && !slices.Contains(n.Callers, caller) {
			n.Callers = slices.Concat(n.Callers[max(0, len(n.Callers)+1-maxCallers):], []string{caller})
			notes[addr] = n
		}
	}
	return notes
}

// Surveyed returns the notes once the services on every address have been seen.
func (h Host) Surveyed() Notes {
	notes := h.keptNotes()
	for _, past := range h.History {
		for addr, e := range past.Addresses {
			if e.Preexisting {
				notes[addr] = Note{Surveyed: true, Callers: notes[addr].Callers}
			}
		}
	}
	return notes
}

// keptNotes returns a copy that lacks the addresses which the history has forgotten.
func (h Host) keptNotes() Notes {
	notes := Notes{}
	for addr, n := range h.Notes {
		if h.History.Knows(addr) {
			notes[addr] = n
		}
	}
	return notes
}

// goal returns where t belongs, or zero while there is no such address.
func (h Host) goal(t Tie) netip.Addr {
	switch {
	case t.Pin != "":
		return h.pinnedGoal(t)
	case t.Binding == "":
		return t.At
	}
	b := h.Binding(t.Binding)
	next := b.Successor(t.At, t.origin())
	if !next.IsValid() && len(b.Addresses()) > 0 {
		if own, _ := h.find(b.Interface, t.At); own.Deprecated { // it works until it has a successor
			return t.At
		}
	}
	return next
}

// Arrived reports that every one of ties is where it belongs.
func (h Host) Arrived(ties Ties) bool {
	for _, t := range ties {
		if h.goal(t) != t.At {
			return false
		}
	}
	return true
}
