package restart

import (
	"cmp"
	"maps"
	"time"

	"github.com/readdress/readdress/registrar/problem"
)

const (
	// These are the times between two looks at an obstacle.
	passingPause, blockedPause = time.Second, 10 * time.Second
	// firstPause follows a restart that failed, or that another daemon began. It doubles with each failure of one move.
	firstPause, longestPause = 5 * time.Second, 10 * time.Minute
	// owedFor is how long a stopped agent is taken to be our doing, and not the operator's.
	owedFor = 5 * time.Minute

	// lingerTime is how long the old agent may still run, or the new one not yet listen, once the restart has ended.
	lingerTime = 2 * time.Second
	// StartTime is how long the new one may take to answer.
	StartTime = 20 * time.Second
	// holdTime is how long the other servers take to drop one that has failed, and to take its name on another address.
	holdTime = 40 * time.Second
	// electionTime keeps a former leader from standing before the others have had two rounds of an election.
	electionTime = 8 * time.Second

	// refusedFor is how long the servers refuse a failed node on another address: memberlist's DeadNodeReclaimTime, and a margin.
	refusedFor = 30*time.Second + 500*time.Millisecond
	// noticedAfter is about how long a small cluster takes to find that a node has failed.
	noticedAfter = 8 * time.Second
	// joinTime is ample for servers that have heard the agent's goodbye to take it again.
	joinTime = 5 * time.Second
	// followedFor is how long the cluster is asked often. A server may need that long to be a voter again.
	followedFor = 90 * time.Second
	// resendPause is the least time between two Resends.
	resendPause = time.Second
)

// Next returns the next state, and what to do on entering it.
func Next(s State, o Observation) (State, Action) {
	if o.IsReloaded { // a new config deserves a new try, and ends the last move's warnings
		s.Failures, s.IsFutile, s.Took = 0, false, 0
		if s.Phase == Idle {
			s.Failure = problem.Problem{}
		}
	}
	switch s.Phase {
	case Idle:
		return s.idle(o)
	case Preparing:
		return s.preparing(o)
	case Blocked:
		return s.blocked(o)
	case Leaving:
		return s.leaving(o)
	case Holding:
		return s.holding(o)
	case Starting:
		return s.starting(o)
	case Failed:
		return s.failed(o)
	case RollingBack:
		return s.rollingBack(o)
	case Joining, Refused:
		return s.joining(o)
	case Syncing:
		return s.syncing(o)
	}
	return State{}, None // of a phase that this release does not know
}

func (s State) enter(phase Phase, o Observation) State {
	s.Phase, s.Since = phase, o.Now
	return s
}

func (s State) age(o Observation) time.Duration { return o.Now.Sub(s.Since) }

// isDue reports a move that is to be made now.
func (o Observation) isDue() bool { return o.Wanted.Exists() && !o.Now.Before(o.Wanted.Due) }

func (s State) isFor(move Move) bool { return maps.Equal(s.Move.Changes, move.Changes) }

// begin starts a new move. An earlier one that the cluster has yet to take is carried along, since the cluster is still where that began.
func (s State) begin(o Observation) (State, Action) {
	next := State{Move: o.Wanted, Before: o.Cluster.Indexes}
	if s.Phase != Idle && s.Phase != Syncing {
		next.Began, next.FailedAt, next.Goodbye.Joined = s.Began, s.FailedAt, s.Goodbye.Joined
		if s.Move.From == next.Move.To {
			next.Before = Indexes{} // it goes back to where the servers still have it
		}
	}
	return next.enter(Preparing, o), Prepare
}

func (s State) idle(o Observation) (State, Action) {
	if o.isDue() && o.Agent.Instance != 0 {
		return s.begin(o)
	}
	return s, None
}

func (s State) preparing(o Observation) (State, Action) {
	switch {
	case o.IsResumed:
		return s, Prepare
	case o.Outcome == nil:
		return s, None
	case o.Outcome.Failure.Exists() && s.Move.IsRequested && !o.Outcome.IsPassing && s.Began.IsZero():
		return State{Move: s.Move, Failure: o.Outcome.Failure}, Finish
	case o.Outcome.Failure.Exists():
		s.Failure, s.IsPassing = o.Outcome.Failure, o.Outcome.IsPassing
		return s.enter(Blocked, o), None
	case s.Began.IsZero() && !s.isFor(o.Wanted): // the address has come back, or has changed again
		return State{}, Finish
	}

	isSecondStart := o.Agent.IsMoved || o.Agent.Instance == 0 || !s.Began.IsZero() && !o.Agent.Answers && s.Goodbye.IsSaid
	s.Began, s.Failure, s.Instance = cmp.Or(s.Began, o.Now), problem.Problem{}, o.Agent.Instance
	if isSecondStart {
		return s.start(o)
	}
	return s.enter(Leaving, o), Leave
}

