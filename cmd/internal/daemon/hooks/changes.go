package hooks

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"github.com/readdress/readdress/binder"
)

// A Pass says that the services have followed the bindings, as far as they can.
type Pass struct {
	Bindings         []binder.Binding
	AgentAddressGone bool
}

// A change is one reason to run the hooks.
type change struct {
	binding, link string
	// from is zero for a binding's first address of a family.
	from, to         netip.Addr
	agentAddressGone bool
}

func (e change) environment() []string {
	from, _ := e.from.MarshalText() // empty for the zero address
	return []string{
		"READDRESS_BINDING=" + e.binding,
		"READDRESS_INTERFACE=" + e.link,
		"READDRESS_OLD_ADDRESS=" + string(from),
		"READDRESS_NEW_ADDRESS=" + e.to.String(),
		"READDRESS_AGENT_ADDRESS_GONE=" + strconv.FormatBool(e.agentAddressGone),
	}
}

// Told holds each binding's last IPv4 and IPv6 address. Losing one is no change.
type Told = map[string][2]netip.Addr

// A history is what the hooks have been told.
type history struct {
	addresses Told
	last      change
	toldGone  bool
}

func newHistory(stored binder.History, told Told) history {
	h := history{addresses: Told{}}
	for name, past := range stored {
		h.addresses[name] = [2]netip.Addr{past.IPv4, past.IPv6}
	}
	maps.Copy(h.addresses, told)
	return h
}

// advance returns what pass has changed. A binding that is seen for the first time has not changed.
func (h *history) advance(pass Pass) (changes []change) {
	addresses := Told{}
	for _, b := range pass.Bindings {
		known, seen := h.addresses[b.Name]
		for family, now := range []netip.Addr{b.IPv4, b.IPv6} {
			if seen && now.IsValid() && now != known[family] {
				changes = append(changes, change{b.Name, b.Interface, known[family], now, pass.AgentAddressGone})
			}
			known[family] = cmp.Or(now, known[family])
		}
		addresses[b.Name] = known
	}
	h.addresses = addresses
	if len(changes) > 0 {
		h.last = changes[0]
	} else if pass.AgentAddressGone && !h.toldGone {
		changes = h.repeatLast(pass.Bindings)
	}
	h.toldGone = pass.AgentAddressGone && (h.toldGone || len(changes) > 0)
	return changes
}

// repeatLast tells of the agent's address going after the move, or without one.
// It waits for an address, since a restart of Consul could not bind any before.
func (h *history) repeatLast(bindings []binder.Binding) []change {
	for _, b := range bindings {
		if b.Name == h.last.binding && slices.Contains(b.Addresses(), h.last.to) {
			return []change{{b.Name, b.Interface, h.last.from, h.last.to, true}}
		}
	}
	for _, b := range bindings {
		if addresses := b.Addresses(); len(addresses) > 0 {
			return []change{{b.Name, b.Interface, addresses[0], addresses[0], true}}
		}
	}
	return nil
}
