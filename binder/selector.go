package binder

import (
	"errors"
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/readdress/readdress/netwatch"
)

// maxName is the longest alternative name that the kernel gives a link.
const maxName = 127

// A Selector says which links and addresses a binding may use.
type Selector struct {
	text     string
	template bool
	// terms are alternatives. A template has one for each word of its output, and any other selector has one.
	terms []term
	// failure is why a template gave no terms.
	failure error
}

// A term is one reading of a selector. Its zero value matches every address.
type term struct {
	text         string
	link         string // a name, or a pattern for path.Match
	glob         bool
	family       int // 4, 6, or 0 for both
	prefix       netip.Prefix
	static       bool // prefix is one address, which need not be on this host
	position     int  // among the link's addresses, counted from 1; 0 for any
	defaultRoute bool
	computed     bool // prefix is an address that a template gave
}

var indexed = regexp.MustCompile(`^(.+)\[(\d{1,4})\]$`)

// ParseSelector reads one of: a link name or address label, a glob, a CIDR,
// "default-route", "inet", "inet6", "NAME:inet", "NAME:inet6", "NAME[INDEX]",
// "static:ADDRESS", or a go-sockaddr template.
func ParseSelector(text string) (Selector, error) {
	if strings.Contains(text, "{{") {
		return Selector{text: text, template: true}, nil
	}
	t, err := parseTerm(text)
	if err != nil {
		return Selector{}, fmt.Errorf("selector %q: %w", text, err)
	}
	return Selector{text: text, terms: []term{t}}, nil
}

