package follow

import (
	"net/netip"

	"github.com/readdress/readdress/netwatch"
)

// pinned returns t pinned to a link.
func (h Host) pinned(t Tie, link string) Tie {
	a, _ := h.find(link, t.At)
	t.Binding, t.Pin, t.Label = "", link, a.Label
	return t
}

// pinnedGoal follows a renumbering of t's link, but not onto an address that was merely beside t's.
func (h Host) pinnedGoal(t Tie) netip.Addr {
	own, isThere := h.find(t.Pin, t.At)
	if isThere && !own.Deprecated {
		return t.At
	}
	mayReplace := func(a netwatch.Address) bool {
		addr := a.Prefix.Addr()
		sameScope := addr.Is4() || netwatch.IsPrivate(addr) == netwatch.IsPrivate(t.At)
		return addr.Is4() == t.At.Is4() && sameScope && a.Label == t.Label && !h.cameFirst(addr, t)
	}
	for _, b := range h.Bindings {
		if b.Interface == t.Pin && h.History[b.Name].Knows(t.At) {
			if a, found := h.find(t.Pin, b.Successor(t.At, t.origin())); found && mayReplace(a) {
				return a.Prefix.Addr()
			}
		}
	}
	// No selector vouches for another address, so only a plain one will do, and none that would expose a private service.
	for _, a := range h.Network.LinkNamed(t.Pin).Addresses {
		floats := a.Prefix.IsSingleIP() && !a.PointToPoint && !a.Leased
		plain := a.Global && !a.Temporary && !a.Deprecated && !a.Tentative && !a.Duplicate && !floats && (!a.Secondary || a.Label != "")
		if plain && mayReplace(a) && !netwatch.Exposes(t.At, a.Prefix.Addr()) {
			return a.Prefix.Addr()
		}
	}
	if isThere {
		return t.At
	}
	return netip.Addr{}
}

// cameFirst reports that a binding was on addr before it came to where t's owner put it.
func (h Host) cameFirst(addr netip.Addr, t Tie) bool {
	for _, past := range h.History {
		if since := past.Addresses[addr].Since; !since.IsZero() && since.Before(past.Addresses[t.origin()].Since) {
			return true
		}
	}
	return false
}

func (h Host) find(link string, addr netip.Addr) (netwatch.Address, bool) {
	return h.Network.LinkNamed(link).Find(addr)
}
