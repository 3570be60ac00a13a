package follow

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
)

// A Host is the host's addresses, now and earlier: all that decides where a field belongs.
type Host struct {
	History  History
	Bindings []binder.Binding
	Network  netwatch.Snapshot
	// From holds further former addresses of the default binding.
	From []netip.Addr
}

// Binding returns the binding of that name, or the zero value.
func (h Host) Binding(name string) binder.Binding {
	if at := slices.IndexFunc(h.Bindings, func(b binder.Binding) bool { return b.Name == name }); at >= 0 {
		return h.Bindings[at]
	}
	return binder.Binding{}
}

func (h Host) knows(binding string, addr netip.Addr) bool {
	if l := h.History[binding]; l != nil {
		if _, known := l.Known[addr]; known {
			return true
		}
	}
	return binding == binder.Default && slices.Contains(h.From, addr)
}

// Holder returns the binding that addr is a present or former address of. Among several, one that
// has it now wins, as its main address before as a further one, and then the one that had it first.
func (h Host) Holder(addr netip.Addr) (binding string, isCurrent bool) {
	const former, further, main = 0, 1, 2
	var first Known
	best := former
	for _, b := range h.Bindings {
		if !h.knows(b.Name, addr) {
			continue
		}
		l, claim := cmp.Or(h.History[b.Name], &BindingHistory{}), former
		if addr == l.IPv4 || addr == l.IPv6 {
			claim = main
		} else if slices.Contains(l.OtherIPv6, addr) {
			claim = further
		}
		if k := l.Known[addr]; binding == "" || claim > best || claim == best && k.Since.Before(first.Since) {
			binding, best, first = b.Name, claim, k
		}
	}
	return binding, best != former
}

// IsFormer reports an address that some binding had, and that none has now.
func (h Host) IsFormer(addr netip.Addr) bool {
	holder, isCurrent := h.Holder(addr)
	return holder != "" && !isCurrent
}

// Former returns, in order, every address for which IsFormer is true.
func (h Host) Former() []netip.Addr {
	known := slices.Clone(h.From)
	for _, binding := range h.History {
		known = slices.AppendSeq(known, maps.Keys(binding.Known))
	}
	slices.SortFunc(known, netip.Addr.Compare)
	return slices.DeleteFunc(slices.Compact(known), func(addr netip.Addr) bool { return !h.IsFormer(addr) })
}

// Preferred returns the address that a binding gives a service that names
// none. That stays IPv4 through the gap between two leases, when it is zero.
func (h Host) Preferred(binding string) netip.Addr {
	b := h.Binding(binding)
	if l := h.History[binding]; l != nil && l.IPv4.IsValid() {
		return b.IPv4
	}
	return b.IPv6
}

// last returns the latest address that t's binding had for t.
func (h Host) last(t Tie) netip.Addr {
	if l := h.History[t.Binding]; l != nil {
		return binder.Binding{IPv4: l.IPv4, IPv6: l.IPv6}.Successor(t.At, t.At)
	}
	return netip.Addr{}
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
