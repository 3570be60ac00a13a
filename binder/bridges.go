package binder

import (
	"slices"
	"strings"

	"github.com/readdress/readdress/netwatch"
)

// isGuestBridge reports a bridge that leads only to this host's containers or
// virtual machines, such as docker0. Other hosts can't reach its address.
func isGuestBridge(snap netwatch.Snapshot, link *netwatch.Link) bool {
	if link.Kind != "bridge" || slices.Contains(snap.DefaultRoutes, link.Index) {
		return false
	}
	return !slices.ContainsFunc(snap.Links, func(port netwatch.Link) bool {
		return port.Master == link.Index && port.Kind != "veth" && port.Kind != "tun"
	})
}

// singlesOutBridge reports that a selector means this address of a guest bridge, and does not merely match it.
func (s *survey) singlesOutBridge(selector Selector, m matcher, bridge *netwatch.Link, a netwatch.Address) bool {
	switch {
	case selector.template:
		// One that has given another link may give the bridge only for want of that.
		home, hasHome := s.past.Homes[selector.text]
		return !hasHome || home.Interface == bridge.Name || strings.Contains(selector.text, bridge.Name)
	case m.prefix.IsValid():
		return m.prefix.Bits() >= a.Prefix.Bits()
	case m.glob:
		return !slices.ContainsFunc(s.snap.Links, func(l netwatch.Link) bool { return m.matchesLink(&l) && !isGuestBridge(s.snap, &l) })
	default:
		return m.link != ""
	}
}
