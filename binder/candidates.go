package binder

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/readdress/readdress/netwatch"
)

// A class ranks an address. Lower is better, and from barred on it is never picked.
type class int

const (
	primary class = iota
	secondary
	lastResort
	namedFloating
	barred
)

// A candidate is an address that a selector matches.
type candidate struct {
	link  string
	addr  netip.Addr // zero for a link that has none
	class class
	note  string // why it has its class
}

// A choice is a link that a binding could use, with the addresses it would have there.
type choice struct {
	rank       int // of its selector
	selector   string
	link       string
	ipv4, ipv6 netip.Addr
}

// A survey looks at one snapshot on behalf of one binding.
type survey struct {
	snap netwatch.Snapshot
	past Past
	// floating gathers the floating addresses of the links that were looked at.
	floating map[netip.Addr][]netip.Addr
}

func (s *survey) candidates(selector Selector) []candidate {
	var found []candidate
	for _, t := range selector.terms {
		m, before := t.reading(s.snap), len(found)
		for i := range s.snap.Links {
			if link := &s.snap.Links[i]; m.matchesLink(link) {
				found = append(found, s.candidatesOn(link, m)...)
			}
		}
		if m.static && len(found) == before {
			found = append(found, candidate{addr: m.prefix.Addr(), note: "static, and not on this host"})
		}
	}
	return found
}

func (s *survey) candidatesOn(link *netwatch.Link, m matcher) []candidate {
	s.noteFloating(link)
	var found []candidate
	for i, a := range link.Addresses {
		if m.matchesAddress(a, i+1) {
			class, note := s.classify(link, a, m)
			found = append(found, candidate{link.Name, a.Prefix.Addr(), class, note})
		}
	}
	if len(found) == 0 {
		return []candidate{{link: link.Name, class: barred, note: cmp.Or(linkFault(link), "no address")}}
	}
	return found
}

func linkFault(link *netwatch.Link) string {
	switch {
	case !link.Up:
		return "link is down"
	case !link.Carrier:
		return "no carrier"
	}
	return ""
}

const noteLocal = "link-local or loopback"

func (s *survey) classify(link *netwatch.Link, a netwatch.Address, m matcher) (class, string) {
	beside, floats := s.floating[a.Prefix.Addr()]
	switch {
	case linkFault(link) != "":
		return barred, linkFault(link)
	case !a.Global:
		return barred, noteLocal
	case a.Duplicate:
		return barred, "another host has this address"
	case a.Tentative:
		return barred, "duplicate address detection is running"
	case floats && (!m.names(beside) || m.computed && s.isAllThatIsLeft(link, a.Prefix.Addr())):
		return barred, "floating; to use it, select static:" + a.Prefix.Addr().String()
	case floats:
		return namedFloating, "floating, and named by the selector"
	case a.Deprecated:
		return lastResort, "deprecated"
	case a.Temporary:
		return lastResort, "temporary"
	case a.Secondary:
		return secondary, "secondary"
	case a.Label != "":
		return secondary, "alias " + a.Label
	default:
		return primary, "primary"
	}
}

// isAllThatIsLeft reports a floating address that a template may have given only for want of another.
func (s *survey) isAllThatIsLeft(link *netwatch.Link, addr netip.Addr) bool {
	return addr != s.past.IPv4 && addr != s.past.IPv6 && !slices.ContainsFunc(link.Addresses, func(a netwatch.Address) bool {
		_, floats := s.floating[a.Prefix.Addr()]
		return !floats && a.Global && a.Prefix.Addr().Is4() == addr.Is4()
	})
}

// maxBeside bounds what is remembered of a floating address's neighbours.
const maxBeside = 16

// keepFloating carries the floating addresses over, even on a link that no selector matches just now.
func (s *survey) keepFloating() {
	for addr := range s.past.Floating {
		if link, _ := s.snap.Find(addr); link.Index != 0 {
			s.noteFloating(&link)
		}
	}
}

// noteFloating finds the addresses that something like keepalived put on a link.
// One stays floating for as long as it is there, so that it is not taken in the
// gap between two leases.
func (s *survey) noteFloating(link *netwatch.Link) {
	var ordinary, leases []netip.Addr
	for _, a := range link.Addresses {
		if _, floats := s.past.Floating[a.Prefix.Addr()]; floats && !a.Leased || !a.Global || a.Temporary || isHostRoute(a) {
			continue
		}
		ordinary = append(ordinary, a.Prefix.Addr())
		if a.Leased {
			leases = append(leases, a.Prefix.Addr())
		}
	}
	for _, a := range link.Addresses {
		addr := a.Prefix.Addr()
		beside := s.past.Floating[addr]
		switch {
		case a.Leased || !a.Global || isHostRoute(a) && slices.Contains(ordinary, addr):
			continue
		case beside == nil && isHostRoute(a):
			beside = sameFamily(ordinary, addr)
		case beside == nil && a.Secondary:
			beside = sameFamily(leases, addr)
		}
		if len(beside) > 0 {
			s.floating[addr] = beside
		}
	}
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

// choices returns the links that a selector offers, best first.
func (s *survey) choices(rank int, selector Selector) []choice {
	usable := slices.DeleteFunc(s.candidates(selector), func(c candidate) bool { return c.class == barred })
	slices.SortStableFunc(usable, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.class, b.class), cmp.Compare(s.novelty(a.addr), s.novelty(b.addr)))
	})
	var choices []choice
	byLink := map[string]int{}
	for _, c := range usable {
		at, seen := byLink[c.link]
		if !seen {
			at, byLink[c.link] = len(choices), len(choices)
			choices = append(choices, choice{rank: rank, selector: selector.text, link: c.link})
		}
		if c.addr.Is4() {
			choices[at].ipv4 = cmp.Or(choices[at].ipv4, c.addr)
		} else {
			choices[at].ipv6 = cmp.Or(choices[at].ipv6, c.addr)
		}
	}
	return choices
}

// novelty sorts the address in use before others of its class.
func (s *survey) novelty(addr netip.Addr) int {
	if addr == s.past.IPv4 || addr == s.past.IPv6 {
		return 0
	}
	return 1
}
