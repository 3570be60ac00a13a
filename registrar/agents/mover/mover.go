// Package mover takes an agent to its binding's address. Consul and Nomad read their own addresses only at
// their start, so that means a file among their own, and a restart. Package restart decides; this one observes and acts.
package mover

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul/stored"
	"github.com/readdress/readdress/registrar/poke"
	"github.com/readdress/readdress/registrar/problem"
)

const (
	// quickLook is how long an agent that hangs can delay a step.
	quickLook = 300 * time.Millisecond
	// poll is the pace while an agent is being replaced.
	poll = 20 * time.Millisecond
	// eagerFor is how long after a start the cluster is asked four times a second. The sooner a refusal is seen, the sooner it ends.
	eagerFor = 10 * time.Second
)

// A program is what differs between Consul and Nomad. Methods that take no context do no I/O.
type program interface {
	name() launch.Program
	settings(Input) settings
	lastSeen(binder.Host) place
	// ask has the agent say where it is, and reports that it answers and is not shutting down.
	ask(context.Context) bool
	// askCluster has the servers asked about the node soon, and cluster returns what they last said.
	askCluster(ctx context.Context, wait bool)
	cluster(situation) restart.Cluster

	// obstacle returns what would keep any move from being made.
	obstacle(situation) problem.Problem
	// clear returns what keeps the state's move from being made now.
	clear(context.Context, situation) restart.Outcome
	// act carries out the actions that are not the same for both programs. It is called after each step.
	act(context.Context, situation, restart.Action) restart.Goodbye
	// changed is called with each new situation, under the Mover's lock.
	changed(situation)
	problems(situation) []problem.Problem
}

// Options connects a Mover to the daemon.
type Options struct {
	Log      *zap.Logger
	StateDir string
	Memory   Memory
	// Departures returns a host's, with those that only the cluster can tell of.
	Departures func(binder.Host) []binder.Departure
	// Close closes the connections of a lost address.
	Close func(context.Context, binder.Departure) bool
	// Recall adds addresses to a binding's history, and returns after the Update that has them.
	Recall func(ctx context.Context, binding string, addrs []netip.Addr)
	// Stepped is called after each step and before each action, so that Memory can be stored.
	Stepped func()
	// Restarted is called for each restart, and Failed for each that did not move the agent.
	Restarted, Failed func()
}

// A Mover moves one agent. Its methods are safe for concurrent use.
type Mover struct {
	opts    Options
	program program
	poked   poke.Chan
	files   stored.Watcher
	// surveying is held for the length of each call that may write the address file.
	surveying sync.Mutex
	// started gives the outcome of the last start. Only Run uses it.
	started <-chan restart.Outcome

	mu        sync.Mutex // guards the rest
	input     Input
	memory    Memory
	instance  uint32
	survey    *admin.Survey
	surveyErr error
	// surveyAt is when the next survey is due, and is zero if none is. surveyedAt is when the last one ended.
	surveyAt, surveyedAt time.Time
	// isReloaded is set until a step has seen the config, and isSurveyed once a survey has.
	isReloaded, isSurveyed bool
	requests               []chan<- error
}

func newMover(opts Options, p program) *Mover {
	return &Mover{opts: opts, program: p, memory: opts.Memory, poked: poke.New(), instance: launch.Listener(p.lastSeen(binder.Host{}).port)}
}

// Update does not block.
func (m *Mover) Update(in Input) {
	m.change(func() {
		old := m.input
		m.input = in
		if in.Config != old.Config {
			m.isReloaded, m.isSurveyed = old.Config != nil, false
		}
		mayMatter := m.memory.File != "" || m.situation().isFollowed()
		if in.Config != old.Config || mayMatter && !slices.Equal(in.Host.Network.Global(), old.Host.Network.Global()) {
			m.surveySoon()
		}
	})
	m.Poke()
}

// Poke asks for a step.
func (m *Mover) Poke() { m.poked.Poke() }

// Memory returns what is to be stored.
func (m *Mover) Memory() Memory { return m.now().Memory }

// Named returns the addresses that the agent has, or that its own config spells out.
func (m *Mover) Named() []netip.Addr {
	s := m.now()
	return append(s.agent.all(), s.Named...)
}

// Problems returns what is wrong with the agent's own addresses, and what a change would bring.
func (m *Mover) Problems() []problem.Problem {
	if s := m.now(); s.Config != nil {
		return m.program.problems(s)
	}
	return nil
}

// isBack reports that a server has answered through the agent since a moment, and that it is not about to be restarted.
// So it does for an agent that has never been seen. If that is not so, it has the servers asked.
func (m *Mover) isBack(since time.Time) bool {
	s := m.now()
	seen := m.program.cluster(s)
	switch phase := s.State.Phase; {
	case s.agent.port == 0:
		return true
	case s.isDue(), phase != restart.Idle && phase != restart.Syncing:
		return false
	case seen.IsUnknowable || seen.AskedAt.After(since):
		return true
	}
	m.program.askCluster(context.Background(), false)
	return false
}

