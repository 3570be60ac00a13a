package binder

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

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
	offer
	rank       int // of its selector
	ipv4, ipv6 netip.Addr
	otherIPv6  []netip.Addr
	anyScope   bool
}

// A survey looks at one snapshot on behalf of one binding.
type survey struct {
	snap     netwatch.Snapshot
	past     Past
	failback time.Duration
	now      time.Time
	// recheckAt is when the first address that has to wait may be taken.
	recheckAt time.Time
	// These gather the next Past's Floating and FloatingBits, from the links that were looked at.
	floating     map[netip.Addr][]netip.Addr
	floatingBits map[netip.Addr]int
}

func newSurvey(snap netwatch.Snapshot, past Past, failback time.Duration, now time.Time) *survey {
	return &survey{snap: snap, past: past, failback: failback, now: now, floating: map[netip.Addr][]netip.Addr{}, floatingBits: map[netip.Addr]int{}}
}

func (s *survey) candidates(selector Selector) []candidate {
	var found []candidate
	for _, t := range selector.terms {
		m, before := t.reading(s.snap), len(found)
		for i := range s.snap.Links {
			if link := &s.snap.Links[i]; m.matchesLink(link) {
				found = append(found, s.candidatesOn(link, selector, m)...)
			}
		}
		if m.static && len(found) == before {
			found = append(found, candidate{addr: m.prefix.Addr(), note: "static, and not on this host"})
		}
	}
	return found
}

func (s *survey) candidatesOn(link *netwatch.Link, selector Selector, m matcher) []candidate {
	s.noteFloating(link)
	// The kernel reorders a link's addresses when one is added, so an index only finds the first one.
	if home := s.past.Homes[selector.text]; m.position != 0 {
		if at := slices.IndexFunc(link.Addresses, func(a netwatch.Address) bool { return a.Prefix.Addr() == home.Address }); at >= 0 {
			m.position = at + 1
		}
	}
	forGuests := isGuestBridge(s.snap, link)
	var found []candidate
	for i, a := range link.Addresses {
		if !m.matchesAddress(a, i+1) {
			continue
		}
		class, note := s.classify(link, a, m)
		if class != barred && forGuests && !s.singlesOutBridge(selector, m, link, a) {
			class, note = barred, "a bridge for this host's containers or VMs; to use it, select "+link.Name
		}
		found = append(found, candidate{link.Name, a.Prefix.Addr(), class, note})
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
	case a.Secondary && !s.past.isRightful(a.Prefix.Addr()): // the kernel has promoted another while it was away
		return secondary, "secondary"
	case a.Label != "":
		return secondary, "alias " + a.Label
	default:
		return primary, "primary"
	}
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
			choices = append(choices, choice{offer: offer{selector.text, c.link}, rank: rank, anyScope: selector.namesAddresses()})
		}
		switch link := &choices[at]; {
		case c.addr.Is4():
			if !link.ipv4.IsValid() && !s.mustWait(c) {
				link.ipv4 = c.addr
			}
		case !link.ipv6.IsValid() && !s.changesScope(selector, c) && !s.mustWait(c):
			link.ipv6 = c.addr
		case c.class == primary && c.addr != link.ipv6:
			link.otherIPv6 = append(link.otherIPv6, c.addr)
		}
	}
	return slices.DeleteFunc(choices, func(c choice) bool { return !c.ipv4.IsValid() && !c.ipv6.IsValid() })
}

// mustWait reports a usable address that may not be taken yet, and notes when it may.
func (s *survey) mustWait(c candidate) bool {
	from := s.past.takenFrom(c.addr, c.link, s.failback)
	if s.past.hurried || !s.now.Before(from) {
		return false
	}
	s.recheckAt = sooner(s.recheckAt, from)
	return true
}

// changesScope reports a unique local address that would replace a global one
// on the same link, or the reverse. It takes a reload to accept that.
func (s *survey) changesScope(selector Selector, c candidate) bool {
	replaces := c.addr.Is6() && s.past.IPv6.IsValid() && c.link == s.past.Addresses[s.past.IPv6].Link
	return replaces && !sameScope(c.addr, s.past.IPv6) && !s.past.hurried && !selector.namesAddresses()
}

// novelty sorts, within a class, the binding's own address first, then a stand-in that is in use, and then their like under another prefix.
func (s *survey) novelty(addr netip.Addr) int {
	switch {
	case addr == s.past.own(addr) || s.past.isRightful(addr) && s.past.last(addr) != s.past.own(addr):
		return -1
	case addr == s.past.last(addr):
		return 0
	case addr.Is4() || !s.past.IPv6.IsValid() || !sameScope(addr, s.past.IPv6):
		return 3
	case sameIdentifier(addr, s.past.IPv6):
		return 1
	default:
		return 2
	}
}
