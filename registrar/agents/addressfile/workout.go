// Package addressfile works out the file that gives an agent its addresses, from the agent's own config and the host as it is now.
package addressfile

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/readdress/readdress/netwatch"
)

// A Placement says where an agent is to be. It holds nothing but addresses, under known keys.
type Placement struct {
	// Replace gives each former address of the host the one that takes its place.
	Replace map[netip.Addr]netip.Addr `json:"replace,omitempty"`
	// Wanted holds, under each key, the addresses of bindings that the agent is to have there. For a key that
	// names an interface, it holds an address on that.
	Wanted map[string][]netip.Addr `json:"wanted,omitempty"`
	// Join holds the members that a Consul agent is to join.
	Join []netip.AddrPort `json:"join,omitempty"`
	// Rejoin and ElectsAtOnce are as in File.
	Rejoin       bool `json:"rejoin,omitempty"`
	ElectsAtOnce bool `json:"elects_at_once,omitempty"`
	// Raft is the new address of a lone Nomad server, while it is being moved.
	Raft netip.AddrPort `json:"raft,omitzero"`
}

// Equal reports that both give the same file.
func (p Placement) Equal(other Placement) bool {
	return p.Rejoin == other.Rejoin && p.ElectsAtOnce == other.ElectsAtOnce && p.Raft == other.Raft &&
		slices.Equal(p.Join, other.Join) && maps.Equal(p.Replace, other.Replace) && maps.EqualFunc(p.Wanted, other.Wanted, slices.Equal)
}

// Check refuses a placement that would put the agent on an address which the host does not have.
func (p Placement) Check(network netwatch.Snapshot) error {
	targets := slices.AppendSeq(slices.Concat(slices.Collect(maps.Values(p.Wanted))...), maps.Values(p.Replace))
	if p.Raft.IsValid() && (!p.Raft.Addr().IsLoopback() || p.Raft.Addr().Zone() != "") {
		targets = append(targets, p.Raft.Addr())
	}
	for _, addr := range targets {
		if !addr.IsGlobalUnicast() || !network.Has(addr) {
			return fmt.Errorf("%s is not an address of this host", addr.WithZone(""))
		}
	}
	// A zone is free text, in which the agent would find a template.
	if slices.ContainsFunc(p.Join, func(member netip.AddrPort) bool { return !member.IsValid() || member.Addr().Zone() != "" }) {
		return errors.New("a member to join is not an address and a port")
	}
	return nil
}

// A Setting is one of the agent's own.
type Setting struct {
	// Value is as it was written: words, or a go-sockaddr template that gives words.
	Value string
	// Source is its file or flag. It is empty for a default.
	Source string
	// IsFlag and IsLate each say that it wins over the address file.
	IsFlag, IsLate bool
	// IsEdited says that the owner has changed it since the agent got its present address.
	IsEdited bool
}

func (s Setting) isTemplate() bool { return strings.Contains(s.Value, "{{") }

// Own is the agent's own config, by key. A dot in a key leads into a block.
type Own map[string]Setting

// Unreadable stands for a setting that can't be read. Like any template that fails, it is overridden with what is wanted.
var Unreadable = Setting{Value: "{{"}

// The keys that are treated apart.
const (
	NetworkInterface = "client.network_interface"
	AllowedCIDRs     = "serf_lan_allowed_cidrs"
	retryJoin        = "retry_join"
	rejoin           = "rejoin_after_leave"
	raftMultiplier   = "performance.raft_multiplier"
)

// holdsAddresses matches the keys that the file may override.
var holdsAddresses = regexp.MustCompile(`^(advertise_addr\w*|bind_addr|client_addr|serf_[lw]an|(addresses|advertise)\.\w+|client\.network_interface)$`)

func isList(key string) bool { return key == "client_addr" || strings.HasPrefix(key, "addresses.") }

// isListener reports a key whose address the agent binds, and so can't start without.
func isListener(key string) bool {
	return !strings.HasPrefix(key, "advertise") && key != NetworkInterface
}