func (m *Mover) change(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
	if m.input.Config != nil {
		m.program.changed(m.situation())
	}
}

func (m *Mover) now() situation {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.situation()
}

// situation needs m.mu.
func (m *Mover) situation() situation {
	s := situation{
		Input: m.input, Memory: m.memory, now: time.Now(), departures: m.opts.Departures(m.input.Host), agent: m.program.lastSeen(m.input.Host),
		instance: m.instance, isRequested: len(m.requests) > 0, survey: m.survey, surveyErr: m.surveyErr,
	}
	if s.Config != nil {
		s.settings = m.program.settings(s.Input)
	}
	return s
}

// Run works until ctx ends. A start that has begun goes on without it.
func (m *Mover) Run(ctx context.Context) {
	defer m.files.Start(func() { go m.change(m.surveySoon) })()
	var wake <-chan time.Time
	for isResumed := true; ; {
		var outcome *restart.Outcome
		select {
		case <-ctx.Done():
			return
		case ended := <-m.started:
			outcome = &ended
		case <-m.poked:
		case <-wake:
		}
		if m.now().Config == nil {
			continue
		}
		for outcome = m.step(ctx, outcome, isResumed); outcome != nil; {
			outcome = m.step(ctx, outcome, false)
		}
		s := m.now()
		isAboutToMove := s.State.Phase == restart.Idle && s.isDue() && s.instance != 0
		if m.isSurveyDue() && !isAboutToMove {
			m.Refresh(ctx)
		}
		isResumed, wake = false, m.nextStep()
	}
}

// step feeds the machine once, and returns the outcome of an action that has been carried out to its end.
func (m *Mover) step(ctx context.Context, outcome *restart.Outcome, isResumed bool) *restart.Outcome {
	o, s := m.observe(ctx)
	if ctx.Err() != nil {
		return nil // an action that was cut short has no outcome; the next daemon takes it from here
	}
	o.Outcome, o.IsResumed = outcome, isResumed
	next, action := restart.Next(s.State, o)
	m.change(func() { m.memory.State = next })
	m.opts.Stepped()
	return m.act(ctx, m.now(), s.State, action)
}

func (m *Mover) observe(ctx context.Context) (o restart.Observation, s situation) {
	s = m.now()
	o.Agent.Instance = launch.Listener(s.agent.port)
	isKnown := o.Agent.Instance == s.agent.instance
	switch phase := s.State.Phase; {
	case o.Agent.Instance == 0 && phase != restart.Refused:
	case o.Agent.Instance != 0 && isKnown && phase != restart.Starting && phase != restart.Failed && phase != restart.RollingBack:
		o.Agent.Answers = true // it may hang, but it has said where it is
	default:
		ctx, cancel := context.WithTimeout(ctx, quickLook)
		defer cancel()
		o.Agent.Answers = m.program.ask(ctx)
	}
	m.change(func() {
		if m.instance != o.Agent.Instance && o.Agent.Instance != 0 {
			m.surveySoon()
		}
		m.instance, o.IsReloaded, m.isReloaded = o.Agent.Instance, m.isReloaded, false
		s = m.situation()
	})

	o.Now, o.Wanted, o.Cluster = s.now, s.wanted(), m.program.cluster(s)
	o.Agent.IsMoved = !slices.ContainsFunc(s.agent.all(), func(addr netip.Addr) bool { return s.State.Move.Changes[addr].IsValid() })
	// One that another has just started may be anywhere, and is given a moment to say where.
	if isNew := s.instance != 0 && s.instance != s.agent.instance; isNew && s.agent.instance != 0 && s.now.Sub(o.Wanted.Due) < restart.StartTime {
		o.Wanted.Due = s.now.Add(quickLook)
	}
	return o, s
}

// nextStep returns a channel that never fires if only a change calls for a step.
func (m *Mover) nextStep() <-chan time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.situation()
	var waits []time.Duration
	switch phase := s.State.Phase; {
	case phase == restart.Starting || phase == restart.RollingBack:
		waits = append(waits, poll)
	case phase != restart.Idle && s.now.Sub(s.State.StartedAt) < eagerFor:
		waits = append(waits, time.Second/4)
	case phase != restart.Idle || s.isDue() || s.MayHoldTurn:
		waits = append(waits, time.Second)
	}
	for _, at := range []time.Time{s.wanted().Due, m.surveyAt} {
		if at.After(s.now) {
			waits = append(waits, at.Sub(s.now))
		}
	}
	if len(waits) == 0 {
		return nil
	}
	return time.After(slices.Min(waits))
}
