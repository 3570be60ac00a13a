package restart

import (
	"net/netip"
	"time"

	"github.com/readdress/readdress/registrar/agents/launch"
)

// An Observation is how things stand now.
type Observation struct {
	Now time.Time
	// Move is how the agent's addresses differ from its bindings', and DueAt is from when on that calls for a restart.
	// DueAt is zero while nothing does, as after a swap that leaves both addresses working.
	Move  Move
	DueAt time.Time
	// Destination holds the addresses that a move would leave the agent on. It is nil while one is away, and has no successor.
	Destination []netip.Addr
	// IsStranded says that one of the agent's addresses does not work.
	IsStranded bool
	// IsFileCurrent says that the address file is as the next start should find it.
	IsFileCurrent bool

	Process Process
	Cluster Cluster
}

// A Move takes an agent from some addresses to others. The zero value is no move.
type Move struct {
	// From and To are the addresses that it advertises. They are equal if only another of its addresses changes.
	From    netip.Addr                `json:"from"`
	To      netip.Addr                `json:"to"`
	Changes map[netip.Addr]netip.Addr `json:"changes,omitempty"`
	// OutSince is when one of the addresses stopped working. It is zero while they all do.
	OutSince time.Time `json:"out_since,omitzero"`
}

// Exists is false if no address changes.
func (m Move) Exists() bool { return len(m.Changes) > 0 }

// IsPlanned reports a move that begins while all the old addresses work.
func (m Move) IsPlanned() bool { return m.Exists() && m.OutSince.IsZero() }

// A Phase is how far the agent's present process has come.
type Phase int

// The phases.
const (
	// Unknown lasts from when the agent begins or ceases to listen until it has been asked, and its process looked for.
	Unknown Phase = iota
	Stopped
	// Starting is a process that has yet to say where it is.
	Starting
	// Running is one that has. It may hang by now.
	Running
	// Deaf is a Consul agent that answers, but has closed its gossip, as it does when it loses the vote on its name.
	Deaf
)

// A Process is the agent on this host.
type Process struct {
	Phase Phase
	// Instance differs for each start, and is 0 while nothing listens. PID is that of a process which has yet to listen.
	Instance uint32
	PID      int
	Unit     launch.UnitState
	// AskedAt is when the last question to it, and to its supervisor, began.
	AskedAt time.Time
	// Answers says that it has answered that one, and is not shutting down. IsDenied says that it has refused our token.
	Answers, IsDenied bool
	// HasPeers says that it is one of several servers.
	HasPeers bool
}

// Cluster is the node as the servers have it, and what they would take.
type Cluster struct {
	// AskedAt is when a server was last asked through the present process. It is zero if none has been.
	AskedAt time.Time
	// IsUnknowable says that the token may not ask, and HasAnswered that a server has answered.
	IsUnknowable, HasAnswered bool
	// IsAlive says that it has the node alive on the agent's address.
	IsAlive bool
	Indexes Indexes
	// SkipsGossip says that the catalog's word is enough, as it is for a voter.
	SkipsGossip bool
	// OldAddressWorks says that gossip may go on finding the node where it was before the last move.
	OldAddressWorks bool
	// IsCaughtUp says that clients are sent to all its services again, and that a server is a healthy voter.
	IsCaughtUp bool

	// ReachableSince is since when a server has taken connections from this host. It is zero unless that is known.
	ReachableSince time.Time
	// HaveMoved says that the servers are no longer where the agent knows them, but where their names lead.
	HaveMoved bool
	// HaveQuorum says that enough of the other servers take connections to have a leader without this one.
	HaveQuorum bool
	// MayJoin says that readdress's token may tell the agent where they are.
	MayJoin bool
}

// Indexes tell one appearance of a node in the cluster from another. They are as in consul.Node.
type Indexes struct {
	Health uint64 `json:"health,omitempty"`
	Join   uint64 `json:"join,omitempty"`
}
