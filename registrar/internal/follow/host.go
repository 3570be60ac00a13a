package follow

import (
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

// Holder returns the binding that addr is a present or former address of.
// Among several, one that has it now wins, and then the one that had it first.
func (h Host) Holder(addr netip.Addr) (binding string, isCurrent bool) {
	var first Known
	for _, b := range h.Bindings {
		if !h.knows(b.Name, addr) {
			continue
		}
		var k Known
		var current bool
		if l := h.History[b.Name]; l != nil {
			k, current = l.Known[addr], addr == l.IPv4 || addr == l.IPv6
		}
		if binding == "" || current && !isCurrent || current == isCurrent && k.Since.Before(first.Since) {
			binding, isCurrent, first = b.Name, current, k
		}
	}
	return binding, isCurrent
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

// last returns the latest address that t's binding had in t's family.
func (h Host) last(t Tie) netip.Addr {
	if l := h.History[t.Binding]; l != nil {
		return ofFamily(t.At, l.IPv4, l.IPv6)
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
	return ofFamily(t.At, b.IPv4, b.IPv6)
}

func ofFamily(like, ipv4, ipv6 netip.Addr) netip.Addr {
	if like.Is4() {
		return ipv4
	}
	return ipv6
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
