package binder

import (
	"bytes"
	"net/netip"
	"slices"

	"github.com/readdress/readdress/netwatch"
)

// Successor returns the address of b that takes the place of old, or zero if
// there is none. It is old itself while that is one of b's. First is where the
// service began, whose IPv6 interface identifier it keeps if it can.
//
// A global IPv6 address and a unique local one never stand in for each other,
// unless the selector names the address or its prefix.
func (b Binding) Successor(old, first netip.Addr) netip.Addr {
	if old.Is4() {
		return b.IPv4
	}
	if slices.Contains(b.Awaited, old) {
		return netip.Addr{}
	}
	choices := slices.DeleteFunc(append([]netip.Addr{b.IPv6}, b.OtherIPv6...), func(addr netip.Addr) bool {
		return !addr.IsValid() || !b.anyScope && !sameScope(addr, old)
	})
	for _, fits := range []func(netip.Addr) bool{
		func(addr netip.Addr) bool { return addr == old && sameIdentifier(addr, first) },
		func(addr netip.Addr) bool { return sameIdentifier(addr, first) },
		func(addr netip.Addr) bool { return addr == old },
		func(addr netip.Addr) bool { return sameIdentifier(addr, old) },
		func(addr netip.Addr) bool { return addr == b.newcomers[old] },
		func(netip.Addr) bool { return true },
	} {
		if i := slices.IndexFunc(choices, fits); i >= 0 {
			return choices[i]
		}
	}
	return netip.Addr{}
}

func sameScope(a, b netip.Addr) bool { return netwatch.IsPrivate(a) == netwatch.IsPrivate(b) }

// sameIdentifier compares the last 64 bits, which a change of prefix keeps.
func sameIdentifier(a, b netip.Addr) bool {
	return a.Is6() && b.Is6() && bytes.Equal(a.AsSlice()[8:], b.AsSlice()[8:])
}
