package restart

import (
	"cmp"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/problem"
)

const (
	// These are the times between two looks at an obstacle.
	transientPause, blockedPause = time.Second, 10 * time.Second
	// These bound the time between two starts for one destination.
	firstRetry, longestRetry = 5 * time.Second, 10 * time.Minute

	// slowStart is how long a process on the right files may take to answer.
	slowStart = 3 * time.Minute
	// reloadTime is ample for Nomad to tell its servers of a new address.
	reloadTime = 20 * time.Second
	// shutdownTime tells an agent that is deaf from one that is shutting down.
	shutdownTime = 2 * time.Second

	// holdTime is how long the other servers take to drop one that has failed, and to take its name on another address.
	holdTime = 40 * time.Second
	// electionTime keeps a former leader from standing before the others have had two rounds of an election.
	electionTime = 8 * time.Second
	// ForgetTime is how long a small cluster may take to find that a member has failed. Any
	// that still has it alive on its old address makes it lose the vote on its name.
	ForgetTime = 12 * time.Second
	// refusedFor is how long gossip refuses a failed node on another address: memberlist's DeadNodeReclaimTime, and a margin.
	refusedFor = 30*time.Second + 500*time.Millisecond
	// joinTime is ample for a join to work, if it can.
	joinTime = 10 * time.Second
)

// Next returns the next state, and what to do on entering it.
func (s State) Next(o Observation) (State, Action) {
	s = s.Follow(o)
	if s.Doing != None {
		return s, None
	}
	if s.Debt == NoDebt {
		s = s.compare(o)
	} else {
		s = s.pay(o)
	}
	return s, s.Doing
}

// Follow is Next for a caller that can't act now.
func (s State) Follow(o Observation) State { return s.followHost(o).followProcess(o).followCluster(o) }

// compare is for an agent that we have not touched.
func (s State) compare(o Observation) State {
	done := s.done
	s.done = None
	switch dueAt := s.DueAt(o); {
	case dueAt.IsZero() && !o.Move.Exists():
		s.Obstacle = problem.Problem{}
	case dueAt.IsZero() || done == None && o.Now.Before(dueAt):
	case done == None:
		s.Doing = Prepare
	case s.Method == BySignal:
		s.Doing, s.reloadedAt, s.EventAt = Reload, o.Now, o.Now
		s.Move, s.Began = o.Move, cmp.Or(s.Began, o.Now)
	case o.Process.Phase != Running && o.Process.Phase != Deaf:
		s = s.owe(OwesStart, o)
		s.process.mustGo = true
		return s.pay(o)
	case done == Prepare:
		s.Doing = Cover
	default:
		s = s.owe(OwesGoodbye, o)
		s.Doing = Leave
	}
	return s
}

func (s State) owe(debt Debt, o Observation) State {
	if s.Began.IsZero() || o.Move.Exists() {
		s.Move, s.Goodbye = o.Move, Goodbye{Joined: s.Goodbye.Joined}
	}
	s.Debt, s.Replaces, s.IsUnsettled = debt, o.Process.Instance, true
	s.Began, s.EventAt, s.Failure = cmp.Or(s.Began, o.Now), o.Now, problem.Problem{}
	return s
}

// DueAt returns when an agent that we have not touched is to be restarted. It is zero if nothing calls for that.
func (s State) DueAt(o Observation) (dueAt time.Time) {
	switch p := o.Process; {
	case s.IsFutile, p.Phase == Unknown, o.Destination == nil:
	case p.Phase == Stopped:
		if s.IsUnsettled && p.Unit == launch.FailedAtStart { // in any other state, the operator has stopped it
			dueAt = s.process.since
		}
	case p.Phase == Starting:
		if s.IsUnsettled && !p.IsDenied {
			dueAt = s.process.givenUpAt()
		}
	case !o.DueAt.IsZero():
		dueAt = o.DueAt
	case s.IsUnsettled && !o.IsStranded:
		dueAt = s.SecondStartAt(o)
	}
	if dueAt.IsZero() {
		return dueAt
	}
	if o.Process.Phase == Deaf {
		dueAt = latest(dueAt, s.process.since.Add(shutdownTime))
	}
	return latest(dueAt, s.retryAt, s.host.calmAt(), s.reloadedAt.Add(reloadTime))
}

