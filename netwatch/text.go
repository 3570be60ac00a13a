package netwatch

import (
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// addressLike finds what may be an address. It takes whole numbers, so that 10.0.0.1 is not found in 10.0.0.10.
var addressLike = regexp.MustCompile(`\d+(?:\.\d+){3,}|(?i:\b[0-9a-f]{1,4}(?::[0-9a-f]{0,4}){2,}\w*(?:(?:\.\d+){3,})?)`)

// ReplaceAddresses returns text with each address in it, however it is spelled, replaced by what with returns.
// An address that with returns unchanged keeps its spelling.
func ReplaceAddresses(text string, with func(netip.Addr) netip.Addr) string {
	return addressLike.ReplaceAllStringFunc(text, func(word string) string {
		if colon := strings.LastIndex(word, ":"); colon >= 0 && strings.Contains(word, ".") { // as in "db:5432:10.0.0.1"
			return word[:colon+1] + ReplaceAddresses(word[colon+1:], with)
		}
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

// AddressesIn returns each address in text once, in order of address.
func AddressesIn(text string) (addrs []netip.Addr) {
	ReplaceAddresses(text, func(addr netip.Addr) netip.Addr {
		addrs = append(addrs, addr)
		return addr
	})
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs)
}

// Mentions reports that text has addr, in any spelling, and not merely a longer address that contains it.
func Mentions(text string, addr netip.Addr) bool { return slices.Contains(AddressesIn(text), addr) }

var (
	hostPort = regexp.MustCompile(`(?:\d+(?:\.\d+){3}|\[[[:xdigit:]:]+\]):\d+`)
	jsonPort = regexp.MustCompile(`(?i)"port"\s*:\s*"?(\d+)`)
)

// PortsOf returns the first few ports that follow addr in text, or else that of a JSON field "port", as CoreDNS has it.
func PortsOf(text string, addr netip.Addr) (ports []uint16) {
	const most = 16
	for _, word := range hostPort.FindAllString(text, -1) {
		if at, err := netip.ParseAddrPort(word); err == nil && at.Addr() == addr && len(ports) < most {
			ports = append(ports, at.Port())
		}
	}
	if match := jsonPort.FindStringSubmatch(text); match != nil && len(ports) == 0 {
		if port, err := strconv.ParseUint(match[1], 10, 16); err == nil {
			ports = append(ports, uint16(port))
		}
	}
	return ports
}
