// Package schedule decides when the registrar's next round runs, and tells those who wait when the work is done.
package schedule

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	// soonDelay gathers the writes of an owner, which come in bursts, into one round.
	soonDelay = time.Second
	// changeDelay lets an owner finish a burst of writes, or the agent its reload, before we look.
	changeDelay = 100 * time.Millisecond
	// replanGrace is for how long a round still writes if Replan came while it planned. With no time at all,
	// a link that flaps could keep every round from writing.
	replanGrace = time.Second
	// longestOutageDelay bounds the wait between attempts to reach the agent, or to save.
	longestOutageDelay = 2 * time.Second
)

// A Schedule runs one round at a time. Its methods are safe for concurrent use, and only Run blocks.
type Schedule struct {
	// These each hold at most one request for a round.
	now, soon, changed chan struct{}
	// changeDue is when the last round that Changed asked for is or was due. Only Run uses it.
	changeDue time.Time

	mu sync.Mutex // guards the rest
	// These end the contexts of the running round.
	abort, supersede, stopWrites context.CancelFunc
	pauses                       int
	// replanned says that Replan was called since the running round began.
	replanned bool
	// waiters get their turn at the next round's start.
	waiters []*waiter
	// pass is the work that Outcome.Passed waits for.
	pass backlog
}

// A Round holds the contexts of one round, through which the Schedule stops it.
type Round struct {
	// Calls ends with the program, or at a pause. A call to the agent is cut short only then,
	// since a write that was given up on could overtake the next.
	Calls context.Context
	// Current also ends when there are newer bindings or settings.
	Current context.Context

	schedule *Schedule
}

// An Outcome is what a round leaves.
type Outcome struct {
	// Next is when another round is due. It is zero for never.
	Next time.Time
	// Failed says that the agent or the disk must be waited for.
	Failed bool
	// Unfinished names the work that the next round is to complete.
	Unfinished map[string]bool
	// Passed is called unless earlier work is still unfinished. It is nil for a round that had nothing to work towards.
	Passed func()
}

// New returns a Schedule that has no round due.
func New() *Schedule {
	nothing := func() {}
	return &Schedule{
		now: make(chan struct{}, 1), soon: make(chan struct{}, 1), changed: make(chan struct{}, 1),
		abort: nothing, supersede: nothing, stopWrites: nothing,
	}
}

// Now asks for a round as soon as the running one is over.
func (s *Schedule) Now() { poke(s.now) }

// Soon asks for a round within a second.
func (s *Schedule) Soon() { poke(s.soon) }

// Changed says that others have written to the agent. It asks for a round after changeDelay, but for one a second at most.
func (s *Schedule) Changed() { poke(s.changed) }

// Replan is Now, and the running round begins no further write, or has replanGrace if it is still planning.
// It is for when a long move must not keep something waiting.
func (s *Schedule) Replan() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replanned = true
	s.stopWrites()
	s.Now()
}

// Supersede is Now, and the running round drops all that it has not begun to write.
func (s *Schedule) Supersede() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.supersede()
	s.pass = backlog{}
	s.Now()
}

// Pause cuts the running round short, and lets none begin until resume is called.
func (s *Schedule) Pause() (resume func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pauses++
	s.abort()
	s.Now()
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.pauses--
		s.Now()
	}
}

// BeginWrites returns a context that ends when no further write is to begin.
func (r Round) BeginWrites() context.Context {
	r.schedule.mu.Lock()
	defer r.schedule.mu.Unlock()
	ctx, cancel := context.WithCancel(r.Current)
	r.schedule.stopWrites = cancel
	if r.schedule.replanned {
		time.AfterFunc(replanGrace, cancel)
	}
	return ctx
}

// Run calls round whenever one is due, until ctx ends.
func (s *Schedule) Run(ctx context.Context, round func(Round) Outcome) {
	outage := &backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.5, MaxInterval: longestOutageDelay}
	outage.Reset()
	for next := (time.Time{}); s.await(ctx, next, outage.Reset); {
		r, waiters, paused := s.begin(ctx)
		if paused {
			next = time.Time{}
			outage.Reset()
			continue
		}
		outcome := round(r)
		next = outcome.Next
		if outcome.Failed && r.Calls.Err() == nil {
			next = time.Now().Add(outage.NextBackOff())
		} else if len(outcome.Unfinished) == 0 {
			outage.Reset()
		}
		s.finish(r, waiters, outcome)
	}
}

// await returns when a round is due, or false when ctx has ended. It calls alive at a sign of life from the agent.
func (s *Schedule) await(ctx context.Context, next time.Time, alive func()) bool {
	var due <-chan time.Time
	if !next.IsZero() {
		due = time.After(time.Until(next))
	}
	by := func(t time.Time) {
		if next.IsZero() || t.Before(next) {
			next, due = t, time.After(time.Until(t))
		}
	}
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-s.now:
			return true
		case <-due:
			return true
		case <-s.soon:
			by(time.Now().Add(soonDelay))
		case <-s.changed:
			alive()
			if now := time.Now(); !s.changeDue.After(now) {
				s.changeDue = now.Add(max(changeDelay, soonDelay-now.Sub(s.changeDue)))
			}
			by(s.changeDue)
		}
	}
	return false
}

// begin also returns the waiters that the round can answer.
func (s *Schedule) begin(ctx context.Context) (r Round, waiters []*waiter, paused bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abort()
	s.replanned = false
	select { // this round answers every request so far
	case <-s.now:
	default:
	}
	waiters, s.waiters = s.waiters, nil
	if s.pauses > 0 {
		release(waiters)
		return r, nil, true
	}
	r.schedule = s
	r.Calls, s.abort = context.WithCancel(ctx)
	r.Current, s.supersede = context.WithCancel(r.Calls)
	return r, waiters, false
}

func poke(requests chan<- struct{}) {
	select {
	case requests <- struct{}{}:
	default:
	}
}

// Jittered returns an interval give or take a tenth, which keeps the hosts of a fleet from falling into step.
func Jittered(interval time.Duration) time.Duration { return interval*9/10 + rand.N(interval/5+1) }
