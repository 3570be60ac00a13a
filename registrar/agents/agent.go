package agents

import (
	"context"
	"time"

	"github.com/readdress/readdress/registrar/agents/addressfile"
	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/problem"
)

const (
	// quickLook is how long an agent that hangs can delay a move.
	quickLook = 300 * time.Millisecond
	// poll is the pace while an agent is being replaced.
	poll = 20 * time.Millisecond
	// rootPause is the least time between two requests that nobody waits for. Each may start a process as root.
	rootPause = 500 * time.Millisecond
)

// An agent is what the loop knows of either.
type agent struct {
	name launch.Program
	restart.State
	Notes

	// instance is its present start, or 0 if it does not listen. It has been so since instanceAt.
	instance   uint32
	instanceAt time.Time
	answer     answer
	// life is as of lifeAt.
	life   launch.Life
	lifeAt time.Time

	// survey is the last, as of surveyedAt. surveyErr is why there is no newer one, and commandErr why Restart can't be run.
	survey                *admin.Survey
	surveyErr, commandErr error
	// surveyAt is when the next survey is due, and is zero if none is.
	surveyAt, surveyedAt time.Time
	// isAdopted says that a survey has compared the address file with the present settings.
	isAdopted bool
	// kept is the placement that the address file was last worked out for. It is nil if that must be done again.
	kept *addressfile.Placement
	// isWithheld says that it was not written then, since the host might have been a copy.
	isWithheld bool

	// requests counts the runs of `move-agent` that wait for it, and isForced says that the last had --force.
	requests int
	isForced bool

	// derive works out the rest.
	Means
	isEnabled, isFollowed bool
	place                 place
	seen                  restart.Observation
}

// An answer is how an agent took the last question about itself.
type answer struct {
	askedAt time.Time
	// isLeaving says that it has answered, but is shutting down.
	isGiven, isDenied, isLeaving bool
}

// A program is what differs between Consul and Nomad. Methods that take no context are pure.
type program interface {
	means(*state) (_ Means, isEnabled bool)
	place(*state) place
	cluster(situation) restart.Cluster
	// obstacle returns what would keep any restart from being made.
	obstacle(situation) problem.Problem
	// doubt returns what checkPreconditions would find in the way, as of the last look.
	doubt(situation) problem.Problem
	// mayReload reports that a signal would do for the move that is wanted.
	mayReload(situation) bool

	// ask has the agent say where it is.
	ask(context.Context, *state) error
	// checkPreconditions returns whether and how the agent can be moved now.
	checkPreconditions(context.Context, situation) verdict
	// cover and leave carry out those actions, and record how they have ended.
	cover(context.Context, situation)
	leave(context.Context, situation)
	// grace returns how long the present process gets to end by itself.
	grace(situation) time.Duration
}

// A verdict has an obstacle, or else a method.
type verdict struct {
	method      restart.Method
	obstacle    problem.Problem
	isTransient bool
}

// A situation is one agent in a state.
type situation struct {
	*state
	*agent
	program program
}

// note is state.record for a change to this agent.
func (a situation) note(c func(situation)) {
	name := a.name
	a.record(func(s *state) { c(s.of(name)) })
}

// work returns a work on this agent.
func (a situation) work(w func(situation, context.Context)) work {
	name := a.name
	return func(ctx context.Context, s *state) { w(s.of(name), ctx) }
}

func (a *agent) noteListener(instance uint32, now time.Time) {
	if instance != a.instance {
		a.instance, a.instanceAt = instance, now
		if instance != 0 {
			a.surveySoon(now)
		}
	}
}

func (a situation) derive() {
	a.Means, a.isEnabled = a.program.means(a.state)
	a.place = a.program.place(a.state)
	a.isFollowed = a.place.hasAny(a.follows)

	o := &a.seen
	*o = restart.Observation{Now: a.now, Process: a.process()}
	o.Move, o.DueAt = a.wanted()
	o.Destination, o.IsStranded = a.destinations(), a.isFollowed && a.place.stranded(a).IsValid()
	o.Cluster = a.program.cluster(a)
}

func (a situation) process() restart.Process {
	p := restart.Process{
		Instance: a.instance, AskedAt: a.answer.askedAt, HasPeers: a.place.hasPeers,
		Answers: a.answer.isGiven && !a.answer.isLeaving,
	}
	isAsked := !a.answer.askedAt.Before(a.instanceAt)
	switch {
	case a.instance != 0 && a.instance == a.place.instance:
		p.Phase = restart.Running
	case !isAsked:
	case a.instance != 0:
		p.Phase, p.IsDenied = restart.Starting, a.answer.isDenied
	case p.Answers && a.place.isLocal:
		p.Phase = restart.Deaf
	case p.Answers:
		p.Phase = restart.Running
	case !a.isWatched():
		p.Phase = restart.Stopped
	case !a.lifeAt.Before(a.instanceAt):
		p.Phase, p.Unit, p.AskedAt = restart.Stopped, a.life.Unit, a.lifeAt
		if a.life.Unit == launch.Up || a.life.Unit == "" && a.life.PID != 0 {
			p.Phase = restart.Starting
		}
		if !a.life.HasListened { // or else it is the old one, on its way out
			p.PID = a.life.PID
		}
	}
	return p
}

// isWatched reports an agent that readdress may have to start.
func (a situation) isWatched() bool { return a.Debt != restart.NoDebt || a.isEnabled && a.isFollowed }

// watchProcess asks an agent that is not known to run, and its supervisor.
func (l *Loop) watchProcess(ctx context.Context, a situation) {
	isRunning := a.seen.Process.Phase == restart.Running && a.Debt == restart.NoDebt
	if isRunning || a.place.port == 0 || !a.isWatched() && a.instance == 0 {
		return
	}
	jobs, p := l.jobsOf(a), pace{latest(a.EventAt, a.instanceAt), poll, a.idle()}
	if a.Debt == restart.NoDebt && !a.IsUnsettled {
		p.least = rootPause
	}
	if a.Doing != restart.Leave {
		l.repeat(ctx, &jobs.ask, p, a.work(situation.askQuickly))
	}
	if p.least = rootPause; a.instance == 0 && a.Doing != restart.Start && a.isWatched() {
		l.repeat(ctx, &jobs.life, p, a.work(situation.findLife))
	}
}

func (a situation) askQuickly(ctx context.Context) {
	limit := quickLook
	if a.seen.Process.Phase == restart.Starting { // nobody waits for that one, and a host that boots is slow
		limit = lookTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_ = a.program.ask(ctx, a.state) // it is recorded
}

func (a situation) findLife(ctx context.Context) {
	began := time.Now()
	answer, _ := a.do(ctx, admin.Request{Action: admin.Watch}) // after a failure, it is taken for stopped
	a.note(func(a situation) { a.noteLife(answer.Life, began) })
}

func (a *agent) noteLife(life launch.Life, at time.Time) {
	if !at.Before(a.lifeAt) {
		a.life, a.lifeAt = life, at
	}
}

// do makes a request about the agent.
func (a situation) do(ctx context.Context, request admin.Request) (admin.Answer, error) {
	request.Program, request.Port = a.name, a.place.port
	root := admin.Admin{StateDir: a.StateDir, AddressFile: a.AddressFile}
	if a.name == launch.Consul {
		root.ConfigDirs = a.Settings.ConfigDirs
	}
	return a.System.Do(ctx, root, request)
}
