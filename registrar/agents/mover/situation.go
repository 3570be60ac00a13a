package mover

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/agents/addressfile"
	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
)

// followBackEvery keeps a link that flaps from restarting the agent twice each time.
const followBackEvery = 10 * time.Minute

// Input is the configuration and the host.
type Input struct {
	Config *config.Config
	Host   binder.Host
	Consul *consul.Client
}

// Memory is what lets a daemon that has just started go on with a move.
type Memory struct {
	State restart.State `json:"state,omitzero"`
	// File is the address file that we have written, and Removed the last one that we have deleted.
	File    string `json:"file,omitempty"`
	Removed string `json:"removed,omitempty"`
	// Named holds the addresses that the agent's own config spells out.
	Named []netip.Addr `json:"named,omitempty"`
	// PutOn holds the addresses that our last move gave the agent. FollowedBackAt is when it last left a stand-in that still worked.
	PutOn          []netip.Addr `json:"put_on,omitempty"`
	FollowedBackAt time.Time    `json:"followed_back_at,omitzero"`
	// MayHoldTurn says that consul.TurnKey may be ours.
	MayHoldTurn bool `json:"may_hold_turn,omitempty"`
}

// A place is where an agent was when it was last asked.
type place struct {
	// address is the one that it advertises, and addresses holds those under each key of its config.
	address   netip.Addr
	addresses map[string][]netip.Addr
	// port is one that it listens on, and instance the start that it was then in.
	port     uint16
	instance uint32
	hasPeers bool
	// join holds the members that its next start is to join.
	join []netip.AddrPort
	// raft is where a Nomad server is known to Raft.
	raft netip.AddrPort
	// isPartial says that some addresses are a guess, until a server has heard from this start.
	isPartial bool
}

func (p place) all() (all []netip.Addr) {
	for _, addrs := range p.addresses {
		all = append(all, addrs...)
	}
	slices.SortFunc(all, netip.Addr.Compare)
	return slices.Compact(all)
}

// settings is what the config says of one agent.
type settings struct {
	config.Means
	isEnabled bool
}

// A situation is all that a decision rests on. Its methods are pure.
type situation struct {
	Input
	Memory
	settings
	now        time.Time
	departures []binder.Departure
	agent      place
	// instance is the agent's present start, or 0 if it is stopped.
	instance    uint32
	isRequested bool
	// survey is the last, and surveyErr is why there is no newer one.
	survey    *admin.Survey
	surveyErr error
}

// departure returns the zero value for an address that no binding has left.
func (s situation) departure(addr netip.Addr) binder.Departure {
	if at := slices.IndexFunc(s.departures, func(d binder.Departure) bool { return d.From == addr }); at >= 0 {
		return s.departures[at]
	}
	return binder.Departure{}
}

// isFollowed reports that one of the agent's addresses is a binding's, or was.
func (s situation) isFollowed() bool { return slices.ContainsFunc(s.agent.all(), s.Host.Follows) }

// wanted returns the move that the agent needs, now or after a wait. One address that must change takes along all that can.
func (s situation) wanted() restart.Move {
	move := restart.Move{From: s.agent.address, Changes: map[netip.Addr]netip.Addr{}, IsRequested: s.isRequested, HasPeers: s.agent.hasPeers}
	var dueAt, outSince []time.Time
	for _, addr := range s.agent.all() {
		d := s.departure(addr)
		switch {
		case !d.To.IsValid():
			continue
		case !d.Works():
			dueAt, outSince = append(dueAt, d.LostAt()), append(outSince, d.OutSince)
		case d.StoodIn && slices.Contains(s.PutOn, addr):
			dueAt = append(dueAt, s.FollowedBackAt.Add(followBackEvery))
		}
		move.Changes[addr] = d.To
	}
	if s.isRequested {
		dueAt = append(dueAt, s.now)
	}
	if !s.isEnabled || len(dueAt) == 0 || !move.Exists() {
		return restart.Move{}
	}

	move.To, move.Due = cmp.Or(move.Changes[move.From], move.From), slices.MinFunc(dueAt, time.Time.Compare)
	if len(outSince) > 0 {
		move.OutSince = slices.MinFunc(outSince, time.Time.Compare)
	}
	return move
}

func (s situation) isDue() bool {
	wanted := s.wanted()
	return wanted.Exists() && !s.now.Before(wanted.Due)
}

// exposed returns an address that a move would make public against the config, or zero.
func (s situation) exposed(move restart.Move) netip.Addr {
	for _, addr := range s.agent.all() {
		if to, changes := move.Changes[addr]; changes && !s.mayGo(addr, to) {
			return addr
		}
	}
	return netip.Addr{}
}

func (s situation) mayGo(from, to netip.Addr) bool {
	return !netwatch.Exposes(from, to) || s.Config.Agent.AllowPublic
}

// destination returns where the agent's next start is to have one of its addresses. It is zero while that is open.
func (s situation) destination(addr netip.Addr, move restart.Move) netip.Addr {
	next := cmp.Or(move.Changes[addr], addr)
	switch d := s.departure(next); {
	case d.IsLost(s.now) && s.mayGo(addr, d.To):
		return d.To
	case s.Host.Network.Has(next):
		return next
	}
	return netip.Addr{}
}

// placement returns where the agent's next start is to be, after a move that may be none. It is
// not complete while one of the agent's addresses is away and has no successor.
func (s situation) placement(move restart.Move) (p addressfile.Placement, isComplete bool) {
	p, isComplete = addressfile.Placement{Replace: map[netip.Addr]netip.Addr{}, Wanted: map[string][]netip.Addr{}, Join: s.agent.join}, !s.agent.isPartial
	// A server that met its leader so early would sync against its own outdated copy of the catalog, and leave out
	// what that still has, such as a service's maintenance.
	p.Rejoin = !s.agent.hasPeers
	var kept []netip.Addr
	for key, addrs := range s.agent.addresses {
		for _, addr := range addrs {
			if !s.Host.Follows(addr) {
				continue
			}
			to := s.destination(addr, move)
			if isComplete = isComplete && to.IsValid(); to.IsValid() {
				p.Wanted[key], kept = append(p.Wanted[key], to), append(kept, to)
			}
		}
	}

	// Only the start that makes the move is told. Even with no change in Raft, Nomad 1.11 may kill tasks without that.
	if raft := s.agent.raft; raft.IsValid() && move.Exists() && s.State.Phase == restart.Preparing {
		p.Raft = netip.AddrPortFrom(cmp.Or(move.Changes[raft.Addr()], raft.Addr()), raft.Port())
	}

	for _, d := range s.departures {
		// An agent that has yet to follow its binding stays where it is, whichever earlier address its config names.
		to := d.To
		if at := slices.IndexFunc(kept, func(addr netip.Addr) bool { return s.departure(addr).To == d.To }); at >= 0 && !slices.Contains(kept, d.To) {
			to = kept[at]
		}
		if d.To.IsValid() && !slices.Contains(kept, d.From) && s.Host.Network.Has(to) && (slices.Contains(kept, to) || s.mayGo(d.From, to)) {
			p.Replace[d.From] = to
		}
	}
	return p, isComplete
}

// underWay returns the move for which the agent has been touched and has yet to start, or none.
func (s situation) underWay() restart.Move {
	switch s.State.Phase {
	case restart.Leaving, restart.Holding, restart.Starting:
		return s.State.Move
	case restart.Preparing, restart.Blocked, restart.Failed:
		if !s.State.Began.IsZero() && !s.State.Move.OutSince.IsZero() {
			return s.State.Move
		}
	default:
	}
	return restart.Move{}
}
