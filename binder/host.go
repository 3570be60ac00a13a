package binder

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/netwatch"
)

// A Host is the network at one moment, the bindings that were resolved from it, and their history.
// It is all that decides where a service, a connection or an agent belongs.
type Host struct {
	Network  netwatch.Snapshot
	Bindings []Binding
	History  History
	// Cause says in a few words why the host was looked at, such as "reload". At is when that happened.
	Cause string
	At    time.Time
}

// Binding returns the binding of that name, or the zero value.
func (h Host) Binding(name string) Binding {
	if at := slices.IndexFunc(h.Bindings, func(b Binding) bool { return b.Name == name }); at >= 0 {
		return h.Bindings[at]
	}
	return Binding{}
}

// Holder returns the binding that addr is a present or former address of. Among several, one that
// has it now wins, as its main address before as a further one, and then the one that had it first.
func (h Host) Holder(addr netip.Addr) (binding string, isCurrent bool) {
	const former, further, main = 0, 1, 2
	var first Entry
	best := former
	for _, b := range h.Bindings {
		past := h.History[b.Name]
		e, known := past.Addresses[addr]
		if !known {
			continue
		}
		claim := former
		if addr == past.Latest(addr) {
			claim = main
		} else if slices.Contains(past.OtherIPv6, addr) {
			claim = further
		}
		if binding == "" || claim > best || claim == best && e.Since.Before(first.Since) {
			binding, best, first = b.Name, claim, e
		}
	}
	return binding, best != former
}

// Entry returns what the binding that holds addr knows of it, or the zero value.
func (h Host) Entry(addr netip.Addr) Entry {
	holder, _ := h.Holder(addr)
	return h.History[holder].Addresses[addr]
}

// IsFormer reports an address that some binding had, and that none has now.
func (h Host) IsFormer(addr netip.Addr) bool {
	holder, isCurrent := h.Holder(addr)
	return holder != "" && !isCurrent
}

// Former returns, in order, every address for which IsFormer is true.
func (h Host) Former() []netip.Addr {
	return slices.DeleteFunc(h.addresses(), func(addr netip.Addr) bool { return !h.IsFormer(addr) })
}

func (h Host) addresses() (all []netip.Addr) {
	for _, past := range h.History {
		all = slices.AppendSeq(all, maps.Keys(past.Addresses))
	}
	slices.SortFunc(all, netip.Addr.Compare)
	return slices.Compact(all)
}

// Preferred returns the address that a binding gives a service that names
// none. That stays IPv4 through the gap between two leases, when it is zero.
func (h Host) Preferred(binding string) netip.Addr {
	if h.History[binding].Latest(netip.IPv4Unspecified()).IsValid() {
		return h.Binding(binding).IPv4
	}
	return h.Binding(binding).IPv6
}

// Follows reports an address of the host that a binding has or had. A static: one is the operator's own affair.
func (h Host) Follows(addr netip.Addr) bool {
	return h.History.Knows(addr) && !isStatic(h.Entry(addr).Selector)
}

// IsLost reports an address that is followed, and at which nothing arrives.
func (h Host) IsLost(addr netip.Addr) bool { return h.Follows(addr) && !h.Network.Works(addr) }

// Places returns where to look for a program of this host that was configured at addr, likeliest first. That is never an
// address that has left, unless it is borrowed for a moment: its next holder would get our credentials.
func (h Host) Places(addr netip.Addr, borrowed ...netip.Addr) []netip.Addr {
	if !h.Follows(addr) {
		return []netip.Addr{addr}
	}
	name, _ := h.Holder(addr)
	places := slices.SortedFunc(maps.Keys(h.History[name].Addresses), func(a, b netip.Addr) int {
		return h.Entry(b).TakenAt.Compare(h.Entry(a).TakenAt)
	})
	return slices.DeleteFunc(places, func(place netip.Addr) bool {
		return place.Is4() != addr.Is4() || !h.Network.Has(place) && !slices.Contains(borrowed, place)
	})
}

// A Departure is an address that its binding no longer uses.
type Departure struct {
	Binding string
	From    netip.Addr
	// To takes its place. It is zero while there is no such address, or only a static: one.
	To netip.Addr
	// OutSince is when From stopped working. It is zero while From works.
	OutSince time.Time
	// ToNewcomer says that To replaces From at once.
	ToNewcomer bool
	// StoodIn says that From was a stand-in, which the binding has left for its own address.
	StoodIn bool
}

// Works reports that traffic still reaches From.
func (d Departure) Works() bool { return d.OutSince.IsZero() }

// LostAt returns when From is given up for To, with its connections. It is zero while From works, or To is zero.
func (d Departure) LostAt() time.Time {
	switch {
	case d.Works() || !d.To.IsValid():
		return time.Time{}
	case d.ToNewcomer:
		return d.OutSince
	default:
		return d.OutSince.Add(Grace)
	}
}

// IsLost reports that LostAt has come.
func (d Departure) IsLost(now time.Time) bool { return !d.LostAt().IsZero() && !now.Before(d.LostAt()) }

// Departure returns the zero value for an address that is in use, or that is not followed.
func (h Host) Departure(addr netip.Addr) Departure {
	name, _ := h.Holder(addr)
	binding, past := h.Binding(name), h.History[name]
	to := binding.Successor(addr, addr)
	if !h.Follows(addr) || to == addr {
		return Departure{}
	}
	e := past.Addresses[addr]
	d := Departure{Binding: name, From: addr, OutSince: e.OutSince}
	if to.IsValid() && !isStatic(binding.Selector) {
		d.To, d.ToNewcomer = to, past.isNewcomer(to, addr)
		d.StoodIn = e.StandsInFor.IsValid() && !past.Addresses[to].StandsInFor.IsValid()
	}
	return d
}

// Departures returns them all, in order of address.
func (h Host) Departures() (list []Departure) {
	for _, addr := range h.addresses() {
		if d := h.Departure(addr); d.From.IsValid() {
			list = append(list, d)
		}
	}
	return list
}

// Forget drops each former address that has been off the host, and named by nothing, for the given time: another machine may
// hold it by then. With named nil, nothing is known of what names an address, and only those go that were unused before.
func (h Host) Forget(named map[netip.Addr]bool, after time.Duration, now time.Time) (_ Host, changed bool) {
	history := History{}
	for name, past := range h.History {
		entries := make(map[netip.Addr]Entry, len(past.Addresses))
		for addr, e := range past.Addresses {
			isUsed := named[addr] || e.Listed || addr == past.last(addr) || addr == past.own(addr) || h.Network.Has(addr)
			switch {
			case isUsed:
				e.UnusedSince = time.Time{}
			case e.UnusedSince.IsZero() && named != nil:
				e.UnusedSince = now
			case !e.UnusedSince.IsZero() && now.Sub(e.UnusedSince) >= after:
				continue
			}
			entries[addr] = e
		}
		changed = changed || !maps.Equal(entries, past.Addresses)
		past.Addresses = entries
		history[name] = past
	}
	h.History = history
	return h, changed
}
