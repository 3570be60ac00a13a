package restart

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/problem"
)

var (
	epoch   = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	a, b, c = netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2"), netip.MustParseAddr("10.0.0.3")

	lost      = Move{From: a, To: b, Changes: map[netip.Addr]netip.Addr{a: b}, OutSince: epoch, Due: epoch}
	requested = Move{From: a, To: b, Changes: lost.Changes, Due: epoch, IsRequested: true}

	oldAgent = Agent{Instance: 1, Answers: true}
	newAgent = Agent{Instance: 2, Answers: true, IsMoved: true}

	done     = &Outcome{}
	refusal  = &Outcome{Failure: problem.DevMode.With()}
	said     = &Outcome{Goodbye: Goodbye{IsSaid: true}}
	unheard  = &Outcome{Goodbye: Goodbye{Unheard: "no shadow"}}
	before   = Cluster{Indexes: Indexes{Health: 5, Join: 5}}
	accepted = Cluster{IsAlive: true, IsCaughtUp: true, Indexes: Indexes{Health: 9, Join: 9}}
)

// A step is an observation, some seconds after the epoch, and what must follow. Its Cluster has just been asked.
type step struct {
	at     float64
	o      Observation
	phase  Phase
	action Action
}

func then(steps []step, more ...step) []step { return append(steps[:len(steps):len(steps)], more...) }

func prepared(move Move) []step {
	return []step{
		{0, Observation{Wanted: move, Agent: oldAgent, Cluster: before}, Preparing, Prepare},
		{0, Observation{Wanted: move, Agent: oldAgent, Outcome: done}, Leaving, Leave},
	}
}

func started(move Move, goodbye *Outcome) []step {
	return then(prepared(move), step{1, Observation{Wanted: move, Agent: oldAgent, Outcome: goodbye}, Starting, Start})
}

func joining(goodbye *Outcome) []step {
	return then(started(lost, goodbye), step{2, Observation{Agent: newAgent, Outcome: done}, Joining, Join})
}

