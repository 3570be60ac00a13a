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
	// NeedsIPv4 is set once the first selector has given an IPv4 address.
	NeedsIPv4 bool `json:"needs_ipv4,omitempty"`
	// Floating maps each floating address to the ordinary ones it was seen beside.
	Floating map[netip.Addr][]netip.Addr `json:"floating,omitempty"`

	hurried      bool
	lostAt       time.Time
	healthySince map[string]time.Time // by selector
}

// Hurried returns p with the delays waived for one call, as a reload asks.
func (p Past) Hurried() Past {
	p.hurried = true
	return p
}

// Bind resolves spec against snap, and returns the Past for the next call.
func Bind(snap netwatch.Snapshot, spec Spec, past Past, now time.Time) (Binding, Past) {
	next := Past{Interface: past.Interface, IPv4: past.IPv4, IPv6: past.IPv6, NeedsIPv4: past.NeedsIPv4}
	for _, selector := range spec.Selectors {
		next.Selectors = append(next.Selectors, selector.text)
	}
	if !slices.Equal(next.Selectors, past.Selectors) {
		past.hurried, next.NeedsIPv4 = true, false
	}
	if past.hurried || !past.IPv4.IsValid() && !past.IPv6.IsValid() {
		spec.FailoverDelay, spec.FailbackDelay = 0, 0
	}

	s := survey{snap: snap, past: past, floating: map[netip.Addr][]netip.Addr{}}
	s.keepFloating()
	choices := s.allChoices(spec, next.NeedsIPv4)
	next.Floating, next.healthySince = s.floating, map[string]time.Time{}
	for _, c := range choices {
		next.healthySince[c.selector] = cmp.Or(past.healthySince[c.selector], now)
	}

	binding := Binding{Name: spec.Name}
	var picked choice
	if at := slices.IndexFunc(choices, func(c choice) bool { return c.link == past.Interface }); at >= 0 {
		picked, binding.RecheckAt = failBack(choices, at, next.healthySince, spec.FailbackDelay, now)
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
			binding.Reason = fmt.Sprintf("%s is lost; failing over to %s after %s", past.Interface, choices[0].link, spec.FailoverDelay)
			return binding, next
		}
		picked, next.lostAt = choices[0], time.Time{}
	}

	binding.Interface, binding.Selector, binding.IPv4, binding.IPv6 = picked.link, picked.selector, picked.ipv4, picked.ipv6
	if !binding.RecheckAt.IsZero() {
		binding.Reason = fmt.Sprintf("failing back to %s after %s of steady health", choices[0].link, spec.FailbackDelay)
	} else if picked.rank > 0 {
		binding.Reason = s.whyNot(spec.Selectors[:picked.rank])
	}
	next.Interface, next.IPv4, next.IPv6 = picked.link, cmp.Or(picked.ipv4, past.IPv4), cmp.Or(picked.ipv6, past.IPv6)
	next.NeedsIPv4 = next.NeedsIPv4 || picked.rank == 0 && picked.ipv4.IsValid()
	return binding, next
}

// allChoices returns the choices of every selector, best first. A link that
// has lost its IPv4 address is no choice while another has one, even if an
// IPv6 address lingers on it.
func (s *survey) allChoices(spec Spec, needsIPv4 bool) []choice {
	var choices []choice
	for rank, selector := range spec.Selectors {
		choices = append(choices, s.choices(rank, selector)...)
	}
	if needsIPv4 && slices.ContainsFunc(choices, func(c choice) bool { return c.ipv4.IsValid() }) {
		return slices.DeleteFunc(choices, func(c choice) bool { return !c.ipv4.IsValid() })
	}
	return choices
}

// failBack leaves the choice in use only for a preferred selector that has
// been healthy for long enough. Otherwise it says when one will have been.
func failBack(choices []choice, inUse int, healthySince map[string]time.Time, delay time.Duration, now time.Time) (picked choice, recheckAt time.Time) {
	for _, c := range choices[:inUse] {
		if c.rank == choices[inUse].rank {
			break
		}
		due := healthySince[c.selector].Add(delay)
		if !now.Before(due) {
			return c, recheckAt
		}
		if recheckAt.IsZero() || due.Before(recheckAt) {
			recheckAt = due
		}
	}
	return choices[inUse], recheckAt
}
