package restart

import (
	"cmp"
	"maps"
	"time"

	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/problem"
)

const (
	// lingerTime is how long the old agent may still answer once its restart has ended.
	lingerTime = 2 * time.Second
	// unseenStart is how long a start gets of which no process is seen. A wrapper may come first.
	unseenStart = time.Minute
)

// A processTrack is what has been seen of the agent's process.
type processTrack struct {
	// phase, pid and instance have been as they are since then.
	phase    Phase
	pid      int
	instance uint32
	since    time.Time
	// mustGo says that a process which is starting may have read files that are no longer right, or has had its time.
	mustGo bool

	// isOurs says that this daemon has made the last start, and isForThisPlace that the destination is still the same.
	isOurs, isForThisPlace bool
	// isAmbiguous says that a process which answers before the supervisor has returned may be the one before.
	isAmbiguous bool
	// startEndedAt is when the supervisor has returned from that, with startFailure.
	startEndedAt time.Time
	startFailure problem.Problem
	// hasDied says that a process of that start has ended.
	hasDied bool
}

// givenUpAt returns when a process that is starting is to be replaced.
func (t processTrack) givenUpAt() time.Time {
	if t.mustGo {
		return t.since
	}
	return t.since.Add(slowStart)
}

func (s State) withStaleProcess(o Observation) State {
	isUnderWay := s.Doing == Start || s.Debt == AwaitsAnswer
	s.process.mustGo = s.process.mustGo || isUnderWay || o.Process.Phase == Starting
	return s
}

func (s State) followProcess(o Observation) State {
	p, t := o.Process, &s.process
	if p.Phase == Unknown {
		return s
	}
	isAnother := t.pid != 0 && p.Instance == 0 && p.PID != t.pid
	if isAnother && s.Doing != Start {
		t.hasDied = true
	}
	if isAnother && s.Debt == NoDebt || p.Phase == Running && s.Debt == NoDebt {
		t.mustGo = false
	}
	if p.Phase != t.phase || isAnother {
		t.since = o.Now
	}
	if p.Phase == Running && t.phase != Running || p.Phase == Deaf && t.phase != Deaf {
		s.EventAt = o.Now
	}
	isNew := p.Instance != 0 && p.Instance != t.instance && t.phase != Unknown
	hasSpoken := p.Phase == Running && t.phase == Starting // with ACLs, it may not for as long as it has no server
	if (isNew || hasSpoken) && s.IsUnsettled {
		s = s.arriving(o.Now)
	}
	t = &s.process
	t.phase, t.instance = p.Phase, p.Instance
	if t.pid = p.PID; s.Doing == Start { // the process that is being replaced may be seen until then
		t.pid = 0
	}

	if s.isPaid(o) {
		s = s.paid(o)
	}
	isStillThere := s.Move.Exists() && maps.Equal(s.Move.Changes, o.Move.Changes) && !o.DueAt.IsZero()
	if s.Debt == NoDebt && s.process.isForThisPlace && p.Phase == Running && isStillThere {
		s = s.fail(o, problem.StillOnOldAddress.With(o.Move.From))
		s.IsFutile = true
	}
	if s.Debt == NoDebt && !o.Move.Exists() && p.Phase == Running { // somebody has mended it
		s.IsFutile = false
	}
	return s
}

// isPaid reports a new process that answers. One that refuses our token is up too, though it does not say where.
func (s State) isPaid(o Observation) bool {
	switch p := o.Process; {
	case s.Debt == NoDebt, s.Doing == Start && s.process.isAmbiguous:
		return false
	case p.Phase == Deaf:
		return s.Debt == AwaitsAnswer && p.AskedAt.After(s.process.startEndedAt.Add(lingerTime))
	default:
		return p.Instance != 0 && p.Instance != s.Replaces && (p.Phase == Running || p.IsDenied)
	}
}

func (s State) paid(o Observation) State {
	if s.IsRolledBack && o.Move.Exists() { // a flag may have put it on the new address all the same
		s.Began = time.Time{}
	} else {
		s.Failure = problem.Problem{}
	}
	if s.Doing == Start {
		s.Doing, s.isOutdated = None, false
	}
	if s.process.mustGo {
		s.process.isForThisPlace = false
	}
	s.Debt, s.Replaces, s.IsRolledBack, s.HeldUntil = NoDebt, 0, false, time.Time{}
	s.done, s.process.mustGo = None, false
	return s.arriving(o.Now)
}

// judgeStart is for a start whose process has yet to answer.
func (s State) judgeStart(o Observation) State {
	p, t := o.Process, s.process
	isOld := p.Instance != 0 && p.Instance == s.Replaces
	age := p.AskedAt.Sub(t.startEndedAt)
	switch {
	case age <= 0:
	case isOld && p.Answers && age > lingerTime: // nothing was stopped, so nothing is owed
		s.Debt = NoDebt
		s.IsFutile = !t.startFailure.Exists()
		return s.fail(o, cmp.Or(t.startFailure, problem.NotRestarted.With()))
	case isOld && p.Answers:
	case t.startFailure.Exists():
		return s.fail(o, t.startFailure)
	case p.Unit == launch.Stopped && t.isOurs:
		return s.StaysStopped()
	case t.mustGo:
		s.Debt = OwesStart
	case t.hasDied, p.Unit == launch.Failed, p.Unit == launch.FailedAtStart:
		return s.fail(o, problem.DoesNotStart.With())
	case p.Unit == launch.Stopped && age > lingerTime:
		return s.StaysStopped()
	case age > slowStart || age > unseenStart && (p.Phase == Stopped || isOld):
		s.process.mustGo = true
		return s.fail(o, problem.DoesNotAnswer.With(age.Round(time.Second)))
	}
	return s
}

func (s State) fail(o Observation, failure problem.Problem) State {
	if s.Failures++; !s.Failure.Exists() {
		s.triesBegan = o.Now
	}
	s.Failure, s.process.isForThisPlace = failure, false
	if s.Debt == NoDebt {
		s.Began, s.IsArriving = time.Time{}, false
		return s.putOff(o.Now)
	}
	s.Debt = OwesStart
	if o.Move.IsPlanned() && !s.IsRolledBack {
		s.IsRolledBack, s.retryAt, s.process.mustGo = true, time.Time{}, true
		return s
	}
	return s.putOff(o.Now)
}
