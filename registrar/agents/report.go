package agents

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/problem"
)

// A Report says where each agent is, what would block its move, and whether the node is served. It is immutable, and its
// methods are pure. `status`, `plan`, `can-remove` and the history all go by one.
type Report struct{ s *state }

// Report returns the last that was published, as it stands now and with the latest Update.
func (l *Loop) Report() Report {
	s := l.published.Load().copy()
	in := s.newest.Load()
	if s.now = time.Now(); in == nil {
		return Report{s}
	}
	if in != s.input {
		s.take(in)
	}
	s.derive()
	for _, a := range []*agent{&s.consul.agent, &s.nomad.agent} {
		a.State = a.Follow(a.seen)
	}
	return Report{s}
}

// ErrServersHidden says that there is no way to tell whether the node is served.
var ErrServersHidden = errors.New("readdress's token may not ask how the Consul servers see this node")

// IsServed reports that clients get all that they got before the last change, from the node or from its placeholder.
func (r Report) IsServed() (bool, error) {
	c := &r.s.consul
	switch {
	case r.s.input == nil:
		return false, nil
	case r.s.isCoveredNow():
		return true, nil
	case c.view.At.Before(r.s.changedAt):
		return false, nil
	case c.view.Denied:
		return false, ErrServersHidden
	}
	return c.IsAccepted && !c.seen.IsStranded && c.view.IsServed, nil
}

// Moving returns the address that the Consul agent is being taken from, until clients have its services again. It is otherwise zero.
func (r Report) Moving() netip.Addr {
	if c := &r.s.consul; c.Debt != restart.NoDebt || c.IsArriving {
		return c.Move.From
	}
	return netip.Addr{}
}

// IsAddressGone reports that the Consul agent's own address has left the host.
func (r Report) IsAddressGone() bool {
	if r.s.input == nil {
		return false
	}
	stranded := r.s.consul.known.Stranded(r.s.Host)
	return stranded.IsValid() && !r.s.Host.Network.Has(stranded)
}

// Original returns the address of the machine that this one is a copy of, or zero.
func (r Report) Original() netip.Addr {
	if r.s.input == nil {
		return netip.Addr{}
	}
	return r.s.original()
}

// Named returns the addresses that must not be forgotten: those that an agent has, or that its own config spells out.
func (r Report) Named() []netip.Addr {
	c, n := &r.s.consul, &r.s.nomad
	named := slices.Concat(c.place.all, c.Named, n.place.all, n.Named)
	if r.s.input != nil {
		named = append(named, r.s.Consul.Host())
	}
	return named
}

// NomadCalls returns where Nomad's client last said that it calls Consul, or "".
func (r Report) NomadCalls() string {
	if agent := &r.s.nomad.known.Agent; agent.NodeID != "" {
		return agent.Consul
	}
	return ""
}

// A Launch says how an agent was started. What is not known is empty.
type Launch struct {
	Unit string `json:"unit,omitempty"`
	// Config holds the files and folders that it loads.
	Config []string `json:"config,omitempty"`
	// AddressFile is where that is or would be.
	AddressFile string `json:"address_file,omitempty"`
}

// Launch returns the Consul agent's.
func (r Report) Launch() Launch { return launchOf(r.s.consul.survey) }

func launchOf(survey *admin.Survey) Launch {
	survey = cmp.Or(survey, &admin.Survey{})
	return Launch{survey.Launch.Unit, survey.Launch.Places, survey.AddressFile}
}

// Problems returns all that is wrong with the node, or would be after a change of address.
func (r Report) Problems(hasNomadClient bool) []problem.Problem {
	s := r.s
	if s.input == nil {
		return nil
	}
	if original := s.original(); original.IsValid() { // all else only follows from that
		return []problem.Problem{problem.HostIsCopy.With(s.consul.known.Agent.Node, original)}
	}
	consul, nomad := s.situations()
	list := slices.Concat(consul.consulProblems(), s.consul.paths.Problems, s.consul.view.Problems, nomad.nomadProblems())
	if s.Settings.Nomad == nil && hasNomadClient {
		list = append(list, problem.NomadUnwatched.With())
	}
	if s.saveErr != nil && s.movesConsul() {
		list = append(list, problem.AgentUnsaved.With(s.saveErr))
	}
	return append(list, s.closingProblem(hasNomadClient))
}
