// Package restart is the state machine that moves an agent to another address. It is pure: a State and an
// Observation go in, and the next State and an Action come out. The caller stores the State before it acts.
//
//	Idle ─> Preparing ─> Leaving ─> (Holding) ─> Starting ─> Joining ─> Syncing ─> Idle
//	          ^    v                               v   v        v
//	          Blocked                         Failed RollingBack Refused
//
// Blocked, Failed and Refused lead back to Preparing.
package restart

import (
	"net/netip"
	"time"

	"github.com/readdress/readdress/registrar/problem"
)

// A Phase is a step of a move.
type Phase string

// The phases.
const (
	Idle Phase = ""
	// Preparing finds out whether the move can work, and writes the address file.
	Preparing Phase = "preparing"
	// Blocked waits for an obstacle to go. The agent has not been touched.
	Blocked Phase = "blocked"
	// Leaving has the agent say goodbye from its old address.
	Leaving Phase = "leaving"
	// Holding keeps a server stopped while its return would cost the others an election: see HeldUntil.
	Holding Phase = "holding"
	// Starting waits for a new agent to answer.
	Starting Phase = "starting"
	// Failed waits before another try, after a restart that did not move the agent.
	Failed Phase = "failed"
	// RollingBack starts the agent on its old address again, after a requested move whose start has failed.
	RollingBack Phase = "rolling_back"
	// Joining waits for the cluster to have the node alive on the new address.
	Joining Phase = "joining"
	// Refused waits until the cluster would take a node that has come back without a goodbye. It then needs another start.
	Refused Phase = "refused"
	// Syncing waits for clients to be sent to the node's services again.
	Syncing Phase = "syncing"
)

// An Action is what the caller is to do. Each that a Phase waits for gives an Outcome.
type Action string

// The actions.
const (
	None     Action = ""
	Prepare  Action = "prepare"
	Leave    Action = "leave"
	Stop     Action = "stop"
	Start    Action = "start"
	RollBack Action = "roll back"
	// Join says that the new agent answers, and is joining the cluster.
	Join Action = "join"
	// Resend makes the agent sync with the servers.
	Resend Action = "resend"
	// These tell the operator how the move has gone. Finish also ends whatever Prepare has begun.
	ReportMoved   Action = "report moved"
	ReportFailure Action = "report failure"
	Finish        Action = "finish"
)

// A Move takes an agent from some addresses to others. The zero value is no move.
type Move struct {
	// From and To are the addresses that it advertises. They are equal if only another of its addresses changes.
	From    netip.Addr                `json:"from"`
	To      netip.Addr                `json:"to"`
	Changes map[netip.Addr]netip.Addr `json:"changes"`
	// OutSince is when an address of the agent's stopped working. It is zero while they all do.
	OutSince time.Time `json:"out_since,omitzero"`
	// Due is from when on it is to be made.
	Due time.Time `json:"-"`
	// IsRequested says that an operator has asked for it.
	IsRequested bool `json:"is_requested,omitempty"`
	// HasPeers says that the agent is one of several servers.
	HasPeers bool `json:"has_peers,omitempty"`
}

// Exists is false for the zero value.
func (m Move) Exists() bool { return len(m.Changes) > 0 }

// State is all that the machine remembers.
type State struct {
	Phase Phase `json:"phase,omitempty"`
	// Since is when the phase began.
	Since time.Time `json:"since,omitzero"`
	Move  Move      `json:"move,omitzero"`
	// Began is when the agent was first touched for this move, and StartedAt when its latest start was begun.
	Began     time.Time `json:"began,omitzero"`
	StartedAt time.Time `json:"started_at,omitzero"`
	// Instance is the agent that is being replaced.
	Instance uint32 `json:"instance,omitempty"`
	// StartEndedAt is when the Start action ended, if it has.
	StartEndedAt time.Time `json:"-"`

	// Before is the node as the cluster had it before the move.
	Before  Indexes `json:"before,omitzero"`
	Goodbye Goodbye `json:"goodbye,omitzero"`
	// FailedAt is when the cluster was first seen to take the node for failed after its restart.
	FailedAt time.Time `json:"failed_at,omitzero"`
	ResentAt time.Time `json:"-"`

	// Failure is why the last try did not move the agent, and Failures counts those that restarted it.
	Failure  problem.Problem `json:"failure,omitzero"`
	Failures int             `json:"failures,omitempty"`
	// IsPassing is as in the Outcome that has blocked the move.
	IsPassing bool `json:"is_passing,omitempty"`
	// IsFutile says that another try would not help until the config or the address changes.
	IsFutile bool `json:"is_futile,omitempty"`
	// Took is how long the last move took, if the cluster refused the agent at first.
	Took time.Duration `json:"took,omitempty"`
}

// Indexes tell one appearance of a node in the cluster from another. They are as in consul.Node.
type Indexes struct {
	Health uint64 `json:"health,omitempty"`
	Join   uint64 `json:"join,omitempty"`
}

// Goodbye says how the agent's goodbye went.
type Goodbye struct {
	// IsSaid says that the agent has left on our call, so that it need not be given time to shut down.
	IsSaid bool `json:"is_said,omitempty"`
	// Joined says that it has joined again on its old address first.
	Joined bool `json:"joined,omitempty"`
	// WasLeader says that it led the servers when its address was lost.
	WasLeader bool `json:"was_leader,omitempty"`
	// Unheard says why the cluster may not have heard it. It is empty if the cluster should have.
	Unheard string `json:"unheard,omitempty"`
}

// An Observation is how things stand now.
type Observation struct {
	Now time.Time
	// Wanted is the move that the agent needs, if any.
	Wanted Move
	// Outcome is set once the action that the phase waits for has ended.
	Outcome *Outcome
	// IsResumed says that readdress has just started, so that no action is under way. IsReloaded says that the config is new.
	IsResumed, IsReloaded bool

	Agent   Agent
	Cluster Cluster
}

// An Outcome is how an action has ended.
type Outcome struct {
	// Failure is zero for a success.
	Failure problem.Problem
	// IsPassing says that the failure is expected to go by itself, so that it is soon tried again, and even a request waits for that.
	IsPassing bool
	Goodbye   Goodbye
}

// Agent is the local agent.
type Agent struct {
	// Instance differs for each start. It is 0 while the agent is stopped.
	Instance uint32
	// Answers says that its API does, and that it is not shutting down.
	Answers bool
	// IsMoved says that it has none of the addresses that the State's move changes.
	IsMoved bool
}

// runs is also true of a Consul agent that has lost the vote on its name. It has shut down its gossip, and so has no Instance.
func (a Agent) runs() bool { return a.Instance != 0 || a.Answers }

// Cluster is the node as a server last had it.
type Cluster struct {
	// AskedAt is when the server was asked. It is zero if none has answered.
	AskedAt time.Time
	// IsUnknowable says that the token may not ask.
	IsUnknowable bool
	// IsAlive says that it is alive on the address that the State's move leads to, and IsFailed that it has failed.
	IsAlive, IsFailed bool
	// Indexes are the last that were not zero. IsAbsent says that gossip does not have the node at all.
	Indexes  Indexes
	IsAbsent bool
	// SkipsGossip says that the catalog's word is enough, as it is from the agent's own server.
	SkipsGossip bool
	// IsCaughtUp says that clients are sent to all its services again. Lags says that only the agent's sync is missing for that.
	IsCaughtUp, Lags bool
}
