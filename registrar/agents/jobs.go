package agents

import (
	"context"
	"sync"
	"time"

	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/agents/restart"
)

// A change is made to the loop's state, which may have moved on since the change was worked out.
type change func(*state)

// A work gets a copy of the state to itself. The loop makes the changes that it has recorded there, unless ctx has ended.
type work func(ctx context.Context, s *state)

// record makes a change to a work's copy now, and to the loop's state later. It leaves it to the work to derive anew.
func (s *state) record(c change) {
	s.now, s.recorded = time.Now(), append(s.recorded, c)
	s.apply(c)
}

func (s *state) apply(changes ...change) {
	for _, c := range changes {
		c(s)
	}
}

// together does several works at once, and records all that they have.
func (s *state) together(ctx context.Context, works ...work) {
	copies := make([]*state, len(works))
	var all sync.WaitGroup
	for i, w := range works {
		copies[i] = s.copy()
		all.Go(func() { w(ctx, copies[i]) })
	}
	all.Wait()
	for _, done := range copies {
		for _, c := range done.recorded {
			s.record(c)
		}
	}
	s.derive()
}

// A job is a place for one work at a time.
type job struct {
	// stop is nil unless it is running. ended is closed once the loop has been given its changes.
	stop             context.CancelFunc
	ended            chan struct{}
	beganAt, endedAt time.Time
}

type jobs struct {
	all           sync.WaitGroup
	consul, nomad agentJobs

	abilities, rights, paths, servers, rejoin, original job
	cover, goodbye, turn, connections, nomadServers     job
	refute, superseded                                  job
}

type agentJobs struct {
	action, ask, life, survey, look job
	// told is the agent's State as of the last step.
	told        restart.State
	followFiles func([]string)
}

func (l *Loop) jobsOf(a situation) *agentJobs {
	if a.name == launch.Consul {
		return &l.jobs.consul
	}
	return &l.jobs.nomad
}

func (j *job) isRunning() bool { return j.stop != nil }

// await returns a function that waits for the work that the job has now, if any.
func (j *job) await() func() {
	if ended := j.ended; j.isRunning() {
		return func() { <-ended }
	}
	return func() {}
}

// cancel ends the job's work, and drops what that has recorded.
func (j *job) cancel() {
	if j.isRunning() {
		j.stop()
	}
}

// start takes the job over from any work that it still has. That goes on, but is no longer heard.
func (l *Loop) start(ctx context.Context, j *job, w work) {
	ctx, stop := context.WithCancel(ctx)
	s, ended := l.state.copy(), make(chan struct{})
	j.stop, j.ended, j.beganAt = stop, ended, l.state.now
	l.jobs.all.Go(func() {
		defer close(ended)
		w(ctx, s)
		l.post(message{changes: []change{func(loop *state) {
			defer stop()
			if j.ended != ended {
				return
			}
			if j.stop, j.endedAt = nil, loop.now; ctx.Err() == nil {
				loop.apply(s.recorded...)
			}
		}}})
	})
}

// isTime reports that a time has come. If it has not, there will be a step when it does.
func (l *Loop) isTime(at time.Time) bool {
	if at.After(l.state.now) && (l.wakeAt.IsZero() || at.Before(l.wakeAt)) {
		l.wakeAt = at
	}
	return !at.After(l.state.now)
}

// A pace says how often a work is done: at once after an event, and then ever less often.
type pace struct {
	event       time.Time
	least, most time.Duration
}

// repeat keeps a work going at a pace. One that was begun before the event is given up, since it may hang on what is gone.
func (l *Loop) repeat(ctx context.Context, j *job, p pace, w work) {
	const lateness = 10 // so the end of a wait is seen a tenth of it late, at most
	isOutdated := j.beganAt.IsZero() || j.beganAt.Before(p.event)
	pause := restart.Pause(j.endedAt.Sub(p.event)/lateness, p.least, max(p.least, p.most))
	switch took := j.endedAt.Sub(j.beganAt); {
	case isOutdated && l.isTime(p.event):
		j.cancel()
		l.start(ctx, j, w)
	case !isOutdated && !j.isRunning() && l.isTime(j.endedAt.Add(max(pause, min(took, time.Second)))):
		l.start(ctx, j, w)
	}
}

// sleep reports false if ctx has ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