func (s State) blocked(o Observation) (State, Action) {
	switch {
	case o.isDue() && (!s.isFor(o.Wanted) || o.Wanted.IsRequested != s.Move.IsRequested):
		return s.begin(o)
	case s.Began.IsZero() && (!o.isDue() || o.Agent.Instance == 0), !s.Began.IsZero() && o.Agent.Instance == 0 && o.Now.Sub(s.StartedAt) > owedFor:
		return State{}, Finish
	case s.age(o) >= blockedPause || s.IsPassing && s.age(o) >= passingPause || o.IsReloaded:
		return s.enter(Preparing, o), Prepare
	}
	return s, None
}

func (s State) leaving(o Observation) (State, Action) {
	switch {
	case o.IsResumed:
		return s, Leave
	case o.Outcome == nil:
		return s, None
	}
	joined := s.Goodbye.Joined
	s.Goodbye = o.Outcome.Goodbye
	s.Goodbye.Joined = s.Goodbye.Joined || joined
	if s.Move.HasPeers && (s.Goodbye.Unheard != "" || s.Goodbye.WasLeader) {
		return s.enter(Holding, o), Stop
	}
	return s.start(o)
}

func (s State) holding(o Observation) (State, Action) {
	switch {
	case o.IsResumed:
		return s, Stop
	case !o.Now.Before(s.HeldUntil()):
		return s.start(o)
	}
	return s, None
}

// HeldUntil returns when Holding ends. A server whose goodbye was not heard would depose the others' leader.
// A former leader has its own removal as the last entry of its log: it would win their election, and then step down.
func (s State) HeldUntil() time.Time {
	if s.Goodbye.Unheard != "" {
		return s.Since.Add(holdTime)
	}
	return s.Since.Add(electionTime)
}

func (s State) start(o Observation) (State, Action) {
	s.StartedAt, s.StartEndedAt = o.Now, time.Time{}
	return s.enter(Starting, o), Start
}

func (s State) starting(o Observation) (State, Action) {
	if o.Outcome != nil {
		s.StartEndedAt = o.Now
	}
	isNew := o.Agent.Answers && o.Agent.Instance != s.Instance
	sinceEnd := o.Now.Sub(cmp.Or(s.StartEndedAt, o.Now))
	switch {
	case isNew && o.Agent.IsMoved:
		return s.enter(Joining, o), Join
	case isNew:
		return s.fail(o, problem.StillOnOldAddress.With(s.Move.From), true)
	case o.IsResumed: // the start may be going on without us
		return s.enter(Failed, o), None
	case o.Outcome != nil && o.Outcome.Failure.Exists():
		return s.fail(o, o.Outcome.Failure, false)
	case o.Agent.Instance == 0 && sinceEnd > lingerTime && o.isDue() && !s.isFor(o.Wanted):
		// The new address has gone too. Any sooner, an agent that was still starting would pass for the one that replaces it.
		return s.begin(o)
	case o.Agent.Answers && sinceEnd > lingerTime:
		return s.fail(o, problem.NotRestarted.With(), true)
	case o.Agent.Instance != 0 && o.Agent.Instance != s.Instance && sinceEnd <= holdTime:
		// With ACLs, it may not know our token until the cluster has taken it. Before it would, another start is of no use.
	case sinceEnd > StartTime:
		return s.fail(o, problem.DoesNotStart.With(StartTime), false)
	}
	return s, None
}

func (s State) fail(o Observation, failure problem.Problem, isFutile bool) (State, Action) {
	s.Failure, s.IsFutile = failure, isFutile
	s.Failures++
	if s.Move.OutSince.IsZero() && !o.Agent.Answers {
		return s.enter(RollingBack, o), RollBack
	}
	return s.enter(Failed, o), ReportFailure
}

func (s State) rollingBack(o Observation) (State, Action) {
	switch {
	case o.IsResumed && !o.Agent.Answers:
		return s.enter(RollingBack, o), RollBack
	case o.Agent.Answers || s.age(o) > StartTime:
		return s.enter(Failed, o), ReportFailure
	}
	return s, None
}