// A Host is what settings are evaluated against.
type Host struct {
	Network netwatch.Snapshot
	// Evaluate runs a go-sockaddr template.
	Evaluate func(template string) (string, error)
}

// words returns nil for a template that fails.
func (h Host) words(s Setting) []string {
	if !s.isTemplate() {
		return strings.Fields(s.Value)
	}
	output, err := h.Evaluate(s.Value)
	if err != nil {
		return nil
	}
	return strings.Fields(output)
}

// WorkOut returns the file that puts an agent in its place. It overrides only the keys that would not
// come out right, and keeps their form: it adds no wildcard, and drops no word that is right.
func (h Host) WorkOut(own Own, p Placement) File {
	file := File{Overrides: map[string]string{}, Join: p.Join, Rejoin: p.Rejoin, ElectsAtOnce: p.ElectsAtOnce}
	for key, setting := range own {
		if !holdsAddresses.MatchString(key) {
			continue
		}
		words := h.words(setting)
		right := replaced(words, p.Replace)
		switch {
		case key == NetworkInterface:
			right = h.rightInterface(setting, words, p.Wanted[key])
		case setting.isTemplate():
			right = rightResult(key, setting, words, p)
		}
		if len(right) > 0 && !slices.Equal(right, words) {
			file.Overrides[key] = strings.Join(right, " ")
		}
	}
	return file
}

// replaced returns words with each former address replaced.
func replaced(words []string, replace map[netip.Addr]netip.Addr) (right []string) {
	for _, word := range words {
		addr, port := splitWord(word)
		if next, isFormer := replace[addr]; isFormer {
			word = joinWord(next, port)
		}
		if !slices.Contains(right, word) { // an agent refuses to listen twice
			right = append(right, word)
		}
	}
	return right
}

// rightResult returns what a template should have given. One that gives all that is wanted is right, whatever else is in a list.
func rightResult(key string, setting Setting, words []string, p Placement) []string {
	missing := slices.DeleteFunc(slices.Clone(p.Wanted[key]), func(addr netip.Addr) bool { return slices.Contains(addressesIn(words), addr) })
	isWildcard := slices.ContainsFunc(addressesIn(words), netip.Addr.IsUnspecified)
	switch {
	case len(words) > 0 && setting.IsEdited, isWildcard, len(p.Wanted[key]) == 0:
		return words
	case !isList(key):
		_, port := splitWord(strings.Join(words, " "))
		if len(missing) == 0 && len(words) == 1 {
			return words
		}
		return []string{joinWord(p.Wanted[key][0], port)}
	case len(missing) == 0:
		return words
	}
	for _, addr := range missing {
		words = append(slices.Clip(words), addr.String())
	}
	return replaced(words, p.Replace)
}

func (h Host) rightInterface(setting Setting, words []string, wanted []netip.Addr) []string {
	if len(wanted) == 0 || len(words) > 0 && setting.IsEdited {
		return words
	}
	link, _ := h.Network.Find(wanted[0])
	return []string{link.Name}
}

// splitWord reads an address, with a port as Nomad may have it. It gives zero for anything else, such as a unix socket.
func splitWord(word string) (_ netip.Addr, port uint16) {
	if at, err := netip.ParseAddrPort(word); err == nil {
		return at.Addr().Unmap(), at.Port()
	}
	addr, _ := netip.ParseAddr(strings.Trim(word, "[]"))
	return addr.Unmap(), 0
}

func joinWord(addr netip.Addr, port uint16) string {
	if port == 0 {
		return addr.String()
	}
	return netip.AddrPortFrom(addr, port).String()
}

func addressesIn(words []string) (addrs []netip.Addr) {
	for _, word := range words {
		if addr, _ := splitWord(word); addr.IsValid() {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// Literals returns the addresses that the settings spell out, by key.
func (own Own) Literals() map[string][]netip.Addr {
	literals := map[string][]netip.Addr{}
	for key, setting := range own {
		if holdsAddresses.MatchString(key) {
			literals[key] = slices.DeleteFunc(addressesIn(strings.Fields(setting.Value)), func(a netip.Addr) bool { return !a.IsGlobalUnicast() })
		}
	}
	return literals
}
