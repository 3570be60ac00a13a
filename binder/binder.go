// Package binder decides which interface and addresses a list of selectors
// stands for. It is pure: the network, the past and the time are arguments.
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
}

// A Binding is a Spec resolved to one interface. With no usable address, both are zero.
type Binding struct {
	Name      string
	Interface string
	// Selector is the one that gave Interface.
	Selector   string
	IPv4, IPv6 netip.Addr
	// Reason says why there is no address, or why the first selector is not in use.
	Reason string
	// RecheckAt is when a delay runs out and Bind must be called again. It is zero if none is running.
	RecheckAt time.Time

	otherIPv6 addrList
	anyScope  bool // the selector names IPv6 or its prefix
}

// Addresses returns the addresses that b has, IPv4 first.
func (b Binding) Addresses() []netip.Addr {
	return slices.DeleteFunc([]netip.Addr{b.IPv4, b.IPv6}, func(a netip.Addr) bool { return !a.IsValid() })
}

// Past is what Bind carries from one call to the next. The zero value is a
// first start. Its JSON form is what outlives the process: delays begin anew.
type Past struct {
	Selectors []string   `json:"selectors,omitempty"`
	Interface string     `json:"interface,omitempty"`
	IPv4      netip.Addr `json:"ipv4,omitzero"`
	IPv6      netip.Addr `json:"ipv6,omitzero"`
	// IPv6Interface is the link that IPv6 was on.
	IPv6Interface string `json:"ipv6_interface,omitempty"`
	// NeedsIPv4 is set once the first selector has given an IPv4 address.
	NeedsIPv4 bool `json:"needs_ipv4,omitempty"`
	// Floating maps each floating address to the ordinary ones it was seen beside.
	Floating map[netip.Addr][]netip.Addr `json:"floating,omitempty"`
	// FloatingBits holds the prefix length that each of them had.
	FloatingBits map[netip.Addr]int `json:"floating_bits,omitempty"`
	// Homes holds, by selector, the first link that it gave. Any other that it matches is a failover.
	Homes map[string]Home `json:"homes,omitempty"`

	hurried      bool
	lostAt       time.Time
	healthySince map[offer]time.Time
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
	next := Past{Interface: past.Interface, IPv4: past.IPv4, IPv6: past.IPv6, IPv6Interface: past.IPv6Interface, NeedsIPv4: past.NeedsIPv4}
	next.Homes = map[string]Home{}
	for _, selector := range spec.Selectors {
		next.Selectors = append(next.Selectors, selector.text)
	}
	if !slices.Equal(next.Selectors, past.Selectors) {
		past.hurried, next.NeedsIPv4 = true, false
	}
	if past.hurried || !past.IPv4.IsValid() && !past.IPv6.IsValid() {
		spec.FailoverDelay, spec.FailbackDelay = 0, 0
	}

	for _, selector := range next.Selectors {
		if home, hasHome := past.Homes[selector]; hasHome {
			next.Homes[selector] = home
		}
	}

	s := newSurvey(snap, past)
	s.keepFloating()
	choices := s.allChoices(spec, next.NeedsIPv4)
	next.Floating, next.FloatingBits, next.healthySince = s.floating, s.floatingBits, map[offer]time.Time{}
	for _, c := range choices {
		next.healthySince[c.offer] = cmp.Or(past.healthySince[c.offer], now)
	}

	binding := Binding{Name: spec.Name}
	var picked choice
	if at := slices.IndexFunc(choices, func(c choice) bool { return c.link == past.Interface }); at >= 0 {
		picked, binding.RecheckAt = next.failBack(choices, at, spec.FailbackDelay, now)
	} else {
		next.lostAt = cmp.Or(past.lostAt, now)
		if len(choices) == 0 {
			// The next link to appear is taken at once if the selectors are new.
			next.hurried = past.hurried
			binding.Reason = s.whyNot(spec.Selectors)
			return binding, next
		}
		if due := next.lostAt.Add(spec.FailoverDelay); now.Before(due) {
			binding.RecheckAt = due
			binding.Reason = fmt.Sprintf("%s has no carrier or no address; failing over to %s if that lasts for %s", past.Interface, choices[0].link, spec.FailoverDelay)
			return binding, next
		}
		picked, next.lostAt = choices[0], time.Time{}
	}

	binding.Interface, binding.Selector, binding.IPv4, binding.IPv6 = picked.link, picked.selector, picked.ipv4, picked.ipv6
	binding.otherIPv6, binding.anyScope = picked.otherIPv6, picked.anyScope && picked.ipv6.IsValid()
	if !binding.RecheckAt.IsZero() {
		binding.Reason = fmt.Sprintf("failing back to %s once that has been up for %s", choices[0].link, spec.FailbackDelay)
	} else if picked.rank > 0 {
		binding.Reason = s.whyNot(spec.Selectors[:picked.rank])
	}
	next.settle(picked)
	return binding, next
}

// settle records the choice that is now in use.
func (p *Past) settle(picked choice) {
	p.Interface, p.IPv4 = picked.link, cmp.Or(picked.ipv4, p.IPv4)
	if picked.ipv6.IsValid() {
		p.IPv6, p.IPv6Interface = picked.ipv6, picked.link
	}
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
// selector's home, once that has been healthy for long enough. Otherwise it says when one will have been.
func (p Past) failBack(choices []choice, inUse int, delay time.Duration, now time.Time) (picked choice, recheckAt time.Time) {
	for _, c := range choices[:inUse] {
		if c.rank == choices[inUse].rank && !p.isHome(c) {
			break
		}
		due := p.healthySince[c.offer].Add(delay)
		if !now.Before(due) {
			return c, recheckAt
		}
		if recheckAt.IsZero() || due.Before(recheckAt) {
			recheckAt = due
		}
	}
	return choices[inUse], recheckAt
}
