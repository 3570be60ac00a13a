package agents

import (
	"cmp"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/agents/restart"
)

// A state is all that the loop knows. Its maps and slices are replaced and never changed, so a copy is a snapshot.
type state struct {
	*Options
	// input is nil before the first Update.
	*input
	// newest is the input of the last Update, which a work may have to know of.
	newest *atomic.Pointer[input]
	now    time.Time
	// departures are the host's, with those that only the cluster can tell of.
	departures []binder.Departure
	// changedAt is when an address of a binding was last seen to come or go, and reloadedAt when the settings were new.
	changedAt, reloadedAt time.Time

	consul consulState
	nomad  nomadState

	abilities admin.Abilities
	// closeAt is when to look at the connections of each lost address. It is zero once nothing more can come of that.
	closeAt map[absence]time.Time
	saveErr error

	// isThorough says that an operator is asking, so that nothing is left out for being costly.
	isThorough bool
	// recorded holds the changes that a work has made to its copy.
	recorded []change
}

// An input is an Input with what is worth working out only once.
type input struct {
	Input
	at             time.Time
	hostDepartures []binder.Departure
	followed       map[netip.Addr]bool
}

func newInput(in Input, now time.Time) *input {
	followed := map[netip.Addr]bool{}
	for _, past := range in.Host.History {
		for addr := range past.Addresses {
			followed[addr] = in.Host.Follows(addr)
		}
	}
	return &input{in, now, in.Host.Departures(), followed}
}

// follows is Host.Follows.
func (in *input) follows(addr netip.Addr) bool { return in.followed[addr] }

func newState(opts *Options, now time.Time) state {
	m := opts.Memory
	s := state{Options: opts, newest: new(atomic.Pointer[input]), now: now}
	s.consul = consulState{agent: newAgent(launch.Consul, m.Consul, now), known: m.Known, cover: m.Cover, mayHoldTurn: m.MayHoldTurn}
	s.consul.mayBeInGoodbye, s.consul.hasMaintenance = true, true
	s.consul.cover.Since = notAfter(m.Cover.Since, now)
	s.nomad = nomadState{agent: newAgent(launch.Nomad, m.Nomad, now), known: m.KnownOfNomad, superseded: m.Superseded}
	return s
}

func newAgent(name launch.Program, m AgentMemory, now time.Time) agent {
	m.FollowedBackAt = notAfter(m.FollowedBackAt, now)
	return agent{name: name, State: restart.Resume(m.Restart, now), Notes: m.Notes, instanceAt: now}
}

// notAfter is for a stored time, since which the clock may have been set back.
func notAfter(stored, now time.Time) time.Time {
	if stored.After(now) {
		return now
	}
	return stored
}

func (s *state) copy() *state {
	c := *s
	c.recorded = nil
	return &c
}

// take makes in the input.
func (s *state) take(in *input) {
	old := cmp.Or(s.input, &input{})
	s.input = in
	if old.Settings == nil || !in.Host.History.ChangedAt().Equal(old.Host.History.ChangedAt()) {
		s.changedAt = in.at
	}
	isReload := in.Settings != old.Settings
	if isReload || in.Consul != old.Consul {
		s.reloadedAt = in.at
	}
	if in.Settings.Nomad == nil {
		s.nomad.known, s.nomad.view = NomadKnown{}, nomadView{}
	}

	isNewNetwork := !slices.Equal(in.Host.Network.Global(), old.Host.Network.Global())
	for _, a := range []*agent{&s.consul.agent, &s.nomad.agent} {
		if isReload && old.Settings != nil {
			a.State = a.Afresh(s.now)
		}
		a.isAdopted = a.isAdopted && !isReload
		if isReload || isNewNetwork && (a.File != "" || a.isFollowed) { // a template may give another address now
			a.surveySoon(s.now)
		}
	}
}

// hasHostChanged reports that an address has come or gone since the state was copied.
func (s *state) hasHostChanged() bool {
	return !s.newest.Load().Host.History.ChangedAt().Equal(s.Host.History.ChangedAt())
}

// observe asks the kernel which process each agent has. It answers at once, even for one that hangs.
func (s *state) observe() {
	s.consul.noteListener(s.System.Listener(s.consul.known.Agent.GossipPort), s.now)
	s.nomad.noteListener(s.System.Listener(s.nomad.known.Agent.HTTPPort), s.now)
	s.derive()
}

// derive works out all that follows from the rest. It is pure.
func (s *state) derive() {
	s.departures = s.consul.paths.Departures(s.Host, s.hostDepartures, s.consul.known, s.now)
	consul, nomad := s.situations()
	consul.derive()
	nomad.derive()
}

func (s *state) situations() (consul, nomad situation) {
	return situation{s, &s.consul.agent, consulProgram{}}, situation{s, &s.nomad.agent, nomadProgram{}}
}

func (s *state) of(name launch.Program) situation {
	consul, nomad := s.situations()
	if name == launch.Consul {
		return consul
	}
	return nomad
}

// departure returns the zero value for an address that no binding has left.
func (s *state) departure(addr netip.Addr) binder.Departure {
	if at := slices.IndexFunc(s.departures, func(d binder.Departure) bool { return d.From == addr }); at >= 0 {
		return s.departures[at]
	}
	return binder.Departure{}
}

// idle is the time between two looks while all is well. It is a little longer than that between two syncs.
func (s *state) idle() time.Duration { return max(s.Settings.SyncInterval*11/10, time.Second) }

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
