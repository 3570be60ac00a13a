package mover

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/registrar/agents/cluster"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/problem"
)

const (
	// fewestVoters is the smallest cluster that has a quorum while one is away.
	fewestVoters = 3
	// longestTurn is far above a server's slowest move. A turn that is older has been left behind.
	longestTurn = 4 * time.Minute
	// settleTime is how long autopilot may take to find the cluster healthy after another server's move.
	settleTime = time.Minute
)

// serverObstacle is for a server that has peers. Whether the cluster is healthy is judged when the move is due.
func serverObstacle(s situation, known cluster.Known) problem.Problem {
	switch {
	case !s.Config.Agent.AllowServer:
		return problem.ServerNotAllowed.With()
	case s.State.Phase != restart.Idle || s.isRequested: // another server may be away, for its own move
		return problem.Problem{}
	}
	return judgeRaft(known.Raft, known.RaftError)
}

func judgeRaft(raft consul.Raft, readErr string) problem.Problem {
	switch {
	case readErr != "":
		return problem.RaftUnreadable.With(readErr)
	case len(raft.Voters) == 0:
		return problem.RaftUnreadable.With("no leader has answered yet")
	case len(raft.Voters) < fewestVoters:
		return problem.TooFewServers.With(len(raft.Voters))
	case !raft.IsHealthy:
		return problem.ClusterUnhealthy.With()
	}
	return problem.Problem{}
}

// isVoter reports that Raft has the server where it is now. A leader puts it there only on the word of gossip.
func isVoter(known cluster.Known) bool {
	isUs := func(m consul.Member) bool { return m.Name == known.Agent.Node && m.RPC.Addr() == known.Agent.Address }
	return slices.ContainsFunc(known.Raft.Voters, isUs)
}

// clearServer lets a server leave only if the others go on without it.
func (c *consulAgent) clearServer(ctx context.Context, s situation, known cluster.Known, from netip.Addr) restart.Outcome {
	move := s.State.Move
	if !s.State.Began.IsZero() {
		return restart.Outcome{} // it has left already
	}
	isUs := func(m consul.Member) bool { return m.Name == known.Agent.Node }
	mayBeVoter := len(known.Raft.Voters) == 0 || slices.ContainsFunc(known.Raft.Voters, isUs) // or else nobody would miss it
	if move.OutSince.IsZero() {
		var outcome restart.Outcome
		if known.Raft, outcome = c.takeTurn(ctx, s, known); outcome.Failure.Exists() {
			return outcome
		}
	} else if obstacle := judgeRaft(known.Raft, known.RaftError); obstacle.Exists() && mayBeVoter {
		return restart.Outcome{Failure: obstacle}
	}

	others := slices.DeleteFunc(slices.Clone(known.Raft.Voters), isUs)
	for i, voter := range others {
		others[i].Gossip = netip.AddrPortFrom(voter.RPC.Addr(), known.Agent.GossipPort)
		if at := slices.IndexFunc(known.Members, func(m consul.Member) bool { return m.RPC == voter.RPC }); at >= 0 {
			others[i] = known.Members[at]
		}
	}
	quorum := len(known.Raft.Voters)/2 + 1
	switch c.reached = c.reach(ctx, s, from, others, quorum); {
	case len(c.reached) >= quorum:
		return restart.Outcome{}
	case move.OutSince.IsZero():
		return restart.Outcome{Failure: problem.NoServerAnswers.With(rpcAddresses(others), from)}
	}
	return restart.Outcome{Failure: recipe(s, known, others), IsPassing: true}
}

// recipe is for servers that were all renumbered. Each has written its address file, and prints the same steps.
func recipe(s situation, known cluster.Known, others []consul.Member) problem.Problem {
	var names, words []string
	for _, voter := range known.Raft.Voters {
		names = append(names, voter.Name)
	}
	command := s.Restart
	if command == nil {
		command = []string{"systemctl", "restart", s.survey.Launch.Unit}
	}
	for _, word := range command {
		words = append(words, problem.ShellWord(word))
	}
	join := netip.AddrPortFrom(s.State.Move.To, known.Agent.GossipPort)
	return problem.NoQuorum.With(rpcAddresses(others), s.State.Move.To, strings.Join(names, ", "), strings.Join(words, " "), known.Agent.Node, join)
}

// takeTurn has servers move one at a time while their addresses work. It returns the cluster as it is once the turn is ours.
func (c *consulAgent) takeTurn(ctx context.Context, s situation, known cluster.Known) (raft consul.Raft, _ restart.Outcome) {
	if known.DeniesLeave {
		return raft, restart.Outcome{Failure: problem.ServerMayNotLeave.With(known.Agent.Node)}
	}
	c.change(func() { c.memory.MayHoldTurn = true })
	c.opts.Stepped()
	holder, err := s.Consul.TakeTurn(ctx, consul.Turn{Node: known.Agent.Node, Since: s.now.UTC().Truncate(time.Second)})
	hasWaited := s.State.Failure.Exists()
	if err == nil || !hasWaited {
		c.leaderDueAt = s.now.Add(settleTime)
	}
	switch {
	case consul.IsDenied(err):
		return raft, restart.Outcome{Failure: problem.TurnDenied.With(consul.TurnKey)}
	case err != nil: // another's move may have cost the cluster its leader
		return raft, restart.Outcome{Failure: problem.NoLeader.With(err), IsPassing: s.now.Before(c.leaderDueAt)}
	case holder.Node != known.Agent.Node:
		taken := problem.TurnTaken.With(holder.Node, holder.Since.Format(time.RFC3339), consul.TurnKey)
		return raft, restart.Outcome{Failure: taken, IsPassing: time.Since(holder.Since) < longestTurn}
	}

	var readErr string
	if raft, err = s.Consul.Raft(ctx); err != nil {
		readErr = err.Error()
	}
	return raft, restart.Outcome{Failure: judgeRaft(raft, readErr), IsPassing: hasWaited && time.Since(holder.Since) < settleTime}
}

// endTurn comes once the server is a voter again, or its move has come to nothing.
func (c *consulAgent) endTurn(ctx context.Context, s situation) {
	isOver := s.State.Phase == restart.Idle || s.State.Phase == restart.Blocked && !s.State.IsPassing && s.State.Began.IsZero()
	if !s.MayHoldTurn || !isOver {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if err := s.Consul.EndTurn(ctx, c.known().Agent.Node); err != nil && !consul.IsDenied(err) {
		c.opts.Log.Debug("the turn was not ended", zap.Error(err))
		return
	}
	c.change(func() { c.memory.MayHoldTurn = false })
	c.opts.Stepped()
}