func (s State) failed(o Observation) (State, Action) {
	isStopped := o.Agent.Instance == 0
	pause := min(firstPause<<min(max(s.Failures-1, 0), 16), longestPause)
	switch {
	case o.Agent.Answers && o.Agent.IsMoved:
		s.Failure = problem.Problem{}
		return s.enter(Joining, o), Join
	case isStopped && o.Now.Sub(s.StartedAt) > owedFor:
		return State{}, Finish
	case o.isDue() && (!s.isFor(o.Wanted) || o.Wanted.IsRequested && !s.Move.IsRequested):
		return s.begin(o)
	case o.Agent.Answers && s.Move.OutSince.IsZero() && s.Failure.Exists(): // it runs where it ran, and that works
		return State{Move: s.Move, Failure: s.Failure}, Finish
	case o.Agent.Answers && !o.Wanted.Exists() && !s.Move.IsRequested:
		return State{}, Finish
	case !s.IsFutile && (s.age(o) >= pause || o.IsReloaded):
		return s.enter(Preparing, o), Prepare
	}
	return s, None
}

// joining also serves Refused.
func (s State) joining(o Observation) (State, Action) {
	c := o.Cluster
	isFresh := c.AskedAt.After(s.StartedAt)
	switch {
	case o.isDue() && o.Agent.Answers && s.isFor(o.Wanted): // Nomad tells all its addresses only once it has joined
		return s.fail(o, problem.StillOnOldAddress.With(s.Move.From), true)
	case o.isDue() && o.Agent.runs():
		return s.begin(o)
	case c.IsUnknowable, isFresh && c.IsAlive && s.isTaken(o):
		if took := o.Now.Sub(s.Began); !s.FailedAt.IsZero() && took > noticedAfter { // the catalog may have had it failed for a moment
			s.Took = took
		}
		return s.enter(Syncing, o), ReportMoved
	case s.Phase == Refused && o.Agent.runs() && s.StartedAt.Before(s.FailedAt.Add(refusedFor)) && !o.Now.Before(s.AcceptedAt()):
		return s.enter(Preparing, o), Prepare
	case s.Phase == Refused && s.age(o) > owedFor, s.Phase == Joining && s.age(o) > followedFor && !c.IsAlive:
		return State{}, Finish // from here on, it is the cluster's view that reports the node
	case s.Phase == Refused || !isFresh || c.SkipsGossip:
	case c.IsFailed:
		s.FailedAt = cmp.Or(s.FailedAt, o.Now)
		return s.refuse(o)
	case c.IsAbsent && s.age(o) > joinTime && !s.Move.HasPeers:
		// A goodbye from a node that has already failed takes it out of the catalog, but gossip refuses it all the same.
		s.FailedAt = cmp.Or(s.FailedAt, s.StartedAt)
		return s.refuse(o)
	}
	return s, None
}

func (s State) refuse(o Observation) (State, Action) {
	if s.StartedAt.Before(s.FailedAt.Add(refusedFor)) {
		return s.enter(Refused, o), None
	}
	return s, None // another start would meet the same
}

// isTaken reports that gossip has the node on its new address. The catalog alone does not show that: it takes
// the new agent's word while gossip still has the old one alive. So its health must have changed since.
func (s State) isTaken(o Observation) bool {
	now := o.Cluster.Indexes
	switch {
	case o.Cluster.SkipsGossip || s.Move.From == s.Move.To:
		return true
	case !s.Move.OutSince.IsZero() && s.age(o) > holdTime:
		return true // a leader that was away has missed it; a member on a dead address would have failed by now
	case s.Goodbye.Joined && s.FailedAt.IsZero() && s.age(o) < 2*noticedAfter:
		return now.Join != s.Before.Join // our own join may have changed its health
	default:
		return now.Health != s.Before.Health
	}
}

// AcceptedAt returns when the servers should take a refused node on another address.
func (s State) AcceptedAt() time.Time {
	sure := s.FailedAt.Add(refusedFor)
	// A node that was cut off can't have seen when it failed. That may have been much earlier, which is worth one try.
	guess := s.Move.OutSince.Add(noticedAfter + refusedFor)
	if !s.Goodbye.Joined && guess.After(s.StartedAt) && guess.Add(2*firstPause).Before(sure) {
		return guess
	}
	return sure
}

func (s State) syncing(o Observation) (State, Action) {
	c := o.Cluster
	switch {
	case o.isDue() && o.Agent.Instance != 0:
		return s.begin(o)
	case c.IsUnknowable || c.IsCaughtUp && c.AskedAt.After(s.Since) || s.age(o) > followedFor:
		return State{Move: s.Move, Goodbye: s.Goodbye, Took: s.Took}, Finish
	case c.Lags && c.AskedAt.Sub(s.ResentAt) > resendPause:
		s.ResentAt = o.Now
		return s, Resend
	}
	return s, None
}
