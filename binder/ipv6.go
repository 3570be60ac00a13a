package binder

import (
	"bytes"
	"net/netip"
	"slices"

	"github.com/readdress/readdress/netwatch"
)

// An addrList is a list of IPv6 addresses that can be compared, as a Binding must be.
type addrList string

func (l addrList) with(addr netip.Addr) addrList { return l + addrList(addr.AsSlice()) }

func (l addrList) all() (addrs []netip.Addr) {
	for raw := range slices.Chunk([]byte(l), 16) {
		addrs = append(addrs, netip.AddrFrom16([16]byte(raw)))
	}
	return addrs
}

// OtherIPv6 returns the stable IPv6 addresses, beside IPv6, that the selector
// matches on Interface. A link often has several: one for each prefix.
func (b Binding) OtherIPv6() []netip.Addr { return b.otherIPv6.all() }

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
	choices := slices.DeleteFunc(append([]netip.Addr{b.IPv6}, b.OtherIPv6()...), func(addr netip.Addr) bool {
		return !addr.IsValid() || !b.anyScope && !sameScope(addr, old)
	})
	for _, fits := range []func(netip.Addr) bool{
		func(addr netip.Addr) bool { return addr == old && sameIdentifier(addr, first) },
		func(addr netip.Addr) bool { return sameIdentifier(addr, first) },
		func(addr netip.Addr) bool { return addr == old },
		func(addr netip.Addr) bool { return sameIdentifier(addr, old) },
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
