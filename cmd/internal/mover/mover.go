// Package mover takes the Consul agent to its binding's address. Consul reads its own address only at its
// start, so that means a file among its own, and a restart.
package mover

import (
	"context"
	"maps"
	"net/netip"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/cmd/internal/cluster"
	"github.com/readdress/readdress/netwatch"
)

const (
	// quickLook is how long a hung agent can delay a restart or a hook. It keeps us from acting on an address
	// that the agent has left since it was last asked.
	quickLook = 300 * time.Millisecond
	// recheck is the pace while the agent is stranded, or the cluster has yet to take it.
	recheck = time.Second
	// leisure keeps a step that can wait away from a move's disk work.
	leisure = 100 * time.Millisecond
)

// Options connects a Mover to the daemon. None of its functions may block.
type Options struct {
	Log      *zap.Logger
	StateDir string
	Memory   Memory
	Watcher  *cluster.Watcher
	// Pause keeps the registrar away from the agent until resume is called.
	Pause func() (resume func())
	// Resend makes the agent sync with the servers.
	Resend func()
	// Stepped is called after each look at the situation, with whether the agent's own address has left the host.
	Stepped func(addressGone bool)
	// Restarted is called for each restart, and Failed for each that did not move the agent.
	Restarted, Failed func()
}

// A Mover is level-triggered: each step looks at how things stand, and does what is missing.
type Mover struct {
	Options
	poked    chan struct{}
	requests chan chan<- error
	// command is closed when the last restart command has ended. Only Run uses it.
	command <-chan struct{}
	// resentAt is when Resend was last called. Only Run uses it.
	resentAt time.Time

	mu      sync.Mutex // guards the rest, and Memory
	input   Input
	stopped bool
	resume  func() // ends the pause that Update has begun, if any
	moving  bool
	// obstacle keeps a restart from being tried.
	obstacle failure
	saveErr  error
}

// New returns a Mover that is idle until its first Update.
func New(opts Options) *Mover {
	ended := make(chan struct{})
	close(ended)
	return &Mover{Options: opts, poked: make(chan struct{}, 1), requests: make(chan chan<- error), command: ended}
}

// Update does not block. If the agent is to be restarted now, the registrar is paused before it returns.
func (m *Mover) Update(in Input) {
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.situation()
	if old.Config != nil && in.Config != old.Config { // a reload deserves a new try
		a := &m.Memory.Attempt
		if a.Failures, a.Futile = 0, false; !a.DoneAt.IsZero() {
			a.FailedAt = time.Time{} // ends the warning that it was slow
		}
	}
	m.input, m.Memory.History = in, in.History
	s, now := m.situation(), time.Now()
	if to, at := s.target(now); to.IsValid() && !now.Before(at) && m.resume == nil && !m.moving && m.obstacle == (failure{}) {
		m.resume = m.Pause()
	}
	switch {
	case s.Agent.Address().IsGlobalUnicast() && (s.addressTrouble() != old.addressTrouble() || !s.departure().Works()), m.resume != nil:
		m.Poke()
	case in.Config != old.Config || !maps.Equal(in.History, old.History):
		time.AfterFunc(leisure, m.Poke)
	}
}

// Poke asks for a step.
func (m *Mover) Poke() {
	select {
	case m.poked <- struct{}{}:
	default:
	}
}

// situation needs m.mu.
func (m *Mover) situation() situation {
	s := situation{m.input, m.Watcher.Known(), m.Watcher.View(), m.Memory.Attempt, m.stopped}
	if a, at := &s.attempt, s.Agent.Address(); a.DoneAt.IsZero() && at != a.From && at.IsValid() && at == s.departureOf(a.To).To {
		a.To = at // the address changed again during the restart, and the file was rewritten in time
	}
	return s
}

func (m *Mover) now() situation {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.situation()
}

