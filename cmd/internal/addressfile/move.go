package addressfile

import (
	"net/netip"
	"slices"

	"github.com/readdress/readdress/netwatch"
)

// Moved returns the file that takes an agent with the addresses of f to another one. It sets only
// what named the advertised address, and a wildcard bind_addr: an agent that is bound to an address
// can't say goodbye once that is gone.
func (f File) Moved(to netip.Addr, network netwatch.Snapshot, allowPublic bool) File {
	old := f.Advertise
	follow := func(addr netip.Addr) netip.Addr {
		if addr == old {
			return to
		}
		return netip.Addr{}
	}
	moved := File{
		Advertise: to, AdvertiseIPv4: follow(f.AdvertiseIPv4), AdvertiseIPv6: follow(f.AdvertiseIPv6),
		AdvertiseWAN: follow(f.AdvertiseWAN), AdvertiseWANIPv4: follow(f.AdvertiseWANIPv4), AdvertiseWANIPv6: follow(f.AdvertiseWANIPv6),
		Bind: netip.IPv4Unspecified(), RetryJoin: f.RetryJoin,
	}
	if to.Is6() {
		moved.Bind = netip.IPv6Unspecified()
	}
	if f.WouldBeExposed(network) && !allowPublic {
		moved.Bind = to
	}
	// A wildcard may come from this very file, and hide a serf_lan of Consul's own that is out of date.
	if f.Gossip == old || f.Gossip.IsUnspecified() {
		moved.Gossip = moved.Bind
	}
	for i, list := range f.lists() {
		if at := slices.Index(*list, old); at >= 0 {
			replaced := slices.Clone(*list)
			if replaced[at] = to; slices.Contains(*list, to) { // Consul refuses to listen twice
				replaced = slices.Delete(replaced, at, at+1)
			}
			*moved.lists()[i] = replaced
		}
	}
	return moved
}

// WouldBeExposed reports an agent that gossips on a private address alone, on a host that has a public one.
func (f File) WouldBeExposed(network netwatch.Snapshot) bool {
	if !netwatch.IsPrivate(f.Bind) && !netwatch.IsPrivate(f.Gossip) {
		return false
	}
	return slices.ContainsFunc(network.Links, func(link netwatch.Link) bool {
		return slices.ContainsFunc(link.Addresses, func(a netwatch.Address) bool { return a.Global && !netwatch.IsPrivate(a.Prefix.Addr()) })
	})
}
