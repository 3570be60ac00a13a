// Package binder decides which interface and addresses a list of selectors
// stands for, and keeps the history of the addresses that it has had. It is pure: the network, the past and the time are arguments.
package binder

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/netwatch"
)

// Default names the binding of client_interface.
const Default = "default"

// A Spec asks for a binding.
type Spec struct {
	Name string
	// Selectors is in order of preference.
	Selectors []Selector
	// FailoverDelay is how long a link must be unusable before another is taken.
	FailoverDelay time.Duration
	// FailbackDelay is how long a preferred link must be healthy before it is taken back.
	FailbackDelay time.Duration
	// From holds further addresses that count as former ones.
	From []netip.Addr
}

// A Binding is a Spec resolved to one interface. With no usable address, both are zero.
type Binding struct {
	Name      string
	Interface string
	// Selector is the one that gave Interface.
	Selector   string
	IPv4, IPv6 netip.Addr
	// OtherIPv6 holds the further stable addresses that the selector matches on Interface. A link often has one for each prefix.
	OtherIPv6 []netip.Addr
	// Awaited holds those that have left Interface so lately that no other replaces them yet.
	Awaited []netip.Addr
	// Reason says why there is no address, or why the first selector is not in use.
	Reason string
	// RecheckAt is when a delay runs out and Bind must be called again. It is zero if none is running.
	RecheckAt time.Time

	anyScope bool // the selector names IPv6 or its prefix
	// newcomers maps each lost IPv6 address to the one that has come in its place, if one has.
	newcomers map[netip.Addr]netip.Addr
}

// Addresses returns the addresses that b has, IPv4 first.
func (b Binding) Addresses() []netip.Addr {
	return slices.DeleteFunc([]netip.Addr{b.IPv4, b.IPv6}, func(a netip.Addr) bool { return !a.IsValid() })
}

// SamePlace reports that b and other have the same interface and main addresses.
func (b Binding) SamePlace(other Binding) bool {
	return b.Interface == other.Interface && b.IPv4 == other.IPv4 && b.IPv6 == other.IPv6
}

// Past is what Bind carries from one call to the next. The zero value is a first start. Its JSON
// form is what outlives the process: the delays of a failover to another link begin anew.
type Past struct {
	Selectors []string `json:"selectors,omitempty"`
	// Interface and Selector are the last that gave an address.
	Interface string `json:"interface,omitempty"`
	Selector  string `json:"selector,omitempty"`
	// IPv4 and IPv6 are the last of their family, on whichever link.
	IPv4      netip.Addr   `json:"ipv4,omitzero"`
	IPv6      netip.Addr   `json:"ipv6,omitzero"`
	OtherIPv6 []netip.Addr `json:"other_ipv6,omitempty"`
	// Addresses holds every address that the binding has or had.
	Addresses map[netip.Addr]Entry   `json:"addresses,omitempty"`
	Arrivals  map[netip.Addr]Arrival `json:"arrivals,omitempty"`
	// NeedsIPv4 is set once the first selector has given an IPv4 address.
	NeedsIPv4 bool `json:"needs_ipv4,omitempty"`
	// Floating maps each floating address to the ordinary ones it was seen beside.
	Floating map[netip.Addr][]netip.Addr `json:"floating,omitempty"`
	// FloatingBits holds the prefix length that each of them had.
	FloatingBits map[netip.Addr]int `json:"floating_bits,omitempty"`
	// Homes holds, by selector, the first link that it gave. Any other that it matches is a failover.
	Homes map[string]Home `json:"homes,omitempty"`

	// hurried waives all delays, and isFresh says that the selectors have yet to give their first address.
	hurried, isFresh bool
	// isWatching is false until this process has bound once.
	isWatching   bool
	lostAt       time.Time
	healthySince map[offer]time.Time
}

func (p Past) hasBound() bool { return p.IPv4.IsValid() || p.IPv6.IsValid() }

// Latest returns the last address of like's family that the binding had on its present link, or zero.
func (p Past) Latest(like netip.Addr) netip.Addr {
	last := p.last(like)
	if e := p.Addresses[last]; e.Link != p.Interface || e.Selector != p.Selector {
		return netip.Addr{}
	}
	return last
}