func TestNext(t *testing.T) {
	later, again, server := lost, lost, lost
	later.Due = epoch.Add(5 * time.Second)
	again.To, again.Changes = c, map[netip.Addr]netip.Addr{a: c}
	server.HasPeers = true

	for name, steps := range map[string][]step{
		"a move ends once the cluster has caught up": then(joining(said),
			step{3, Observation{Agent: newAgent, Cluster: accepted}, Syncing, ReportMoved},
			step{4, Observation{Agent: newAgent, Cluster: accepted}, Idle, Finish}),
		"the catalog's word alone does not end it": then(joining(said),
			step{3, Observation{Agent: newAgent, Cluster: Cluster{IsAlive: true, Indexes: before.Indexes}}, Joining, None}),
		"but it does once the old member would have failed": then(joining(said),
			step{43, Observation{Agent: newAgent, Cluster: Cluster{IsAlive: true, Indexes: before.Indexes}}, Syncing, ReportMoved}),
		"a move waits until it is due": {
			{4, Observation{Wanted: later, Agent: oldAgent}, Idle, None},
			{5, Observation{Wanted: later, Agent: oldAgent}, Preparing, Prepare},
		},
		"an agent that the operator has stopped stays stopped": {{0, Observation{Wanted: lost}, Idle, None}},
		"an address that is back in time costs no restart": then(prepared(lost)[:1],
			step{0, Observation{Agent: oldAgent, Outcome: done}, Idle, Finish}),
		"an obstacle is looked at again": then(prepared(lost)[:1],
			step{0, Observation{Wanted: lost, Agent: oldAgent, Outcome: refusal}, Blocked, None},
			step{9, Observation{Wanted: lost, Agent: oldAgent}, Blocked, None},
			step{10, Observation{Wanted: lost, Agent: oldAgent}, Preparing, Prepare}),
		"an obstacle ends a request": then(prepared(requested)[:1],
			step{0, Observation{Wanted: requested, Agent: oldAgent, Outcome: refusal}, Idle, Finish}),
		"a request waits for an obstacle that passes": then(prepared(requested)[:1],
			step{0, Observation{Wanted: requested, Agent: oldAgent, Outcome: &Outcome{Failure: refusal.Failure, IsPassing: true}}, Blocked, None},
			step{1, Observation{Wanted: requested, Agent: oldAgent}, Preparing, Prepare}),
		"a server whose goodbye is not heard is held stopped": then(prepared(server),
			step{1, Observation{Wanted: server, Agent: oldAgent, Outcome: unheard}, Holding, Stop},
			step{20, Observation{Wanted: server, IsResumed: true}, Holding, Stop},
			step{40, Observation{Wanted: server}, Holding, None},
			step{41, Observation{Wanted: server}, Starting, Start}),
		"a former leader is held through the election": then(prepared(server),
			step{1, Observation{Wanted: server, Agent: oldAgent, Outcome: &Outcome{Goodbye: Goodbye{IsSaid: true, WasLeader: true}}}, Holding, Stop},
			step{8, Observation{Wanted: server}, Holding, None},
			step{9, Observation{Wanted: server}, Starting, Start}),
		"a refused agent is started again when the cluster would take it, though its gossip has shut down": then(joining(unheard),
			step{8, Observation{Agent: newAgent, Cluster: Cluster{IsFailed: true}}, Refused, None},
			step{38, Observation{Agent: Agent{Answers: true, IsMoved: true}}, Refused, None},
			step{39, Observation{Agent: Agent{Answers: true, IsMoved: true}}, Preparing, Prepare},
			step{39, Observation{Agent: Agent{IsMoved: true}, Outcome: done}, Starting, Start}),
		"a refused agent that the operator stops stays stopped": then(joining(unheard),
			step{8, Observation{Agent: newAgent, Cluster: Cluster{IsFailed: true}}, Refused, None},
			step{39, Observation{Agent: Agent{IsMoved: true}}, Refused, None}),
		"an agent that runs but does not know our token is given the time of a refusal": then(started(server, said),
			step{2, Observation{Wanted: server, Agent: Agent{Instance: 2}, Outcome: done}, Starting, None},
			step{41, Observation{Wanted: server, Agent: Agent{Instance: 2}}, Starting, None},
			step{43, Observation{Wanted: server, Agent: Agent{Instance: 2}}, Failed, ReportFailure},
			step{48, Observation{Wanted: server, Agent: Agent{Instance: 2}}, Preparing, Prepare},
			step{48, Observation{Wanted: server, Agent: Agent{Instance: 2}, Outcome: done}, Starting, Start}),
		"a file that has no effect costs one restart, until a reload": then(started(lost, said),
			step{2, Observation{Wanted: lost, Agent: Agent{Instance: 2, Answers: true}}, Failed, ReportFailure},
			step{3600, Observation{Wanted: lost, Agent: Agent{Instance: 2, Answers: true}}, Failed, None},
			step{3601, Observation{Wanted: lost, Agent: Agent{Instance: 2, Answers: true}, IsReloaded: true}, Preparing, Prepare}),
		"so does one whose lack of effect shows only when the agent has joined": then(joining(said),
			step{3, Observation{Wanted: lost, Agent: Agent{Instance: 2, Answers: true}}, Failed, ReportFailure},
			step{3600, Observation{Wanted: lost, Agent: Agent{Instance: 2, Answers: true}}, Failed, None}),
		"a requested start that fails is rolled back": then(started(requested, said),
			step{2, Observation{Wanted: requested, Outcome: refusal}, RollingBack, RollBack},
			step{3, Observation{Wanted: requested, Agent: Agent{Instance: 2, Answers: true}}, Failed, ReportFailure},
			step{3, Observation{Agent: Agent{Instance: 2, Answers: true}}, Idle, Finish}),
		"a new daemon finishes a start that was cut short": then(started(lost, said),
			step{2, Observation{Wanted: lost, IsResumed: true}, Failed, None},
			step{7, Observation{Wanted: lost}, Preparing, Prepare},
			step{7, Observation{Wanted: lost, Outcome: done}, Starting, Start}),
		"but not one of long ago": then(started(lost, said),
			step{400, Observation{Wanted: lost, IsResumed: true}, Failed, None},
			step{400, Observation{Wanted: lost}, Idle, Finish}),
		"a start onto an address that has gone too is made again": then(started(lost, said),
			step{2, Observation{Wanted: again, Outcome: done}, Starting, None},
			step{5, Observation{Wanted: again}, Preparing, Prepare}),
		"but not if the agent was only slow to listen, and has read the newer file": then(started(lost, said),
			step{2, Observation{Wanted: again, Outcome: done}, Starting, None},
			step{3, Observation{Agent: newAgent}, Joining, Join}),
	} {
		t.Run(name, func(t *testing.T) {
			var s State
			for i, step := range steps {
				step.o.Now = epoch.Add(time.Duration(step.at * float64(time.Second)))
				step.o.Cluster.AskedAt = step.o.Now
				var action Action
				s, action = Next(s, step.o)
				require.Equal(t, []string{string(step.phase), string(step.action)}, []string{string(s.Phase), string(action)}, "step %d", i+1)
			}
		})
	}
}
