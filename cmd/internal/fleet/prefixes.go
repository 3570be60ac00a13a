package fleet

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// maxPrefixes keeps the filter within what Consul takes in one request.
const maxPrefixes = 512

// Prefixes are the networks that a fleet is leaving.
type Prefixes []netip.Prefix

// ParsePrefixes reads prefixes such as 10.1.0.0/16. An address stands for itself alone.
func ParsePrefixes(words []string) (Prefixes, error) {
	if len(words) > maxPrefixes {
		return nil, fmt.Errorf("%d prefixes are too many; give at most %d, or wider ones", len(words), maxPrefixes)
	}
	prefixes := make(Prefixes, len(words))
	for i, word := range words {
		text := strings.TrimSpace(word)
		if addr, err := netip.ParseAddr(text); err == nil {
			text += "/" + strconv.Itoa(addr.BitLen())
		}
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, fmt.Errorf("%.80q is not a prefix such as 10.1.0.0/16, or an address; put spaces between several", word)
		}
		if prefix = prefix.Masked(); prefix.Addr().Is4In6() {
			prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
		}
		prefixes[i] = prefix
	}
	return prefixes, nil
}

// contain is false for a host name.
func (ps Prefixes) contain(host string) bool {
	addr, _ := netip.ParseAddr(host)
	addr = addr.WithZone("").Unmap()
	return slices.ContainsFunc(ps, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// pattern returns a regular expression for the servers, whose filters know only text.
// It matches all that the prefixes contain, and for IPv6 somewhat more.
func (ps Prefixes) pattern() string {
	alternatives := make([]string, len(ps))
	for i, p := range ps {
		if p.Addr().Is4() {
			alternatives[i] = patternIPv4(p)
		} else {
			alternatives[i] = patternIPv6(p)
		}
	}
	return "^(?i:::ffff:)?(?:" + strings.Join(alternatives, "|") + ")"
}

func patternIPv4(p netip.Prefix) string {
	var octets []string
	for i, first := range p.Addr().As4() {
		fixed := min(p.Bits()-8*i, 8)
		if fixed <= 0 {
			return strings.Join(append(octets, ""), `\.`)
		}
		var values []string
		for offset := range 1 << (8 - fixed) {
			values = append(values, strconv.Itoa(int(first)+offset))
		}
		octets = append(octets, "(?:"+strings.Join(values, "|")+")")
	}
	return strings.Join(octets, `\.`) + "$"
}

// patternIPv6 stops at the first group that is zero, since the catalog has addresses as their owners spelled them.
func patternIPv6(p netip.Prefix) string {
	var groups strings.Builder
	for i := range min(p.Bits()/16, 6) { // the last two groups may be spelled as IPv4
		group := binary.BigEndian.Uint16(p.Addr().AsSlice()[2*i:])
		if group == 0 {
			break
		}
		fmt.Fprintf(&groups, "0*%x:", group)
	}
	if groups.Len() == 0 {
		return ".*:"
	}
	return "(?i:" + groups.String() + ")"
}
