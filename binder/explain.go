package binder

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/readdress/readdress/netwatch"
)

// A Verdict says why one address of the host is picked or passed over.
type Verdict struct {
	Interface string `json:"interface"`
	// Address is zero for a link that has none.
	Address netip.Addr `json:"address"`
	Picked  bool       `json:"picked"`
	Reason  string     `json:"reason"`
}

// Explain binds spec without delays, and gives a verdict on every link and address.
func Explain(snap netwatch.Snapshot, spec Spec, past Past, now time.Time) (Binding, []Verdict) {
	binding, _ := Bind(snap, spec, past.Hurried(), now)
	s := newSurvey(snap, past.Hurried(), 0, now)
	type place struct {
		link string
		addr netip.Addr
	}
	var verdicts []Verdict
	judged := map[place]int{}
	add := func(v Verdict) {
		if at, seen := judged[place{v.Interface, v.Address}]; !seen {
			judged[place{v.Interface, v.Address}] = len(verdicts)
			verdicts = append(verdicts, v)
		} else if v.Picked && !verdicts[at].Picked {
			verdicts[at] = v
		}
	}
	for _, selector := range spec.Selectors {
		for _, c := range s.candidates(selector) {
			add(judge(c, selector, binding))
		}
	}
	for _, link := range snap.Links {
		for _, a := range link.Addresses {
			add(Verdict{Interface: link.Name, Address: a.Prefix.Addr(), Reason: "no selector matches"})
		}
		if len(link.Addresses) == 0 {
			add(Verdict{Interface: link.Name, Reason: "no address"})
		}
	}
	return binding, verdicts
}

func judge(c candidate, selector Selector, b Binding) Verdict {
	v := Verdict{Interface: c.link, Address: c.addr, Reason: c.note}
	switch {
	case c.class == barred:
	case c.link != b.Interface:
		v.Reason += fmt.Sprintf("; %s comes first", cmp.Or(b.Interface, b.Selector))
	case selector.text != b.Selector:
		v.Reason += fmt.Sprintf("; selector %s comes first", b.Selector)
	case slices.Contains(b.Addresses(), c.addr):
		v.Picked, v.Reason = true, fmt.Sprintf("%s; matches %s", c.note, selector)
	case c.addr.Is4():
		v.Reason += fmt.Sprintf("; %s comes first", b.IPv4)
	default:
		v.Reason += fmt.Sprintf("; %s comes first", b.IPv6)
	}
	return v
}

// maxNotes keeps a reason readable when a glob matches hundreds of links.
const maxNotes = 6

// whyNot says what keeps each selector from being used.
func (s *survey) whyNot(selectors []Selector) string {
	var notes []string
	for _, selector := range selectors {
		candidates := s.candidates(selector)
		switch {
		case selector.failure != nil:
			notes = append(notes, fmt.Sprintf("%s: %v", selector, selector.failure))
		case selector.template && len(selector.terms) == 0:
			notes = append(notes, fmt.Sprintf("%s: the template gives nothing", selector))
		case len(candidates) == 0:
			notes = append(notes, fmt.Sprintf("%s: no such interface or address", selector))
		}
		for _, c := range candidates {
			note := c.link + ": " + c.note
			switch {
			case c.class != barred && s.changesScope(selector, c):
				note = fmt.Sprintf("%s: %s does not replace %s, since one is global and the other unique local; run `readdress reload` to use it anyway", c.link, c.addr, s.past.IPv6)
			case c.class != barred && s.mustWait(c):
				note = fmt.Sprintf("%s: %s stands in once the address that was in use has been gone for %s", c.link, c.addr, Grace)
			case c.class != barred:
				note = c.link + ": no IPv4 address"
			case c.addr.IsLinkLocalUnicast() && len(candidates) > 1:
				continue
			case c.addr.IsLinkLocalUnicast() && c.note == noteLocal:
				note = c.link + ": it is up, but has no address"
			case c.addr.IsLinkLocalUnicast():
			case c.addr.IsValid():
				note = fmt.Sprintf("%s: %s: %s", c.link, c.addr, c.note)
			}
			notes = append(notes, note)
		}
	}
	notes = slices.Compact(notes)
	if len(notes) > maxNotes {
		notes = append(notes[:maxNotes], fmt.Sprintf("and %d more", len(notes)-maxNotes))
	}
	return cmp.Or(strings.Join(notes, "; "), "only link-local addresses")
}
