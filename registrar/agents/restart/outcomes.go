package restart

import (
	"time"

	"github.com/readdress/readdress/registrar/problem"
)

// This file has what the caller tells a State.

// Done ends an action that can't fail.
func (s State) Done() State {
	s.done = s.Doing
	if s.isOutdated || s.Doing == Reload {
		s.done = None
	}
	s.Doing, s.isOutdated = None, false
	return s
}

// Prepared ends a Prepare that has found nothing in the way.
func (s State) Prepared(method Method) State {
	s.Method, s.Obstacle, s.IsTransient = method, problem.Problem{}, false
	return s.Done()
}

// Blocked ends a Prepare that has refused.
func (s State) Blocked(obstacle problem.Problem, isTransient bool, now time.Time) State {
	if !s.isOutdated {
		s.Obstacle, s.IsTransient, s.retryAt = obstacle, isTransient, now.Add(blockedPause)
		if isTransient {
			s.retryAt = now.Add(transientPause)
		}
	}
	s.isOutdated = true
	return s.Done()
}

// CalledOff ends a Prepare or a Leave that has found things changed, and has left the agent as it was.
func (s State) CalledOff() State {
	if s.Debt == OwesGoodbye {
		s.Debt, s.Began, s.Goodbye.Joined = NoDebt, time.Time{}, true
	}
	s.isOutdated = true
	return s.Done()
}

// Left ends a Leave.
func (s State) Left(goodbye Goodbye, hasPeers bool, now time.Time) State {
	s.Doing, s.done, s.isOutdated = None, None, false
	if s.Debt != OwesGoodbye { // its supervisor has replaced it meanwhile
		return s
	}
	if s.Method == WithGoodbye {
		goodbye.Joined = goodbye.Joined || s.Goodbye.Joined
		s.Goodbye = goodbye
	}
	if hasPeers && s.Method == WithGoodbye && HoldTime(goodbye) > 0 {
		s.HeldUntil = now.Add(HoldTime(goodbye))
	}
	s.Debt, s.retryAt, s.process.isOurs = OwesStart, time.Time{}, false
	return s
}

// HoldTime returns how long a server is kept stopped. One whose goodbye was not heard would depose the others' leader.
// A former leader has its own removal as the last entry of its log: it would win their election, and then step down.
func HoldTime(goodbye Goodbye) time.Duration {
	switch {
	case goodbye.Unheard != "":
		return holdTime
	case goodbye.WasLeader:
		return electionTime
	}
	return 0
}

// Started ends a Start, with a failure or without. It may come after the new process has answered.
func (s State) Started(failure problem.Problem, now time.Time) State {
	if s.Doing == Start {
		s.Debt, s.Doing, s.isOutdated = AwaitsAnswer, None, false
		s.process.startEndedAt, s.process.startFailure = now, failure
	}
	return s
}

// StaysStopped ends a Start that the supervisor has refused, since the operator has stopped the agent.
func (s State) StaysStopped() State {
	s.Debt, s.Doing, s.isOutdated, s.IsRolledBack, s.Began = NoDebt, None, false, false, time.Time{}
	return s
}

// Rewritten says that the address file has changed, other than by Prepare.
func (s State) Rewritten(o Observation) State {
	s = s.Follow(o)
	if phase := o.Process.Phase; phase == Starting || phase == Stopped || s.Doing == Start {
		s.retryAt = time.Time{}
	}
	return s.withStaleProcess(o)
}

// Afresh gives the agent a new try, as a new config, a new address and a request each deserve.
func (s State) Afresh(now time.Time) State {
	s.Obstacle, s.IsTransient, s.IsFutile, s.process.isForThisPlace = problem.Problem{}, false, false, false
	s.retryAt, s.triesBegan, s.reloadedAt, s.EventAt = time.Time{}, time.Time{}, time.Time{}, now
	s.Failure, s.Took = problem.Problem{}, 0
	if s.Debt == NoDebt {
		s.done, s.isOutdated = None, s.Doing != None
	}
	return s
}