func (m *Mover) locked(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

// Run works until ctx ends. A restart that has begun goes on without it.
func (m *Mover) Run(ctx context.Context) {
	var due <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			m.save()
			return
		case result := <-m.requests:
			result <- m.moveNow(ctx)
		case <-m.poked:
		case <-due:
		}
		due = nil
		if wait := m.step(ctx); wait > 0 {
			due = time.After(wait)
		}
		m.save()
	}
}

// step returns when the next one is due, or 0 if only a change calls for one.
func (m *Mover) step(ctx context.Context) (wait time.Duration) {
	defer m.unpause()
	s := m.now()
	if s.Config == nil {
		return 0
	}
	if s.addressTrouble() != "" || s.stopped || s.attempt.Owed || s.attempt.isOpen(time.Now()) {
		s = m.lookAtAgent(ctx, quickLook)
	}
	m.Stepped(s.goneAddress().IsValid())
	obstacle := m.keepFileTrue(ctx, s)
	m.confirm()

	s = m.now()
	to, at := s.target(time.Now())
	if to.IsValid() && !time.Now().Before(at) {
		if obstacle = m.findObstacle(ctx, s, to); obstacle == (failure{}) {
			m.restart(ctx, s, to)
		}
	}
	s = m.now()
	m.locked(func() { m.obstacle = obstacle })

	switch until := time.Until(at); {
	case (s.attempt.isOpen(time.Now()) || s.isCatalogBehind(time.Now())) && until <= 0:
		m.unpause()
		return m.follow(ctx, s.attempt)
	case until > 0:
		return min(until, recheck)
	case s.addressTrouble() != "" || obstacle != (failure{}) || s.attempt.Owed:
		return recheck
	default:
		return 0
	}
}

// lookAtAgent finds out where the agent is and whether it runs, as far as it can in the time.
func (m *Mover) lookAtAgent(ctx context.Context, timeout time.Duration) situation {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, err := m.Watcher.LookAtAgent(ctx)
	stopped := err != nil && !isListening(m.Watcher.Known().Agent.GossipPort)
	m.locked(func() {
		if m.stopped = stopped; !stopped && time.Since(m.Memory.Attempt.At) > firstPause || time.Since(m.Memory.Attempt.At) > owedFor {
			m.Memory.Attempt.Owed = false
		}
	})
	return m.now()
}

// isListening asks the kernel, which answers even for an agent that hangs. In doubt it says no, so that nothing is started.
func isListening(port uint16) bool {
	listeners, _ := netwatch.Listeners(netwatch.TCP)
	return len(listeners[port]) > 0
}

func (m *Mover) unpause() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.resume != nil {
		m.resume()
		m.resume = nil
	}
}

func (m *Mover) save() {
	m.mu.Lock()
	m.Memory.Known = m.Watcher.Known()
	memory := m.Memory
	m.mu.Unlock()
	err := memory.save(m.StateDir)
	m.locked(func() { m.saveErr = err })
}

// findObstacle returns what a restart on an address could not get past.
func (m *Mover) findObstacle(ctx context.Context, s situation, to netip.Addr) failure {
	select {
	case <-m.command:
	default:
		return failure{"the last run of agent.restart has not ended", cureHang}
	}
	if obstacle := checkMeans(s.Config.Agent); obstacle != (failure{}) {
		return obstacle
	}
	// A DHCP client sets the routes a moment after the address, so at first the tries are quick, and many.
	for patience := time.Now().Add(time.Second); m.isPaused() && time.Now().Before(patience) && ctx.Err() == nil; time.Sleep(poll) {
		if cluster.Reaches(ctx, to, s.Servers, 200*time.Millisecond) {
			return failure{}
		}
	}
	m.unpause()
	if cluster.Reaches(ctx, to, s.Servers, 1500*time.Millisecond) {
		return failure{}
	}
	return noServer(to, s.Servers)
}

func (m *Mover) isPaused() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.resume != nil
}
