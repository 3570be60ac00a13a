// Package netwatch turns the kernel's links, addresses and listening sockets
// into plain values.
package netwatch

import (
	"net/netip"
	"slices"
)

// A Snapshot is the host's network at one moment. Snapshots share memory with
// one another, so they must not be modified.
type Snapshot struct {
	// Links is ordered by index.
	Links []Link
	// DefaultRoutes holds the indexes of the links that carry a default route:
	// IPv4 before IPv6, then by metric. It is empty unless routes were asked for.
	DefaultRoutes []int
}

// ShadowLink is the link on which readdress keeps former addresses for the
// sockets that it forwards to. They are no addresses of the host, so a Snapshot leaves it out.
const ShadowLink = "readdress0"

// A Link is a network interface.
type Link struct {
	Index    int
	Name     string
	AltNames []string
	Up       bool // administratively
	Carrier  bool
	// Kind is that of a virtual link, such as "bridge" or "veth". A tap is a "tun".
	Kind string
	// Master is the index of the bridge, bond or VRF that the link belongs to, or 0. VRF is Master if that is a VRF.
	Master, VRF int
	// Addresses is in the kernel's order.
	Addresses []Address
}

// An Address is one IP address of a link. Lifetimes are left out, so that
// renewing a lease changes nothing.
type Address struct {
	// Prefix is the local address, unmasked, with its prefix length.
	Prefix netip.Prefix
	// Label is set only for an IPv4 alias such as eth0:1.
	Label string

	Global       bool // not confined to this host or link
	PointToPoint bool
	Leased       bool // has a finite lifetime
	Secondary    bool
	Temporary    bool // an IPv6 privacy address
	Deprecated   bool
	Tentative    bool // duplicate address detection is still running
	Duplicate    bool // duplicate address detection failed
}

// Find returns the link that holds addr, and whether traffic can reach addr
// there. The link is zero when the address is not on this host.
func (s Snapshot) Find(addr netip.Addr) (link Link, usable bool) {
	for i := range s.Links {
		l := &s.Links[i]
		for _, a := range l.Addresses {
			if a.Prefix.Addr() != addr {
				continue
			}
			if l.Up && l.Carrier && !a.Tentative && !a.Duplicate {
				return *l, true
			}
			link = *l
		}
	}
	return link, false
}

func (s Snapshot) equal(other Snapshot) bool {
	return slices.Equal(s.DefaultRoutes, other.DefaultRoutes) && slices.EqualFunc(s.Links, other.Links, Link.equal)
}

func (l Link) equal(other Link) bool {
	return l.Index == other.Index && l.Name == other.Name && l.Up == other.Up && l.Carrier == other.Carrier &&
		l.Kind == other.Kind && l.Master == other.Master && l.VRF == other.VRF &&
		slices.Equal(l.AltNames, other.AltNames) && slices.Equal(l.Addresses, other.Addresses)
}