// SecondStartAt returns when an agent in the right place is restarted, since the cluster does not take it. It may be zero.
func (s State) SecondStartAt(o Observation) time.Time {
	c, isDeaf := o.Cluster, o.Process.Phase == Deaf
	mayJoin := c.MayJoin && !isDeaf
	var dueAt time.Time
	switch {
	case isDeaf && !o.Process.HasPeers && s.AcceptedOn == o.Move.From:
		// Members that missed the goodbye have outvoted it. The servers have it on this address, and will refuse nothing.
		return s.process.since
	case s.cluster.outSince.IsZero(), c.ReachableSince.IsZero():
		return dueAt
	case o.Process.HasPeers && !isDeaf && !c.HasAnswered && !c.HaveQuorum: // a cluster without a leader is no better for another start
		return dueAt
	case c.HaveMoved && !mayJoin:
		return c.ReachableSince
	case c.HaveMoved && s.process.isOurs: // it has no sessions left to lose, and would refuse them for 30 s
		return c.ReachableSince.Add(joinTime)
	case c.HaveMoved:
		dueAt = c.ReachableSince.Add(ForgetTime + refusedFor)
	case !s.cluster.failedAt.IsZero():
		dueAt = s.cluster.failedAt.Add(refusedFor)
	case isDeaf:
		dueAt = s.cluster.outSince.Add(ForgetTime)
	default: // its calls fail, as when it has read two versions of its files
		dueAt = s.cluster.outSince.Add(refusedFor)
	}
	if mayJoin {
		return latest(dueAt, c.ReachableSince).Add(joinTime)
	}
	return dueAt
}

// pay works towards a new process that answers.
func (s State) pay(o Observation) State {
	p := o.Process
	switch {
	case p.Phase == Unknown:
	case s.Debt == OwesGoodbye && p.Phase == Running: // another daemon has begun it
		s.Doing = Leave
	case s.Debt == OwesGoodbye:
		return s.Left(Goodbye{Unheard: "readdress was restarted during its goodbye"}, p.HasPeers, o.Now).pay(o)
	case s.Debt == AwaitsAnswer:
		failures := s.Failures // after one, the address file is worked out again first
		if s = s.judgeStart(o); s.Debt == OwesStart && s.Failures == failures {
			return s.pay(o)
		}
	case p.Phase == Starting && !s.process.mustGo && o.Now.Before(s.process.givenUpAt()): // somebody else has started it
	case s.IsHeld(o):
		if p.Phase != Stopped && s.done != Stop {
			s.Doing = Stop
		}
	case o.Destination != nil && o.IsFileCurrent && !o.Now.Before(s.StartAt()):
		return s.start(o)
	}
	return s
}

func (s State) start(o Observation) State {
	p := o.Process
	s.Doing, s.done, s.HeldUntil, s.EventAt = Start, None, time.Time{}, o.Now
	s.Replaces = cmp.Or(p.Instance, s.Replaces)
	// One that has yet to listen may do so before it is ended, and would pass for the one that replaces it.
	// Without a unit to ask, the process of our last start may not even have been seen.
	mayBeUnseen := p.Unit == "" && s.process.isOurs && !s.process.hasDied
	isAmbiguous := p.Instance == 0 && (p.Phase == Starting || mayBeUnseen)
	s.process = processTrack{
		phase: p.Phase, instance: p.Instance, since: o.Now,
		isOurs: true, isAmbiguous: isAmbiguous, isForThisPlace: !s.IsRolledBack && !isAmbiguous && o.Move.Exists(),
	}
	if o.Move.Exists() {
		s.Move = o.Move
	}
	return s.putOff(o.Now)
}

// IsHeld reports that a server is kept stopped. Once the others have moved too, they have no leader that it could depose.
func (s State) IsHeld(o Observation) bool {
	hasNoLeader := o.Cluster.HaveMoved && !o.Now.Before(s.HeldUntil.Add(ForgetTime-holdTime))
	return s.Debt == OwesStart && o.Now.Before(s.HeldUntil) && !hasNoLeader
}

// StartAt returns the earliest time for a start that is owed.
func (s State) StartAt() time.Time {
	if s.process.startEndedAt.IsZero() || !s.process.isOurs { // the agent has just left on our call
		return s.retryAt
	}
	return latest(s.retryAt, s.host.calmAt())
}

func (s State) putOff(now time.Time) State {
	s.triesBegan = cmp.Or(s.triesBegan, now)
	s.retryAt = now.Add(Pause(now.Sub(s.triesBegan), firstRetry, longestRetry))
	return s
}

// HasReloaded reports that a signal has been tried for this destination.
func (s State) HasReloaded() bool { return !s.reloadedAt.IsZero() }

// Deadlines returns the times at which Next may act though nothing else has changed. Some may be zero, or past.
func (s State) Deadlines(o Observation) []time.Time {
	if s.Debt == NoDebt {
		return []time.Time{s.DueAt(o)}
	}
	return []time.Time{s.HeldUntil, s.StartAt()}
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
