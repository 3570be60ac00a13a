package binder

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/netwatch"
)

const (
	// maxBeside bounds what is remembered of a floating address's neighbours.
	maxBeside = 16
	// maxAbsent bounds how many floating addresses are remembered while they are not on the host.
	maxAbsent = 256
)

// Floating returns the addresses that something like keepalived put on link,
// as far as the link alone shows that.
func Floating(link netwatch.Link) []netip.Addr {
	s := newSurvey(netwatch.Snapshot{}, Past{}, 0, time.Time{})
	s.noteFloating(&link)
	return slices.SortedFunc(maps.Keys(s.floating), netip.Addr.Compare)
}

// keepFloating carries the floating addresses over, even on a link that no selector
// matches just now. One that is away is remembered, since it may be the first to return.
func (s *survey) keepFloating() {
	absent := 0
	for _, addr := range slices.SortedFunc(maps.Keys(s.past.Floating), netip.Addr.Compare) {
		if link, _ := s.snap.Find(addr); link.Index != 0 {
			s.noteFloating(&link)
		} else if absent++; absent <= maxAbsent {
			s.floating[addr] = s.past.Floating[addr]
			if bits, known := s.past.FloatingBits[addr]; known {
				s.floatingBits[addr] = bits
			}
		}
	}
}

// floatedBeside returns the ordinary addresses that a was seen to float beside.
// As a lease, or with another prefix length, it has been given another job.
func (s *survey) floatedBeside(a netwatch.Address) []netip.Addr {
	if bits, known := s.past.FloatingBits[a.Prefix.Addr()]; a.Leased || known && bits != a.Prefix.Bits() {
		return nil
	}
	return s.past.Floating[a.Prefix.Addr()]
}

// noteFloating finds the floating addresses of a link. One stays floating, so
// that it is not taken in the gap between two leases.
func (s *survey) noteFloating(link *netwatch.Link) {
	var ordinary, leases []netip.Addr
	for _, a := range link.Addresses {
		if s.floatedBeside(a) != nil || !a.Global || a.Temporary || isHostRoute(a) {
			continue
		}
		ordinary = append(ordinary, a.Prefix.Addr())
		if a.Leased {
			leases = append(leases, a.Prefix.Addr())
		}
	}
	for _, a := range link.Addresses {
		addr, beside := a.Prefix.Addr(), s.floatedBeside(a)
		switch {
		case a.Leased || !a.Global || isHostRoute(a) && slices.Contains(ordinary, addr):
			continue
		case beside == nil && isHostRoute(a):
			beside = sameFamily(ordinary, addr)
		case beside == nil && a.Secondary && addr != s.past.own(addr):
			beside = sameFamily(leases, addr)
		}
		if len(beside) > 0 {
			s.floating[addr], s.floatingBits[addr] = beside, a.Prefix.Bits()
		}
	}
}

// isAllThatIsLeft reports a floating address that a template may have given only for want of another.
func (s *survey) isAllThatIsLeft(link *netwatch.Link, addr netip.Addr) bool {
	return addr != s.past.IPv4 && addr != s.past.IPv6 && !slices.ContainsFunc(link.Addresses, func(a netwatch.Address) bool {
		_, floats := s.floating[a.Prefix.Addr()]
		return !floats && a.Global && a.Prefix.Addr().Is4() == addr.Is4()
	})
}

// isHostRoute reports a /32 or /128 that was set by hand. DHCP hands those out too, as ordinary addresses.
func isHostRoute(a netwatch.Address) bool {
	return a.Prefix.IsSingleIP() && !a.PointToPoint && !a.Leased
}

func sameFamily(addrs []netip.Addr, like netip.Addr) []netip.Addr {
	var same []netip.Addr
	for _, addr := range addrs {
		if addr.Is4() == like.Is4() && len(same) < maxBeside {
			same = append(same, addr)
		}
	}
	return same
}
