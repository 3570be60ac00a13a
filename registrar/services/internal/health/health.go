// Package health keeps what the rounds have learned about the agent and the set-up,
// and turns that into the problems that stand at any moment.
package health

import (
	"sync"
	"time"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/internal/diagnose"
	"github.com/readdress/readdress/registrar/services/internal/plan"
)

// A Monitor is safe for concurrent use. The zero value knows nothing.
type Monitor struct {
	mu    sync.Mutex // guards state
	state State
}

// A State is what a Monitor knows.
type State struct {
	// Info is what the agent last said of itself, and Answered says that it has been read at least once.
	Info     consul.Info
	Answered bool
	DataDir  string
	// Listed holds the services that it last listed.
	Listed map[string]definition.Service
	// Diagnosis is the last round's.
	Diagnosis diagnose.Diagnosis
	Totals    Totals

	// readErr is why the agent could not be read last time, and writeErr why it takes no writes.
	readErr, writeErr error
	// eventsErr is why others' writes to the agent could not be watched during our last.
	eventsErr error
	// readAt is when the agent was last asked, or last may have changed.
	readAt time.Time
}

// Totals counts since the start.
type Totals struct {
	Moves, AgentErrors, WriteErrors int
	// LastSync is when the agent was last compared in full. It is zero before the first time.
	LastSync time.Time
}

// State returns what is known now.
func (m *Monitor) State() State {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state
}

func (m *Monitor) update(change func(*State)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.state)
}

// Reading notes that the agent is about to be read. It returns what the agent last said of
// itself if the read is the first since a change of the host, which is in a hurry.
func (m *Monitor) Reading(changedAt time.Time) (known consul.Info) {
	m.update(func(s *State) {
		if changedAt.After(s.readAt) && s.readErr == nil {
			known = s.Info
		}
		s.readAt = time.Now()
	})
	return known
}

// Restarted makes the next read ask the agent about itself.
func (m *Monitor) Restarted() { m.update(func(s *State) { s.readAt = time.Now() }) }

// Replaced forgets what an agent said of itself, since the settings name another.
func (m *Monitor) Replaced() { m.update(func(s *State) { s.Info = consul.Info{} }) }

// Read notes how a read went.
func (m *Monitor) Read(agent *consul.Snapshot, err error) {
	m.update(func(s *State) {
		s.readErr = err
		if err != nil {
			s.Totals.AgentErrors++
			return
		}
		s.Info, s.Answered, s.DataDir, s.Listed = agent.Info, true, agent.DataDir, agent.Services
	})
}

// Planned notes what a round has found.
func (m *Monitor) Planned(result plan.Result, diagnosis diagnose.Diagnosis) {
	m.update(func(s *State) {
		s.Diagnosis, s.Totals.LastSync = diagnosis, result.Overview.At
		if result.Settled {
			s.writeErr = nil
		}
	})
}

// Wrote notes how one write went.
func (m *Monitor) Wrote(moved bool, err error) {
	m.update(func(s *State) {
		switch {
		case err != nil:
			s.Totals.WriteErrors++
		case moved:
			s.Totals.Moves++
			fallthrough
		default:
			s.writeErr = nil
		}
	})
}

// WritesEnded notes why the agent takes no more writes, and why others' could not be watched. Either may be nil.
func (m *Monitor) WritesEnded(writeErr, eventsErr error) {
	m.update(func(s *State) { s.writeErr, s.eventsErr = writeErr, eventsErr })
}
