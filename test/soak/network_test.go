package soak

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/readdress/readdress/test/internal/lab"
)

// A link is a real one, and the model of it.
type link struct {
	*lab.Link
	subnet    int
	carrier   bool
	addresses []netip.Addr // oldest first
	removed   []netip.Addr
}

func prefix(address netip.Addr) string {
	return netip.PrefixFrom(address, address.BitLen()/2).String()
}

// decideBinding leaves the binding one address to come to, or none, and returns it.
func (c *campaign) decideBinding() netip.Addr {
	l := c.selected()
	if l == nil {
		return netip.Addr{}
	}
	// Which of several is a newcomer, and which a stand-in, would depend on timing.
	for len(l.addresses) > 1 {
		c.removeAddress(l, l.addresses[1])
	}
	return l.addresses[0]
}

// selected returns the first link of client_interface that is usable.
func (c *campaign) selected() *link {
	for _, name := range c.selection {
		for _, l := range c.links {
			if l.Name == name && l.carrier && len(l.addresses) > 0 {
				return l
			}
		}
	}
	return nil
}

func (c *campaign) works(address netip.Addr) bool {
	return slices.ContainsFunc(c.links, func(l *link) bool { return l.carrier && slices.Contains(l.addresses, address) })
}

func (c *campaign) addAddress(l *link) {
	n := c.next()
	address := netip.AddrFrom4([4]byte{10, byte(l.subnet), byte(n >> 8), byte(n)})
	if c.ipv6 {
		address = netip.MustParseAddr(fmt.Sprintf("fd00:0:0:%d::%x", l.subnet, n))
	}
	if c.oneIn(4) && len(l.removed) > 0 {
		address, l.removed = l.removed[len(l.removed)-1], l.removed[:len(l.removed)-1]
	}
	c.trail.note("  %s gains %s", l.Name, address)
	l.Add(prefix(address))
	l.addresses = append(l.addresses, address)
}

func (c *campaign) removeAddress(l *link, address netip.Addr) {
	c.trail.note("  %s loses %s", l.Name, address)
	c.aboutToFail(address)
	l.Remove(prefix(address))
	l.addresses = slices.DeleteFunc(l.addresses, func(a netip.Addr) bool { return a == address })
	l.removed = append(l.removed, address)
}

func (c *campaign) renumber(l *link) {
	for _, address := range slices.Backward(slices.Clone(l.addresses)) {
		c.removeAddress(l, address)
	}
	c.addAddress(l)
}

func (c *campaign) setCarrier(l *link, on bool) {
	c.trail.note("  on %s", l.Name)
	if !on {
		c.aboutToFail(l.addresses...)
	}
	l.SetCarrier(on)
	l.carrier = on
}

func (c *campaign) createLink(l *link, name string) {
	l.Link, l.carrier = c.AddLink(name), true
	c.addAddress(l)
}

func (c *campaign) recreateLink(l *link) {
	c.aboutToFail(l.addresses...)
	l.Delete()
	l.removed, l.addresses = append(l.removed, l.addresses...), nil
	c.createLink(l, l.Name)
}

// aboutToFail frees readdress to move the services that answer only on these addresses.
func (c *campaign) aboutToFail(addresses ...netip.Addr) {
	c.steady = c.steady && !slices.Contains(addresses, c.settled)
	for _, s := range c.services {
		if slices.Contains(addresses, s.home) {
			c.release(s)
		}
	}
}
