package restart

import (
	"cmp"
	"time"
)

const (
	// provenAfter is longer than a member on a dead address can pass for alive.
	provenAfter = 20 * time.Second
	// settleTime is how long the cluster must have had the agent, before a change of address is over.
	settleTime = 30 * time.Second
	// arrivalTime is how long a server may need to be a voter again. After it, the general problems tell what is missing.
	arrivalTime = 90 * time.Second
)

// A clusterTrack is what the servers have said of the present process.
type clusterTrack struct {
	// outSince is since when they have not had it alive, or could not be asked. failedAt is when they first said so.
	outSince, failedAt        time.Time
	aliveSince, acceptedSince time.Time
	arrivingSince             time.Time
	// wasRefused says that they have had it failed during this move.
	wasRefused bool
}

// arriving is for a new process.
func (s State) arriving(now time.Time) State {
	s.cluster = clusterTrack{arrivingSince: now, wasRefused: s.cluster.wasRefused}
	s.IsArriving, s.IsAccepted, s.EventAt = true, false, now
	return s
}

// IsRefused reports that the servers have taken the node for failed since its restart.
func (s State) IsRefused() bool { return s.cluster.wasRefused && !s.cluster.outSince.IsZero() }

// ArrivingFor returns how long ago the present process was first seen.
func (s State) ArrivingFor(now time.Time) time.Duration { return now.Sub(s.cluster.arrivingSince) }

func (s State) followCluster(o Observation) State {
	c, t := o.Cluster, &s.cluster
	if s.IsArriving && s.Debt == NoDebt && s.ArrivingFor(o.Now) > arrivalTime {
		s.IsArriving = false
	}
	if phase := o.Process.Phase; s.Debt != NoDebt || phase != Running && phase != Deaf || c.AskedAt.IsZero() {
		s.IsAccepted, t.acceptedSince = false, time.Time{}
		return s
	}

	if c.IsAlive || c.IsUnknowable {
		t.outSince, t.failedAt, t.aliveSince = time.Time{}, time.Time{}, cmp.Or(t.aliveSince, c.AskedAt)
	} else {
		t.outSince, t.aliveSince = cmp.Or(t.outSince, c.AskedAt), time.Time{}
	}
	if c.HasAnswered && !c.IsAlive {
		// From here on, any change of its health is gossip's word on the new address.
		t.failedAt, s.AcceptedAs.Health, s.Goodbye.Joined = cmp.Or(t.failedAt, c.AskedAt), c.Indexes.Health, false
		isAbsentForLong := c.AskedAt.Sub(t.failedAt) > joinTime
		t.wasRefused = t.wasRefused || !s.Began.IsZero() && (c.Indexes.Health != 0 || isAbsentForLong)
	}

	if s.IsAccepted = o.Process.Phase == Running && s.isTaken(o); !s.IsAccepted {
		t.acceptedSince = time.Time{}
		return s
	}
	return s.accepted(o)
}

// isTaken reports that gossip has the node where the agent is. The catalog alone does not show that: it takes the
// new agent's word while gossip still has the old one alive. So the node's health must have changed since.
func (s State) isTaken(o Observation) bool {
	c, was := o.Cluster, s.AcceptedAs
	switch {
	case c.IsUnknowable:
		return true
	case !c.IsAlive:
		return false
	case c.SkipsGossip, !s.AcceptedOn.IsValid(), s.AcceptedOn == o.Move.From:
		return true
	case c.Indexes.Join != was.Join, c.Indexes.Health != was.Health && !s.Goodbye.Joined:
		return true
	default: // a leader that was away has missed it
		return !c.OldAddressWorks && c.AskedAt.Sub(s.cluster.aliveSince) > provenAfter
	}
}

func (s State) accepted(o Observation) State {
	c, t := o.Cluster, &s.cluster
	if o.IsStranded { // for some seconds, the servers still take it for alive
		return s
	}
	s.AcceptedOn, s.AcceptedAs, s.Goodbye.Joined = o.Move.From, c.Indexes, false
	t.acceptedSince = cmp.Or(t.acceptedSince, c.AskedAt)

	if !s.Began.IsZero() && o.DueAt.IsZero() {
		if took := o.Now.Sub(s.Began); t.wasRefused && took > ForgetTime { // the catalog may have had it failed for a moment
			s.Took = took
		}
		s.Moves, s.Move.To = s.Moves+1, o.Move.From
		s.Began, t.wasRefused, s.process.isForThisPlace = time.Time{}, false, false
	}
	if c.IsCaughtUp || c.IsUnknowable {
		s.IsArriving = false
	}
	if s.IsUnsettled && !s.IsArriving && c.AskedAt.Sub(t.acceptedSince) >= settleTime {
		s.IsUnsettled, s.process.isOurs, s.triesBegan = false, false, time.Time{}
	}
	return s
}
