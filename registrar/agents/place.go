package agents

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/agents/addressfile"
	"github.com/readdress/readdress/registrar/agents/restart"
)

// This file compares where an agent is with where it should be. All of it is pure.

// followBackEvery keeps a link that flaps from restarting the agent twice each time.
const followBackEvery = 10 * time.Minute

// A place is where an agent was when it was last asked.
type place struct {
	// address is the one that it advertises. addresses holds those under each key of its config, and all holds each once.
	address   netip.Addr
	addresses map[string][]netip.Addr
	all       []netip.Addr
	// dispensable is one of them that is not worth a restart, or zero.
	dispensable netip.Addr
	// port is one that it listens on, and instance the start that it was then in.
	port     uint16
	instance uint32

	// isLocal says that it has been seen on an address of this host.
	isLocal          bool
	hasPeers, isLone bool
	// join holds the members that its next start is to join.
	join []netip.AddrPort
	// raft is where a Nomad server is known to Raft.
	raft netip.AddrPort
	// isPartial says that some addresses are a guess, until a server has heard from this start.
	isPartial bool
}

func (p *place) add(key string, addrs ...netip.Addr) {
	p.addresses[key] = addrs
	for _, addr := range addrs {
		if at, isKnown := slices.BinarySearchFunc(p.all, addr, netip.Addr.Compare); !isKnown {
			p.all = slices.Insert(p.all, at, addr)
		}
	}
}

func (p place) hasAny(fits func(netip.Addr) bool) bool { return slices.ContainsFunc(p.all, fits) }

// stranded returns an address that it needs and that does not work, or zero. The one that it advertises comes first.
func (p place) stranded(a situation) netip.Addr {
	for _, addr := range append([]netip.Addr{p.address}, p.all...) {
		if addr != p.dispensable && !a.departure(addr).Works() {
			return addr
		}
	}
	return netip.Addr{}
}

// wanted returns how the agent's addresses differ from its bindings', and from when on that calls for a restart.
// One address that must change takes along all that can.
func (a situation) wanted() (move restart.Move, dueAt time.Time) {
	soonest := func(t *time.Time, other time.Time) {
		if t.IsZero() || other.Before(*t) {
			*t = other
		}
	}
	move.From = a.place.address
	for _, addr := range a.place.all {
		d := a.departure(addr)
		switch {
		case !d.To.IsValid():
			continue
		case addr == a.place.dispensable:
		case !d.Works():
			soonest(&dueAt, d.LostAt())
			soonest(&move.OutSince, d.OutSince)
		case d.StoodIn && slices.Contains(a.PutOn, addr):
			soonest(&dueAt, latest(a.FollowedBackAt.Add(followBackEvery), a.Host.Entry(d.To).TakenAt))
		}
		if move.Changes == nil {
			move.Changes = map[netip.Addr]netip.Addr{}
		}
		move.Changes[addr] = d.To
	}
	if a.requests > 0 && move.Exists() {
		soonest(&dueAt, a.now)
	}
	if move.To = cmp.Or(move.Changes[move.From], move.From); !a.isEnabled {
		dueAt = time.Time{}
	}
	return move, dueAt
}

// exposed returns an address that a move would make public against the config, or zero.
func (a situation) exposed() netip.Addr {
	for _, addr := range a.place.all {
		if to, changes := a.seen.Move.Changes[addr]; changes && !a.mayGo(addr, to) {
			return addr
		}
	}
	return netip.Addr{}
}

func (a situation) mayGo(from, to netip.Addr) bool {
	return !netwatch.Exposes(from, to) || a.Settings.Consul.AllowPublic
}

// destinations is as restart.Observation.Destination.
func (a situation) destinations() []netip.Addr {
	all := []netip.Addr{}
	for _, addr := range a.place.all {
		if !a.follows(addr) {
			continue
		}
		to := a.destination(addr, true)
		if a.Debt == restart.NoDebt { // it is for Prepare to refuse a public address, and to say so
			to = cmp.Or(a.departure(addr).To, to)
		}
		if !to.IsValid() {
			return nil
		}
		all = append(all, to)
	}
	slices.SortFunc(all, netip.Addr.Compare)
	return slices.Compact(all)
}

// destination returns where the agent's next start is to have one of its addresses. It is zero while that is open.
// Unless it is moving, it keeps an address that works.
func (a situation) destination(addr netip.Addr, isMoving bool) netip.Addr {
	switch d := a.departure(addr); {
	case d.To.IsValid() && (isMoving || d.IsLost(a.now)) && a.mayGo(addr, d.To):
		return d.To
	case a.Host.Network.Has(addr):
		return addr
	}
	return netip.Addr{}
}

// isMoving reports that the next start is ours, and is to take the agent to its bindings' addresses.
func (a situation) isMoving() bool {
	return a.Doing == restart.Prepare || a.Debt != restart.NoDebt && !a.IsRolledBack
}

// placement returns where the agent's next start is to be, by whoever. It is not
// complete while one of the agent's addresses is away and has no successor.
func (a situation) placement() (p addressfile.Placement, isComplete bool) {
	p = addressfile.Placement{Replace: map[netip.Addr]netip.Addr{}, Wanted: map[string][]netip.Addr{}, Join: a.place.join}
	// A server that met its leader so early would sync against its own outdated copy of the catalog, and leave out
	// what that still has, such as a service's maintenance.
	p.Rejoin = !a.place.hasPeers
	isComplete, isMoving := !a.place.isPartial, a.isMoving()

	var kept []netip.Addr
	for key, addrs := range a.place.addresses {
		for _, addr := range addrs {
			if !a.follows(addr) {
				continue
			}
			to := a.destination(addr, isMoving)
			if isComplete = isComplete && to.IsValid(); to.IsValid() {
				p.Wanted[key], kept = append(p.Wanted[key], to), append(kept, to)
			}
		}
	}
	slices.SortFunc(kept, netip.Addr.Compare)
	a.replaceFormer(p.Replace, kept)

	isOurStart := a.Doing == restart.Prepare || a.Debt != restart.NoDebt
	if own := a.destination(a.place.address, isMoving); a.place.isLone && own.IsValid() {
		// It tells systemd that it is ready only once it has joined somebody.
		p.Join = append([]netip.AddrPort{netip.AddrPortFrom(own, a.place.port)}, p.Join...)
		p.ElectsAtOnce = isOurStart
	}
	// Only a start of ours is told. Even with no change in Raft, Nomad 1.11 may kill tasks without that.
	if raft := a.place.raft; raft.IsValid() && isOurStart {
		p.Raft = netip.AddrPortFrom(cmp.Or(a.destination(raft.Addr(), isMoving), raft.Addr()), raft.Port())
	}
	return p, isComplete
}

// replaceFormer fills in Placement.Replace, given the addresses that the agent is to have.
func (a situation) replaceFormer(replace map[netip.Addr]netip.Addr, kept []netip.Addr) {
	for _, d := range a.departures {
		// An agent that has yet to follow its binding stays where it is, whichever earlier address its config names.
		to := d.To
		behind := slices.IndexFunc(kept, func(addr netip.Addr) bool { return a.departure(addr).To == d.To })
		if behind >= 0 && !slices.Contains(kept, d.To) {
			to = kept[behind]
		}
		mayTake := a.Host.Network.Has(to) && (slices.Contains(kept, to) || a.mayGo(d.From, to))
		if !d.To.IsValid() || !mayTake {
			continue
		}
		if !slices.Contains(kept, d.From) {
			replace[d.From] = to
		}
		if a.IsRolledBack && to != d.To { // its config may name the very address on which it has failed
			replace[d.To] = to
		}
	}
}