func parseTerm(text string) (term, error) {
	t := term{text: text}
	if rest, ok := strings.CutPrefix(text, "static:"); ok {
		addr, err := netip.ParseAddr(rest)
		addr = addr.Unmap()
		if err != nil || !addr.IsGlobalUnicast() || addr.Zone() != "" {
			return t, errors.New("static: takes one IP address that other hosts can reach")
		}
		t.prefix, t.static = netip.PrefixFrom(addr, addr.BitLen()), true
		return t, nil
	}
	if _, err := netip.ParseAddr(text); err == nil {
		return t, fmt.Errorf(`this is an address; write "static:%s", or a CIDR`, text)
	}
	if strings.Contains(text, "/") {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return t, errors.New(`not a CIDR such as 10.0.0.0/8, and a link's name has no "/"`)
		}
		t.prefix = prefix.Masked()
		return t, nil
	}
	if text == "" || len(text) > maxName || strings.ContainsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }) {
		return t, fmt.Errorf(`a link's name has 1 to %d characters and no spaces; write several as a list, ["eth0", "eth1"]`, maxName)
	}
	switch match := indexed.FindStringSubmatch(text); {
	case text == "default-route":
		t.defaultRoute = true
	case text == "inet" || strings.HasSuffix(text, ":inet"):
		t.link, t.family = strings.TrimSuffix(strings.TrimSuffix(text, "inet"), ":"), 4
	case text == "inet6" || strings.HasSuffix(text, ":inet6"):
		t.link, t.family = strings.TrimSuffix(strings.TrimSuffix(text, "inet6"), ":"), 6
	case match != nil:
		index, _ := strconv.Atoi(match[2]) // at most four digits
		t.link, t.position = match[1], index+1
	default:
		t.link = text
	}
	t.glob = strings.ContainsAny(t.link, "*?")
	if t.glob {
		t.link = strings.NewReplacer(`\`, `\\`, `[`, `\[`).Replace(t.link)
	}
	return t, nil
}

// String returns the selector as it was written.
func (s Selector) String() string { return s.text }

// IsTemplate reports whether s is a go-sockaddr template. It matches nothing until it is Evaluated.
func (s Selector) IsTemplate() bool { return s.template }

// NeedsRoutes reports whether s may depend on Snapshot.DefaultRoutes. One that
// can match any link does, since a default route tells what a bridge is for.
func (s Selector) NeedsRoutes() bool {
	return s.template || slices.ContainsFunc(s.terms, func(t term) bool { return t.glob || t.link == "" && !t.static })
}

// namesAddresses reports a prefix or an address, as opposed to a link.
func (s Selector) namesAddresses() bool {
	return !s.template && len(s.terms) == 1 && s.terms[0].prefix.IsValid()
}

// printedAddress is how a template prints an address when it asks for no
// attribute: "192.0.2.1/24 {2 1500 eth0 02:00:00:00:00:01 up}", in a list's brackets.
var printedAddress = regexp.MustCompile(`\[?([0-9a-f.:]+)(?:/\d+)? \{\d+ \d+ [^}]*\}\]?|^\s*\[\]`)

// Evaluated returns the template s with the result of running it: addresses,
// as Consul's templates give, or link names, as Nomad's do.
func (s Selector) Evaluated(output string, err error) Selector {
	s.terms, s.failure = nil, err
	for word := range strings.FieldsSeq(printedAddress.ReplaceAllString(output, " $1 ")) {
		if addr, err := netip.ParseAddr(word); err == nil {
			s.terms = append(s.terms, term{prefix: netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()), computed: true})
		} else if t, err := parseTerm(word); err == nil {
			s.terms = append(s.terms, t)
		}
	}
	return s
}

// reading returns what t means on this host: a name or label that exists wins over any other reading.
func (t term) reading(snap netwatch.Snapshot) matcher {
	if t.text != "" && !t.prefix.IsValid() {
		for i := range snap.Links {
			link := &snap.Links[i]
			if link.Name == t.text || slices.Contains(link.AltNames, t.text) {
				return matcher{term: term{link: link.Name}}
			}
			if slices.ContainsFunc(link.Addresses, func(a netwatch.Address) bool { return a.Label == t.text }) {
				return matcher{term: term{link: link.Name}, label: t.text}
			}
		}
	}
	m := matcher{term: t}
	if t.defaultRoute {
		m.routed = bestRoute(snap)
	}
	return m
}

// bestRoute passes over links without carrier, whose routes the kernel keeps.
func bestRoute(snap netwatch.Snapshot) int {
	for _, index := range snap.DefaultRoutes {
		if snap.Link(index).Carrier {
			return index
		}
	}
	return 0
}

// links returns those that s can match.
func (s Selector) links(snap netwatch.Snapshot) (links []netwatch.Link) {
	for _, t := range s.terms {
		m := t.reading(snap)
		for i := range snap.Links {
			if m.matchesLink(&snap.Links[i]) {
				links = append(links, snap.Links[i])
			}
		}
	}
	return links
}

func isStatic(selector string) bool { return strings.HasPrefix(selector, "static:") }

// A matcher is a term applied to one snapshot.
type matcher struct {
	term
	label  string
	routed int // the link of the default route
}

func (m matcher) matchesLink(link *netwatch.Link) bool {
	switch {
	case m.defaultRoute:
		return link.Index == m.routed
	case m.prefix.IsValid():
		return slices.ContainsFunc(link.Addresses, func(a netwatch.Address) bool { return m.prefix.Contains(a.Prefix.Addr()) })
	case m.glob:
		ok, _ := path.Match(m.link, link.Name) // every special character but * and ? is escaped
		return ok
	default:
		return m.link == "" || m.link == link.Name || slices.Contains(link.AltNames, m.link)
	}
}

func (m matcher) matchesAddress(a netwatch.Address, position int) bool {
	addr := a.Prefix.Addr()
	return (m.family == 0 || (m.family == 4) == addr.Is4()) &&
		(!m.prefix.IsValid() || m.prefix.Contains(addr)) &&
		(m.label == "" || m.label == a.Label) &&
		(m.position == 0 || m.position == position)
}

// names reports whether m singles out a floating address from the ordinary ones it was seen beside.
func (m matcher) names(beside []netip.Addr) bool {
	return m.label != "" || m.position != 0 ||
		m.prefix.IsValid() && !slices.ContainsFunc(beside, m.prefix.Contains)
}