// A Home is the link that a selector prefers, and the address that it last gave there.
type Home struct {
	Interface string     `json:"interface"`
	Address   netip.Addr `json:"address"`
}

// An offer is a link as one selector gives it.
type offer struct{ selector, link string }

// Hurried returns p with the delays waived for one call, as a reload asks.
func (p Past) Hurried() Past {
	p.hurried = true
	return p
}

// Bind resolves spec against snap, and returns the Past for the next call.
func Bind(snap netwatch.Snapshot, spec Spec, past Past, now time.Time) (Binding, Past) {
	binding, next := bind(snap, spec, past, now)
	if next.IPv4 != past.IPv4 || next.IPv6 != past.IPv6 {
		return bind(snap, spec, next, now) // what the binding waits for depends on the address that it has
	}
	return binding, next
}

func bind(snap netwatch.Snapshot, spec Spec, past Past, now time.Time) (Binding, Past) {
	next := past.advanced(snap, spec, now)
	if next.hurried || !next.hasBound() {
		spec.FailoverDelay, spec.FailbackDelay = 0, 0
	}
	s := newSurvey(snap, next, spec.FailbackDelay, now)
	s.keepFloating()
	choices := s.allChoices(spec, next.NeedsIPv4)
	next.Floating, next.FloatingBits, next.healthySince = s.floating, s.floatingBits, map[offer]time.Time{}
	for _, c := range choices {
		next.healthySince[c.offer] = cmp.Or(past.healthySince[c.offer], now)
	}

	binding := Binding{Name: spec.Name, RecheckAt: s.recheckAt}
	var picked choice
	if inUse := slices.IndexFunc(choices, func(c choice) bool { return c.link == past.Interface }); inUse >= 0 {
		var failbackAt time.Time
		picked, failbackAt = next.failBack(choices, inUse, spec.FailbackDelay, now)
		if !failbackAt.IsZero() {
			binding.RecheckAt = sooner(binding.RecheckAt, failbackAt)
			binding.Reason = fmt.Sprintf("failing back to %s once that has been up for %s", choices[0].link, spec.FailbackDelay)
		}
	} else {
		next.lostAt = cmp.Or(next.lostAt, now)
		if len(choices) == 0 { // after a reload, the next link to appear is taken at once
			binding.Reason = s.whyNot(spec.Selectors)
			return binding, next
		}
		picked = choices[0]
		if due := next.lostAt.Add(spec.FailoverDelay); now.Before(due) && !next.hasNewcomer(picked) {
			binding.RecheckAt = sooner(binding.RecheckAt, due)
			binding.Reason = fmt.Sprintf("%s has no carrier or no address; failing over to %s if that lasts for %s", past.Interface, picked.link, spec.FailoverDelay)
			return binding, next
		}
	}

	binding.Interface, binding.Selector, binding.IPv4, binding.IPv6 = picked.link, picked.selector, picked.ipv4, picked.ipv6
	binding.OtherIPv6, binding.anyScope = picked.otherIPv6, picked.anyScope && picked.ipv6.IsValid()
	binding.newcomers = next.newcomers(picked)
	if !next.hurried {
		var until time.Time
		binding.Awaited, until = next.awaited(picked.link, binding.newcomers, now)
		binding.RecheckAt = sooner(binding.RecheckAt, until)
	}
	if binding.Reason == "" && picked.rank > 0 {
		binding.Reason = s.whyNot(spec.Selectors[:picked.rank])
	}
	next.settle(picked, past, now)
	binding.Reason = cmp.Or(binding.Reason, next.whyStandIn(binding))
	return binding, next
}

