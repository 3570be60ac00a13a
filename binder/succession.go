package binder

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/netwatch"
)

// This file says what may take the place of an address that has stopped working, and when.
//
// A newcomer looks like the result of a renumbering, and replaces the lost address at once. Any other
// address is a stand-in: it is taken only after a wait, and is left again when the lost address is back.

const (
	// Grace is how long an address may be away at no cost, unless a newcomer has taken its place.
	Grace = 5 * time.Second
	// overlap is how long before the loss a newcomer may have come, as when the new address is added first.
	overlap = 10 * time.Second
	// adoptAfter is when a stand-in on the same link becomes the binding's own.
	adoptAfter = 10 * time.Minute
	// maxArrivals bounds what is remembered of the addresses on a binding's links.
	maxArrivals = 256
)

// An Arrival says when an address came to one of the links that a binding looks at.
type Arrival struct {
	Link   string    `json:"link"`
	Leased bool      `json:"leased,omitempty"`
	At     time.Time `json:"at"`
	// Unwatched says that it was already there when we began to look, at At.
	Unwatched bool `json:"unwatched,omitempty"`
	// GoneSince is set while it is away, as during a flush.
	GoneSince time.Time `json:"gone_since,omitzero"`
}

// last returns the latest address that the binding had of addr's family.
func (p Past) last(like netip.Addr) netip.Addr {
	if like.Is4() {
		return p.IPv4
	}
	return p.IPv6
}

// own returns the address of addr's family that the binding uses, or waits for on a stand-in.
func (p Past) own(like netip.Addr) netip.Addr {
	last := p.last(like)
	return cmp.Or(p.Addresses[last].StandsInFor, last)
}

// isNewcomer reports that addr replaces lost at once. It is false while lost works.
func (p Past) isNewcomer(addr, lost netip.Addr) bool {
	was := p.Addresses[lost]
	came, isKnown := p.Arrivals[addr]
	switch {
	case !was.isOut() || addr == lost || addr.Is4() != lost.Is4():
		return false
	case !isKnown: // it is not on the host, or is one of a storm
		return len(p.Arrivals) >= maxArrivals
	case came.Unwatched:
		return !was.OutSince.After(came.At)
	default:
		return came.Link == was.Link && (came.Leased || !was.Leased) && !came.At.Before(was.OutSince.Add(-overlap))
	}
}

// isRightful reports the binding's own address, or a newcomer in its place.
func (p Past) isRightful(addr netip.Addr) bool {
	return addr == p.own(addr) || p.isNewcomer(addr, p.own(addr))
}

// takenFrom returns from when on the binding may take a usable address on link. It is zero for at once.
func (p Past) takenFrom(addr netip.Addr, link string, failback time.Duration) (from time.Time) {
	last, own := p.last(addr), p.own(addr)
	switch inUse := p.Addresses[last]; {
	case addr == last:
		return from
	case addr == own && inUse.Link == link && !inUse.isOut():
		return p.Addresses[own].BackSince.Add(failback)
	case p.isRightful(addr):
		return from
	}
	for lost, e := range p.Addresses {
		due := e.OutSince.Add(Grace)
		if e.isOut() && e.Link == link && lost.Is4() == addr.Is4() && due.After(from) && !p.isNewcomer(addr, lost) {
			from = due
		}
	}
	return from
}

// newcomers maps each lost IPv6 address to the latest of the choice's that replaces it at once. It is nil if there is none.
func (p Past) newcomers(c choice) (byLost map[netip.Addr]netip.Addr) {
	for lost := range p.Addresses {
		for _, addr := range append([]netip.Addr{c.ipv6}, c.otherIPv6...) {
			if !addr.IsValid() || !p.isNewcomer(addr, lost) || p.Arrivals[addr].At.Before(p.Arrivals[byLost[lost]].At) {
				continue
			}
			if byLost == nil {
				byLost = map[netip.Addr]netip.Addr{}
			}
			byLost[lost] = addr
		}
	}
	return byLost
}

