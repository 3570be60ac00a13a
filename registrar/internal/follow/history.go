// Package follow decides which fields of a registration follow which binding,
// and where each of them belongs now. It does no I/O.
package follow

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
)

const (
	// MaxKnown is how many addresses of one binding are remembered. Past it, the longest unused go first.
	MaxKnown = 1024
	// maxCallers bounds how many owners are remembered to have used one address.
	maxCallers = 8
)

// A History holds the present and former addresses of each binding, by name.
type History map[string]*BindingHistory

// A BindingHistory is the history of one binding.
type BindingHistory struct {
	Interface string `json:"interface,omitempty"`
	Selector  string `json:"selector,omitempty"`
	// IPv4 and IPv6 are the last addresses that it had on Interface.
	IPv4 netip.Addr `json:"ipv4,omitzero"`
	IPv6 netip.Addr `json:"ipv6,omitzero"`
	// OtherIPv6 holds its further stable addresses, as they are now.
	OtherIPv6 []netip.Addr         `json:"other_ipv6,omitempty"`
	Known     map[netip.Addr]Known `json:"known"`
}

// Known is what is remembered of an address.
type Known struct {
	Since       time.Time `json:"since"`
	UnusedSince time.Time `json:"unused_since,omitzero"`
	// ArrivedOn names the address's interface until we have seen which services sat there before the binding came.
	ArrivedOn string `json:"arrived_on,omitempty"`
	// Callers are the owners that have sent the address to the proxy.
	Callers []string `json:"callers,omitempty"`
}

// Note enters the bindings' addresses. Before is the network as it was last seen.
func (h History) Note(bindings []binder.Binding, before netwatch.Snapshot, now time.Time) (changed bool) {
	for _, binding := range bindings {
		if len(binding.Addresses()) > 0 {
			changed = h.note(binding, before, now) || changed
		}
	}
	for name := range h {
		if !slices.ContainsFunc(bindings, func(binding binder.Binding) bool { return binding.Name == name }) {
			delete(h, name)
			changed = true
		}
	}
	return changed
}

func (h History) note(binding binder.Binding, before netwatch.Snapshot, now time.Time) (changed bool) {
	l, hasPast := h[binding.Name]
	if !hasPast {
		l = &BindingHistory{Known: map[netip.Addr]Known{}}
		h[binding.Name] = l
	}
	was := *l
	if l.Interface != binding.Interface || l.Selector != binding.Selector {
		l.Interface, l.Selector, l.IPv4, l.IPv6 = binding.Interface, binding.Selector, netip.Addr{}, netip.Addr{}
	}
	l.IPv4, l.IPv6 = cmp.Or(binding.IPv4, l.IPv4), cmp.Or(binding.IPv6, l.IPv6)
	l.OtherIPv6 = binding.OtherIPv6()
	for _, addr := range append(binding.Addresses(), l.OtherIPv6...) {
		if _, known := l.Known[addr]; known {
			continue
		}
		k := Known{Since: now}
		// Nobody can have chosen an address before it existed.
		if hasPast && !h.Knows(addr) && (before.Has(addr) || was.Interface != l.Interface) {
			k.ArrivedOn = binding.Interface
		}
		l.makeRoom(now)
		l.Known[addr] = k
	}
	return l.Interface != was.Interface || l.Selector != was.Selector || l.IPv4 != was.IPv4 || l.IPv6 != was.IPv6 || !slices.Equal(l.OtherIPv6, was.OtherIPv6)
}

func (l *BindingHistory) makeRoom(now time.Time) {
	if len(l.Known) < MaxKnown {
		return
	}
	// Among those that were never found unused, the newest are passing ones of a storm.
	delete(l.Known, slices.MinFunc(slices.Collect(maps.Keys(l.Known)), func(x, y netip.Addr) int {
		a, b := l.Known[x], l.Known[y]
		return cmp.Or(cmp.Or(a.UnusedSince, now).Compare(cmp.Or(b.UnusedSince, now)), b.Since.Compare(a.Since))
	}))
}

// Clone returns a History that shares nothing that is changed in place.
func (h History) Clone() History {
	clone := make(History, len(h))
	for name, l := range h {
		clone[name] = new(*l)
		clone[name].Known = maps.Clone(l.Known)
	}
	return clone
}

// Knows reports a present or former address of any binding.
func (h History) Knows(addr netip.Addr) bool {
	for _, l := range h {
		if _, known := l.Known[addr]; known {
			return true
		}
	}
	return false
}

// Settle records that the services on each new address have been seen.
func (h History) Settle() (changed bool) {
	for _, l := range h {
		for addr, k := range l.Known {
			if k.ArrivedOn != "" {
				k.ArrivedOn, changed = "", true
				l.Known[addr] = k
			}
		}
	}
	return changed
}

// UsedBy records that an owner believes in addr.
func (h History) UsedBy(caller string, addr netip.Addr) (changed bool) {
	for _, l := range h {
		if k, known := l.Known[addr]; known && !slices.Contains(k.Callers, caller) {
			k.Callers, changed = append(slices.Clip(k.Callers[max(0, len(k.Callers)+1-maxCallers):]), caller), true
			l.Known[addr] = k
		}
	}
	return changed
}

// Expire is Forget for when nothing is known of the registrations: it drops the addresses
// that were already unused, and whose time has run out. Another machine may hold them by now.
func (h History) Expire(network netwatch.Snapshot, after time.Duration, now time.Time) (changed bool) {
	return h.Forget(func(addr netip.Addr, k Known) bool {
		return k.UnusedSince.IsZero() || network.Has(addr)
	}, after, now)
}

// Forget drops each former address that nothing has used for the given time.
func (h History) Forget(inUse func(netip.Addr, Known) bool, after time.Duration, now time.Time) (changed bool) {
	for _, l := range h {
		for addr, k := range l.Known {
			switch used := addr == l.IPv4 || addr == l.IPv6 || inUse(addr, k); {
			case used == k.UnusedSince.IsZero() && (used || now.Sub(k.UnusedSince) < after):
				continue
			case used:
				k.UnusedSince = time.Time{}
				l.Known[addr] = k
			case k.UnusedSince.IsZero():
				k.UnusedSince = now
				l.Known[addr] = k
			default:
				delete(l.Known, addr)
			}
			changed = true
		}
	}
	return changed
}