// advanced returns a copy of p that knows which addresses have come and gone.
func (p Past) advanced(snap netwatch.Snapshot, spec Spec, now time.Time) Past {
	next := p
	next.Selectors, next.Homes, next.isWatching = nil, map[string]Home{}, true
	for _, selector := range spec.Selectors {
		next.Selectors = append(next.Selectors, selector.text)
		if home, hasHome := p.Homes[selector.text]; hasHome {
			next.Homes[selector.text] = home
		}
	}
	hasNewSelectors := !slices.Equal(next.Selectors, p.Selectors)
	if hasNewSelectors {
		next.hurried, next.isFresh, next.NeedsIPv4 = true, true, false
	}

	links := []netwatch.Link{snap.LinkNamed(p.Interface), snap.LinkNamed(p.Addresses[p.own(p.IPv4)].Link)}
	for _, selector := range spec.Selectors {
		links = append(links, selector.links(snap)...)
	}
	next.Arrivals = p.arrivals(snap, links, hasNewSelectors || !p.isWatching, now)
	next.Addresses = p.observed(snap, spec.From, now)
	next.adoptStandIns(p, now)
	return next
}

// whyStandIn is empty unless b has a stand-in on the link of its own address.
func (p Past) whyStandIn(b Binding) string {
	for _, addr := range b.Addresses() {
		if own := p.own(addr); own != addr && p.Addresses[own].Link == b.Interface {
			return fmt.Sprintf("%s stands in for %s, until that is back or has been replaced", addr, own)
		}
	}
	return ""
}

// hasNewcomer reports a choice with an address that replaces the binding's own at once.
func (p Past) hasNewcomer(c choice) bool {
	addr := cmp.Or(c.ipv4, c.ipv6)
	return p.isNewcomer(addr, p.own(addr))
}

// settle records the choice that is now in use.
func (p *Past) settle(picked choice, before Past, now time.Time) {
	for _, addr := range picked.otherIPv6 {
		p.take(addr, picked, before, now)
	}
	for _, addr := range []netip.Addr{picked.ipv4, picked.ipv6} {
		if addr.IsValid() {
			p.take(addr, picked, before, now)
			p.succeed(addr, picked)
		}
	}
	p.Interface, p.Selector, p.OtherIPv6 = picked.link, picked.selector, picked.otherIPv6
	p.hurried, p.isFresh, p.lostAt = false, false, time.Time{}
	p.NeedsIPv4 = p.NeedsIPv4 || picked.rank == 0 && picked.ipv4.IsValid()
	if _, hasHome := p.Homes[picked.selector]; !hasHome || p.isHome(picked) {
		p.Homes[picked.selector] = Home{picked.link, cmp.Or(picked.ipv4, picked.ipv6)}
	}
}

func (p Past) isHome(c choice) bool {
	home, hasHome := p.Homes[c.selector]
	return hasHome && home.Interface == c.link
}

// allChoices returns the choices of every selector, best first. A link that
// has lost its IPv4 address is no choice while another has one, even if an
// IPv6 address lingers on it.
func (s *survey) allChoices(spec Spec, needsIPv4 bool) []choice {
	var choices []choice
	for rank, selector := range spec.Selectors {
		offered := s.choices(rank, selector)
		if at := slices.IndexFunc(offered, s.past.isHome); at > 0 {
			offered = slices.Concat(offered[at:at+1], offered[:at], offered[at+1:])
		}
		choices = append(choices, offered...)
	}
	if needsIPv4 && slices.ContainsFunc(choices, func(c choice) bool { return c.ipv4.IsValid() }) {
		return slices.DeleteFunc(choices, func(c choice) bool { return !c.ipv4.IsValid() })
	}
	return choices
}

// failBack leaves the choice in use only for a preferred selector, or for its own
// selector's home, once that has a newcomer or has been healthy for long enough. Otherwise it says when one will have been.
func (p Past) failBack(choices []choice, inUse int, delay time.Duration, now time.Time) (picked choice, recheckAt time.Time) {
	for _, c := range choices[:inUse] {
		if c.rank == choices[inUse].rank && !p.isHome(c) {
			break
		}
		due := p.healthySince[c.offer].Add(delay)
		if !now.Before(due) || p.hasNewcomer(c) {
			return c, recheckAt
		}
		recheckAt = sooner(recheckAt, due)
	}
	return choices[inUse], recheckAt
}
