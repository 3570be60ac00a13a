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

// On these links readdress keeps former addresses, for the sockets that it forwards to and for an
// agent's goodbye. They are no addresses of the host, so a Snapshot leaves the links out.
const (
	ForwardLink = "readdress0"
	GoodbyeLink = "readdress1"
)

func (l Link) holdsShadows() bool { return l.Name == ForwardLink || l.Name == GoodbyeLink }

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
	Deprecated   bool // never an IPv4 lease
	Tentative    bool // duplicate address detection is still running
	Duplicate    bool // duplicate address detection failed
}

// Find returns the link that has addr, and the address as it is there. Both are zero if the
// host does not have it. Of several links that have it, one on which it works is preferred.
func (s Snapshot) Find(addr netip.Addr) (link Link, address Address) {
	for i := range s.Links {
		if a, has := s.Links[i].Find(addr); has {
			link, address = s.Links[i], a
			if link.Carries(a) {
				break
			}
		}
	}
	return link, address
}

// Has reports that addr is on the host, whether or not it works.
func (s Snapshot) Has(addr netip.Addr) bool {
	link, _ := s.Find(addr)
	return link.Index != 0
}

// Works reports that addr is on the host, and that traffic can reach it there.
func (s Snapshot) Works(addr netip.Addr) bool {
	link, address := s.Find(addr)
	return link.Carries(address)
}

// Link returns the link with this index, or the zero Link.
func (s Snapshot) Link(index int) Link {
	if at, found := slices.BinarySearchFunc(s.Links, index, byIndex); found {
		return s.Links[at]
	}
	return Link{}
}

// LinkNamed returns the link with this name, or the zero Link.
func (s Snapshot) LinkNamed(name string) Link {
	if at := slices.IndexFunc(s.Links, func(l Link) bool { return l.Name == name }); at >= 0 {
		return s.Links[at]
	}
	return Link{}
}

// Find returns addr as it is on the link.
func (l Link) Find(addr netip.Addr) (_ Address, has bool) {
	for _, a := range l.Addresses {
		if a.Prefix.Addr() == addr {
			return a, true
		}
	}
	return Address{}, false
}

// Carries reports that traffic can reach a, which is one of the link's addresses.
func (l Link) Carries(a Address) bool { return l.Up && l.Carrier && !a.Tentative && !a.Duplicate }

func (s Snapshot) equal(other Snapshot) bool {
	return slices.Equal(s.DefaultRoutes, other.DefaultRoutes) && slices.EqualFunc(s.Links, other.Links, Link.equal)
}

func (l Link) equal(other Link) bool {
	return l.Index == other.Index && l.Name == other.Name && l.Up == other.Up && l.Carrier == other.Carrier &&
		l.Kind == other.Kind && l.Master == other.Master && l.VRF == other.VRF &&
		slices.Equal(l.AltNames, other.AltNames) && slices.Equal(l.Addresses, other.Addresses)
}

// Global returns the addresses of all links that are not confined to this host or link.
func (s Snapshot) Global() (addrs []netip.Addr) {
	for _, link := range s.Links {
		for _, a := range link.Addresses {
			if a.Global {
				addrs = append(addrs, a.Prefix.Addr())
			}
		}
	}
	return addrs
}
