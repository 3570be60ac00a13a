// Package health keeps what the rounds have learned about the agent and the set-up,
// and turns that into the problems that stand at any moment.
package health

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/internal/consul"
	"github.com/readdress/readdress/registrar/internal/plan"
)

// A Monitor is safe for concurrent use.
type Monitor struct {
	log *zap.Logger
	// These hold the codes of the problems and warnings that the log knows of.
	logged, warned []string

	mu    sync.Mutex // guards state
	state State
}

// A State is what a Monitor knows.
type State struct {
	// Info is what the agent last said of itself, and Answered says that it has been read at least once.
	Info     consul.Info
	Answered bool
	DataDir  string
	// Diagnosis is the last round's.
	Diagnosis plan.Diagnosis
	Totals    Totals

	// readErr is why the agent could not be read last time, and writeErr why it takes no writes.
	readErr, writeErr error
	// eventsErr is why others' writes to the agent could not be watched during our last.
	eventsErr error
	// readAt is when the agent was last asked, or last may have changed.
	readAt time.Time
	// wasLocal is the node's address if we have seen it on this host. One behind NAT never is.
	wasLocal netip.Addr
}

// Totals counts since the start. The registrar's Totals documents the fields.
type Totals struct {
	Moves, AgentErrors, WriteErrors int
	LastSync                        time.Time
}

// New returns a Monitor that knows nothing.
func New(log *zap.Logger) *Monitor { return &Monitor{log: log} }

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
func (m *Monitor) Read(agent *consul.Snapshot, err error, network netwatch.Snapshot) {
	m.update(func(s *State) {
		if s.readErr = err; err != nil {
			s.Totals.AgentErrors++
			return
		}
		s.Info, s.Answered, s.DataDir = agent.Info, true, agent.DataDir
		if network.Has(s.Info.Address) {
			s.wasLocal = s.Info.Address
		}
	})
}

// Planned notes what a round has found.
func (m *Monitor) Planned(result plan.Result) {
	m.update(func(s *State) {
		if s.Diagnosis, s.Totals.LastSync = result.Diagnosis, result.Overview.At; result.Settled {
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

// Log logs each problem and warning once when it begins, and each problem once when it ends. Only one goroutine may call it.
func (m *Monitor) Log(problems, warnings []plan.Problem) {
	if s := m.State(); s.readErr != nil { // what can't be looked at has not been solved
		problems = slices.Concat(problems, s.Diagnosis.Problems)
	}
	m.logged = m.logNew("problem", problems, m.logged, func(code string) { m.log.Info("problem solved", zap.String("code", code)) })
	m.warned = m.logNew("warning", warnings, m.warned, func(string) {})
}

func (m *Monitor) logNew(message string, list []plan.Problem, known []string, ended func(code string)) (codes []string) {
	for _, p := range list {
		if codes = append(codes, p.Code); !slices.Contains(known, p.Code) {
			m.log.Warn(message, zap.String("code", p.Code), zap.String("message", p.Message), zap.String("cure", p.Cure))
		}
	}
	for _, code := range known {
		if !slices.Contains(codes, code) {
			ended(code)
		}
	}
	slices.Sort(codes)
	return slices.Compact(codes)
}
