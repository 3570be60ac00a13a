// Package restart decides when an agent is restarted. It is pure: a State and an Observation go in, and the next State
// and an Action come out. The caller stores the State's Memory before it acts, and tells the State how the action has ended.
//
// It compares, and does not replay. With nothing owed, it asks whether the present process is where the agent should be:
//
//	Prepare ─> Cover ─> Leave ─> (Stop) ─> Start      or     Prepare ─> Reload
//
// Until Leave, the agent is untouched, and a change simply begins anew. From then on a start is owed, on whichever
// address the host has by then, until a new process has answered.
package restart

import (
	"net/netip"
	"time"

	"github.com/readdress/readdress/registrar/problem"
)

// An Action is what the caller is to do next.
type Action string

// The actions. Each is ended by the method of State that is named beside it.
const (
	None Action = ""
	// Prepare finds out whether a restart can work, and writes the address file. See State.Prepared and State.Blocked.
	Prepare Action = "prepare"
	// Cover keeps clients from noticing the restart. See State.Done.
	Cover Action = "cover"
	// Leave has the agent say goodbye, if its Method has one. See State.Left and State.CalledOff.
	Leave Action = "leave"
	// Stop ends a server whose return must wait. See State.Done.
	Stop Action = "stop"
	// Start has the supervisor replace the agent's process. See State.Started and State.StaysStopped.
	Start Action = "start"
	// Reload has Nomad look at its interface afresh. See State.Done.
	Reload Action = "reload"
)

// A Method is the least that will move an agent.
type Method string

// The methods.
const (
	WithGoodbye    Method = ""
	WithoutGoodbye Method = "without goodbye"
	BySignal       Method = "by signal"
)

// A Debt is what we owe an agent that we have touched. It never expires.
type Debt string

// The debts.
const (
	NoDebt Debt = ""
	// OwesGoodbye is for a goodbye that has begun, and OwesStart for an agent that may have left or stopped.
	OwesGoodbye Debt = "goodbye"
	OwesStart   Debt = "start"
	// AwaitsAnswer is for a start that has been made.
	AwaitsAnswer Debt = "answer"
)

// Memory is what can't be observed, and so is stored.
type Memory struct {
	Debt Debt `json:"debt,omitempty"`
	// Replaces is the Instance that the debt began with.
	Replaces uint32  `json:"replaces,omitempty"`
	Method   Method  `json:"method,omitempty"`
	Goodbye  Goodbye `json:"goodbye,omitzero"`
	// HeldUntil keeps a server stopped while its return would cost the others an election.
	HeldUntil time.Time `json:"held_until,omitzero"`
	// IsRolledBack says that the start which is owed is on the old address, since a planned move has failed.
	IsRolledBack bool `json:"is_rolled_back,omitempty"`

	// IsUnsettled lasts from a change of address until the cluster has had the agent for a while. Only
	// then is an agent in the right place restarted: any other trouble is not readdress's to mend.
	IsUnsettled bool `json:"is_unsettled,omitempty"`
	// IsArriving lasts from a start in that time until clients have all the node's services again.
	IsArriving bool `json:"is_arriving,omitempty"`
	// AcceptedOn and AcceptedAs are where and how gossip last had the node for sure.
	AcceptedOn netip.Addr `json:"accepted_on,omitzero"`
	AcceptedAs Indexes    `json:"accepted_as,omitzero"`

	// Move is the last that was begun, and Began is when. That is zero once the cluster has taken the agent.
	Move  Move      `json:"move,omitzero"`
	Began time.Time `json:"began,omitzero"`
	// Failure is why the last start did not move the agent. IsFutile says that only a new config or address would help.
	Failure  problem.Problem `json:"failure,omitzero"`
	IsFutile bool            `json:"is_futile,omitempty"`
	// Took is how long the last move took, if the cluster refused the agent at first.
	Took time.Duration `json:"took,omitempty"`
}

// Goodbye says how the agent's goodbye went.
type Goodbye struct {
	// IsSaid says that the agent has left on our call, so that it need not be given time to shut down.
	IsSaid bool `json:"is_said,omitempty"`
	// Joined says that it has joined again on its old address first, which may have changed its health.
	Joined bool `json:"joined,omitempty"`
	// WasLeader says that it led the servers when its address was lost.
	WasLeader bool `json:"was_leader,omitempty"`
	// Unheard says why the cluster may not have heard it. It is empty if the cluster should have.
	Unheard string `json:"unheard,omitempty"`
}

// A State is Memory, and what a daemon that has just started can do without.
type State struct {
	Memory
	// Doing is the action that is under way.
	Doing Action
	// Obstacle is why the last Prepare has refused. IsTransient says that it is expected to go by itself.
	Obstacle    problem.Problem
	IsTransient bool
	// IsAccepted says that gossip has the present process, where it is.
	IsAccepted bool
	// Failures and Moves count the starts that have failed, and the moves that the cluster has taken.
	Failures, Moves int
	// EventAt is when something last happened that is worth watching closely.
	EventAt time.Time

	// done is the last action of the try that is under way. isOutdated says that Doing was begun for another destination.
	done       Action
	isOutdated bool

	// retryAt is the earliest time for the next try, and triesBegan is when the first for this destination was made.
	retryAt, triesBegan time.Time
	reloadedAt          time.Time

	host    hostTrack
	process processTrack
	cluster clusterTrack
}

// Resume returns the State of a daemon that has just started. The clock may have been set since the Memory was stored.
func Resume(m Memory, now time.Time) State {
	if latest := now.Add(holdTime); m.HeldUntil.After(latest) {
		m.HeldUntil = latest
	}
	if !m.Began.IsZero() && (m.Began.After(now) || now.Sub(m.Began) > longestRetry) {
		m.Began = now
	}
	s := State{Memory: m, EventAt: now, process: processTrack{startEndedAt: now}, cluster: clusterTrack{arrivingSince: now}}
	if m.Debt == OwesStart {
		// The last daemon's restart may be going on. Another would cut the agent's goodbye short, or start two agents.
		s.retryAt = now.Add(firstRetry)
	}
	return s
}

// Pause is the one back-off: to wait for as long as something has lasted doubles each wait.
func Pause(lasted, least, most time.Duration) time.Duration { return max(least, min(lasted, most)) }
