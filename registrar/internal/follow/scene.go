package follow

import (
	"net/netip"
	"slices"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
)

// A Scene is all that decides where a field belongs.
type Scene struct {
	Book     Book
	Bindings []binder.Binding
	Network  netwatch.Snapshot
	// From holds further former addresses of the default binding.
	From []netip.Addr
}

// Binding returns the binding of that name, or the zero value.
func (s Scene) Binding(name string) binder.Binding {
	if at := slices.IndexFunc(s.Bindings, func(b binder.Binding) bool { return b.Name == name }); at >= 0 {
		return s.Bindings[at]
	}
	return binder.Binding{}
}

func (s Scene) knows(binding string, addr netip.Addr) bool {
	if l := s.Book[binding]; l != nil {
		if _, known := l.Known[addr]; known {
			return true
		}
	}
	return binding == binder.Default && slices.Contains(s.From, addr)
}

// Holder returns the binding that addr is a present or former address of.
// Among several, one that has it now wins, and then the one that had it first.
func (s Scene) Holder(addr netip.Addr) (binding string, isCurrent bool) {
	var first Known
	for _, b := range s.Bindings {
		if !s.knows(b.Name, addr) {
			continue
		}
		var k Known
		var current bool
		if l := s.Book[b.Name]; l != nil {
			k, current = l.Known[addr], addr == l.IPv4 || addr == l.IPv6
		}
		if binding == "" || current && !isCurrent || current == isCurrent && k.Since.Before(first.Since) {
			binding, isCurrent, first = b.Name, current, k
		}
	}
	return binding, isCurrent
}

// IsFormer reports an address that some binding had, and that none has now.
func (s Scene) IsFormer(addr netip.Addr) bool {
	holder, isCurrent := s.Holder(addr)
	return holder != "" && !isCurrent
}

// Preferred returns the address that a binding gives a service that names
// none. That stays IPv4 through the gap between two leases, when it is zero.
func (s Scene) Preferred(binding string) netip.Addr {
	b := s.Binding(binding)
	if l := s.Book[binding]; l != nil && l.IPv4.IsValid() {
		return b.IPv4
	}
	return b.IPv6
}

// last returns the latest address that t's binding had in t's family.
func (s Scene) last(t Tie) netip.Addr {
	if l := s.Book[t.Binding]; l != nil {
		return ofFamily(t.At, l.IPv4, l.IPv6)
	}
	return netip.Addr{}
}

// goal returns where t belongs, or zero while there is no such address.
func (s Scene) goal(t Tie) netip.Addr {
	switch {
	case t.Pin != "":
		return s.pinnedGoal(t)
	case t.Binding == "":
		return t.At
	}
	b := s.Binding(t.Binding)
	return ofFamily(t.At, b.IPv4, b.IPv6)
}

func ofFamily(like, ipv4, ipv6 netip.Addr) netip.Addr {
	if like.Is4() {
		return ipv4
	}
	return ipv6
}

// Arrived reports that every one of ties is where it belongs.
func (s Scene) Arrived(ties Ties) bool {
	for _, t := range ties {
		if s.goal(t) != t.At {
			return false
		}
	}
	return true
}
