package netwatch

import (
	"net/netip"
	"regexp"
	"strings"
)

// addressLike finds what may be an address. It takes whole numbers, so that 10.0.0.1 is not found in 10.0.0.10.
var addressLike = regexp.MustCompile(`\d+(?:\.\d+){3,}|(?i:\b[0-9a-f]{1,4}(?::[0-9a-f]{0,4}){2,}\w*)`)

// ReplaceAddresses returns text with each address in it, however it is spelled, replaced by what with returns.
// An address that with returns unchanged keeps its spelling.
func ReplaceAddresses(text string, with func(netip.Addr) netip.Addr) string {
	return addressLike.ReplaceAllStringFunc(text, func(word string) string {
		addr, err := netip.ParseAddr(word)
		var after string
		if err != nil && strings.HasSuffix(word, ":") { // as in "2001:db8::1: refused"
			addr, err = netip.ParseAddr(word[:len(word)-1])
			after = ":"
		}
		if err != nil {
			return word
		}
		if next := with(addr); next != addr {
			return next.String() + after
		}
		return word
	})
}

// Mentions reports that text has addr, in any spelling, and not merely a longer address that contains it.
func Mentions(text string, addr netip.Addr) (found bool) {
	ReplaceAddresses(text, func(a netip.Addr) netip.Addr {
		found = found || a == addr
		return a
	})
	return found
}
