package mover

import (
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/cmd/internal/cluster"
	"github.com/readdress/readdress/cmd/internal/history"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/netwatch"
)

const (
	// firstPause follows a restart that failed, or that another daemon began. It doubles with each failure at one address.
	firstPause, longestPause = 5 * time.Second, 10 * time.Minute
	// owedFor is how long a stopped agent is taken to be our doing, and not the operator's.
	owedFor = 5 * time.Minute
	// refusedFor is how long the servers refuse a failed node on another address: memberlist's DeadNodeReclaimTime, and a margin.
	refusedFor = 30*time.Second + 500*time.Millisecond
	// noticedAfter is about how long a small cluster takes to find that a node has failed.
	noticedAfter = 8 * time.Second
)

// Input is the host and the configuration.
type Input struct {
	Config     *config.Config
	Network    netwatch.Snapshot
	History    history.History
	Departures []history.Departure
}

// A situation is all that a decision rests on. Its methods are pure.
type situation struct {
	Input
	cluster.Known
	view    cluster.View
	attempt attempt
	// stopped says that nothing listens on the agent's gossip port.
	stopped bool
}

// departureOf returns the zero value for an address that no binding has left.
func (in Input) departureOf(addr netip.Addr) history.Departure {
	if i := slices.IndexFunc(in.Departures, func(d history.Departure) bool { return d.From == addr }); i >= 0 {
		return in.Departures[i]
	}
	return history.Departure{}
}

func (s situation) departure() history.Departure { return s.departureOf(s.Agent.Address()) }

// isFollowed reports that the agent's address is a binding's, or was.
func (s situation) isFollowed() bool { return s.History[s.Agent.Address()].Binding != "" }

// target returns the address to restart the agent on, and from when. It is zero if there is no call for a restart.
func (s situation) target(now time.Time) (to netip.Addr, at time.Time) {
	d, a := s.departure(), s.attempt
	isOwed := a.Owed && now.Sub(a.At) < owedFor
	switch {
	case s.Config.Agent == nil || s.Agent.IsServer || s.stopped && !isOwed:
		return to, at
	case !d.LostAt.IsZero():
		to, at = d.To, d.LostAt
	case s.stopped && s.Network.Works(a.To):
		to = a.To
	case s.isRefused() && a.At.Before(a.FailedAt.Add(refusedFor)):
		to, at = a.To, a.acceptedAt()
	}
	switch {
	case to != a.To || !a.DoneAt.IsZero():
		return to, at
	case a.Futile:
		return netip.Addr{}, time.Time{}
	default:
		return to, later(at, a.At.Add(min(firstPause<<min(max(a.Failures-1, 0), 16), longestPause)))
	}
}

// isRefused reports an agent that we have restarted on an address which the servers have not taken. They never
// do by themselves for sure, and a join does not help: the agent must start again once they would take it.
func (s situation) isRefused() bool {
	a := s.attempt
	return a.To == s.Agent.Address() && s.Network.Works(a.To) && a.DoneAt.IsZero() && !a.FailedAt.IsZero()
}

// acceptedAt returns when the servers should take the node on another address.
func (a attempt) acceptedAt() time.Time {
	sure := a.FailedAt.Add(refusedFor)
	// A node that was cut off can't have seen when it failed. That may have been much earlier, which is worth one try.
	if guess := a.OutSince.Add(noticedAfter + refusedFor); guess.After(a.At) && guess.Add(2*firstPause).Before(sure) {
		return guess
	}
	return sure
}

func (s situation) newAttempt(to netip.Addr, now time.Time) attempt {
	a := attempt{From: s.Agent.Address(), To: to, OutSince: s.departure().OutSince, Began: now, HealthIndex: s.HealthIndex, NoGoodbye: s.whyNoGoodbye()}
	if a.wereCritical = s.Critical; s.isCatalogBehind(now) || s.attempt.isOpen(now) {
		a.wereCritical = s.attempt.wereCritical // the others are so from the last restart
	}
	if s.attempt.From == to && s.attempt.DoneAt.IsZero() {
		a.HealthIndex = 0 // it goes back to where the servers still have it
	}
	return a
}

// whyNoGoodbye says why the servers may not hear that the agent leaves.
func (s situation) whyNoGoodbye() string {
	switch {
	case !s.Agent.SaysGoodbye:
		return "it has leave_on_terminate = false, so it said no goodbye"
	case s.Agent.IsBound() && !s.Network.Works(s.Agent.Address()):
		return "it was bound to " + s.Agent.Address().String() + ", so it could not say goodbye once that had stopped working"
	default:
		return "the servers heard no goodbye from it before they took it for failed"
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
