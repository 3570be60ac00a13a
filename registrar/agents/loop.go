// Package agents keeps the host itself in its clusters, beside the registrar that moves its services. Consul and Nomad
// read their own addresses only at their start, so that means a file among their own, and a restart.
//
// One goroutine owns all the state. In each step it observes the kernel, has package restart decide, stores what must
// not be forgotten, publishes a Report, and starts jobs. A job does the slow I/O on a copy of the state, and records the
// changes that the loop is to make. So nothing that hangs can hold up a decision, and reading changes nothing.
package agents

import (
	"cmp"
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/poke"
)

// Options connects a Loop to the daemon. No function but Save and Recall may block.
type Options struct {
	Log      *zap.Logger
	StateDir string
	Memory   Memory
	Services Services
	// System is nil for the real one.
	System System

	// Save stores the Memory, before any action that it must outlast.
	Save func(Memory) error
	// Recall adds addresses to a binding's history, and returns after the Update that has them.
	Recall func(ctx context.Context, binding string, addrs []netip.Addr)
	// Published is called with each Report.
	Published func(Report)
	// Restarted is called for each restart of Consul, and Failed for each of either agent that did not move it.
	Restarted, Failed func()
}

// A Loop is safe for concurrent use.
type Loop struct {
	opts      Options
	poked     poke.Chan
	published atomic.Pointer[state]

	mu      sync.Mutex // guards mailbox
	mailbox []message

	// The rest is Run's alone.
	state state
	jobs  jobs
	pause pause
	// wakeAt is when the next step is due if nothing happens. It may be zero.
	wakeAt time.Time
}

// A message has changes for the loop to make. It calls stepped, if that is set, once it has acted on them.
type message struct {
	changes []change
	stepped func()
}

// New returns a Loop that is idle until its first Update.
func New(opts Options) *Loop {
	opts.System = cmp.Or[System](opts.System, linux{})
	l := &Loop{opts: opts, poked: poke.New()}
	l.state = newState(&l.opts, time.Now())
	l.jobs.consul.told, l.jobs.nomad.told = l.state.consul.State, l.state.nomad.State
	l.published.Store(l.state.copy())
	return l
}

// Update must come before the registrar's, which it pauses if the agent is to be restarted. It does not block.
func (l *Loop) Update(in Input) {
	next := newInput(in, time.Now())
	in.Consul.Follow(in.Host)
	l.published.Load().newest.Store(next)
	m := message{changes: []change{func(s *state) { s.take(next) }}}
	if l.Report().s.wantsPause() {
		m.stepped = l.opts.Services.Pause() // by then the loop has a pause of its own
	}
	l.post(m)
}

func (l *Loop) post(m message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mailbox = append(l.mailbox, m)
	l.poked.Poke()
}

// change returns once a step has been made with the changes, or ctx has ended.
func (l *Loop) change(ctx context.Context, changes ...change) {
	stepped := make(chan struct{})
	l.post(message{changes, func() { close(stepped) }})
	select {
	case <-stepped:
	case <-ctx.Done():
	}
}

// Run works until ctx ends. A start that has begun goes on without it.
func (l *Loop) Run(ctx context.Context) {
	defer l.jobs.all.Wait()
	defer l.watchFiles()()

	timer := time.NewTimer(0)
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.poked:
		case <-timer.C:
		}
		l.mu.Lock()
		messages := l.mailbox
		l.mailbox = nil
		l.mu.Unlock()

		l.state.now, l.wakeAt = time.Now(), time.Time{}
		for _, m := range messages {
			l.state.apply(m.changes...)
		}
		if l.state.input != nil && ctx.Err() == nil {
			l.step(ctx)
		}
		for _, m := range messages {
			if m.stepped != nil {
				m.stepped()
			}
		}
		if timer.Stop(); !l.wakeAt.IsZero() {
			timer.Reset(time.Until(l.wakeAt))
		}
	}
}

func (l *Loop) step(ctx context.Context) {
	s := &l.state
	s.observe()
	consul, nomad := s.situations()
	consulAction, nomadAction := l.decide(consul), l.decide(nomad)
	l.save()
	l.tellRegistrar()
	l.publish()

	l.act(ctx, consul, consulAction)
	l.act(ctx, nomad, nomadAction)
	for _, a := range []situation{consul, nomad} {
		l.watchProcess(ctx, a)
		l.keepFile(ctx, a)
	}
	l.watchConsul(ctx)
	l.watchNomad(ctx)
	l.closeDeadConnections(ctx)
	if l.jobs.abilities.beganAt.IsZero() {
		l.start(ctx, &l.jobs.abilities, findAbilities)
	}
}

func (l *Loop) publish() {
	s := l.state.copy()
	l.published.Store(s)
	l.opts.Published(Report{s})
}

func findAbilities(ctx context.Context, s *state) {
	answer, err := s.System.Do(ctx, admin.Admin{}, admin.Request{Action: admin.Probe})
	if err == nil { // or else the survey fails too, and reports it
		s.record(func(s *state) { s.abilities = answer.Abilities })
	}
}