// awaited returns the IPv6 addresses that have left a link so lately that only a newcomer may replace them yet, and until when.
func (p Past) awaited(link string, newcomers map[netip.Addr]netip.Addr, now time.Time) (addrs []netip.Addr, until time.Time) {
	for _, lost := range slices.SortedFunc(maps.Keys(p.Addresses), netip.Addr.Compare) {
		e := p.Addresses[lost]
		due := e.OutSince.Add(Grace)
		if lost.Is6() && e.Link == link && now.Before(due) && !newcomers[lost].IsValid() {
			addrs, until = append(addrs, lost), sooner(until, due)
		}
	}
	return addrs, until
}

// take records that the binding has addr, on the link of c. It leaves IPv4 and IPv6 to the caller.
func (p *Past) take(addr netip.Addr, c choice, before Past, now time.Time) {
	e, had := p.Addresses[addr]
	if !had {
		p.makeRoom(now)
	}
	if e.Since.IsZero() {
		_, wasThere := before.Arrivals[addr]
		e.Since, e.Preexisting = now, before.hasBound() && (wasThere || before.Interface != c.link)
	}
	wasTaken := addr == before.last(addr) || slices.Contains(before.OtherIPv6, addr)
	if !wasTaken || e.Link != c.link || e.Selector != c.selector {
		e.TakenAt = now
	}
	e.Link, e.Selector, e.Leased = c.link, c.selector, p.Arrivals[addr].Leased
	p.Addresses[addr] = e
}

// succeed makes addr the binding's address of its family, as its own or as a stand-in.
func (p *Past) succeed(addr netip.Addr, c choice) {
	own := p.own(addr)
	was, e := p.Addresses[own], p.Addresses[addr]
	switch {
	case addr == p.last(addr):
		return
	case p.isNewcomer(addr, own) && (c.link == was.Link || c.rank == 0):
		e.StandsInFor = netip.Addr{}
		delete(p.Arrivals, own) // if it ever returns, it is a newcomer in its turn
	case addr != own && was.isOut() && !p.isFresh:
		e.StandsInFor = own
	default:
		e.StandsInFor = netip.Addr{}
	}
	p.Addresses[addr] = e
	if addr.Is4() {
		p.IPv4 = addr
	} else {
		p.IPv6 = addr
	}
}

// adoptStandIns makes each stand-in the binding's own that has served long enough on the same link. A static
// address never replaces a lease for good. With new selectors, nothing is waited for any more.
func (p *Past) adoptStandIns(before Past, now time.Time) {
	for addr, e := range p.Addresses {
		was := before.Addresses[e.StandsInFor]
		hasServed := addr == p.last(addr) && was.isOut() && now.Sub(e.TakenAt) >= adoptAfter
		if p.isFresh || hasServed && e.Link == was.Link && (e.Leased || !was.Leased) {
			e.StandsInFor = netip.Addr{}
			p.Addresses[addr] = e
		}
	}
}

// arrivals returns the Arrivals after a look at links. Unwatched says that they have not been looked at until now.
func (p Past) arrivals(network netwatch.Snapshot, links []netwatch.Link, unwatched bool, now time.Time) map[netip.Addr]Arrival {
	next := map[netip.Addr]Arrival{}
	for addr, a := range p.Arrivals {
		// One that is away is kept until the flush is over: that is, for a while after the binding's own address is back.
		own := p.Addresses[p.own(addr)]
		isGoneForGood := !a.GoneSince.IsZero() && !own.isOut() && now.Sub(a.GoneSince) > overlap && now.Sub(own.BackSince) > overlap
		if isGoneForGood {
			continue
		}
		a.GoneSince = cmp.Or(a.GoneSince, now)
		if network.Has(addr) {
			a.GoneSince = time.Time{}
		}
		next[addr] = a
	}
	for _, link := range links {
		for _, address := range link.Addresses {
			addr := address.Prefix.Addr()
			a, isKnown := next[addr]
			if !isKnown {
				a = Arrival{At: now, Unwatched: unwatched}
			}
			if address.Global && (isKnown || len(next) < maxArrivals) {
				a.Link, a.Leased = link.Name, address.Leased
				next[addr] = a
			}
		}
	}
	return next
}

// sooner returns the earlier of two times, of which a zero one is never.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
