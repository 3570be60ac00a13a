package agents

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

// This file is about a Consul server that has peers. It leaves only if the others go on without it.

const (
	// fewestVoters is the smallest cluster that has a quorum while one is away.
	fewestVoters = 3
	// longestTurn is far above a server's slowest move. A turn that is older has been left behind.
	longestTurn = 4 * time.Minute
	// recoveryTime is how long autopilot may take to find the cluster healthy after another server's move.
	recoveryTime = time.Minute
	// healthLag allows for two of autopilot's looks. One late heartbeat has a server unhealthy until the next.
	healthLag = 5 * time.Second
)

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

// A quorum is the other voters, and how many of them the cluster needs while this server is away.
type quorum struct {
	others []consul.Member
	needed int
}

func quorumOf(known cluster.Known) quorum {
	q := quorum{needed: len(known.Raft.Voters)/2 + 1}
	for _, voter := range known.Raft.Voters {
		voter.Gossip = netip.AddrPortFrom(voter.RPC.Addr(), known.Agent.GossipPort)
		if at := slices.IndexFunc(known.Members, func(m consul.Member) bool { return m.RPC == voter.RPC }); at >= 0 {
			voter.Gossip = known.Members[at].Gossip
		}
		if voter.Name != known.Agent.Node {
			q.others = append(q.others, voter)
		}
	}
	return q
}

func (a situation) checkServer(ctx context.Context) verdict {
	isPlanned := a.seen.Move.IsPlanned()
	if !isPlanned {
		a.lookAtOwnRaft(ctx)
	} else if v := a.takeTurn(ctx); v.obstacle.Exists() {
		return v
	}
	known := a.consul.known
	if len(known.Raft.Voters) == 0 {
		return verdict{obstacle: judgeRaft(known.Raft, known.RaftError), isTransient: true}
	}

	q := quorumOf(known)
	answering := a.awaitAnswers(ctx, q.others, q.needed)
	switch {
	case len(answering) >= q.needed:
		a.record(func(s *state) {
			s.consul.reached = reached{lan: answering, isLeader: known.Raft.Leader == known.Agent.Node}
			s.consul.known.Members = q.others // which its next start is to join; they may have moved since the last look
		})
		return verdict{}
	case isPlanned:
		return verdict{obstacle: problem.NoServerAnswers.With(rpcAddresses(q.others), a.newSource())}
	}
	return a.checkWithoutQuorum(ctx, q, answering)
}

// lookAtOwnRaft asks the server whom it last knew as voters. If it does not say, the last look stands.
func (a situation) lookAtOwnRaft(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, quickLook)
	defer cancel()
	if raft, err := a.Consul.OwnRaft(ctx); err == nil && len(raft.Voters) > 0 {
		a.record(func(s *state) { s.consul.known.Raft, s.consul.known.RaftError = raft, "" })
	}
}

// checkWithoutQuorum is for a server that has lost its address, while too few others answer to have a leader.
// It is restarted without leaving if the names show that they have moved too. Otherwise it may merely be cut off.
func (a situation) checkWithoutQuorum(ctx context.Context, q quorum, answering []consul.Member) verdict {
	known := a.consul.known
	named := known.NamedServers(ctx, a.System)
	elsewhere := cluster.Without(named, known.Raft.Voters)
	others := a.withoutOwn(elsewhere)
	moved := min(len(others), len(cluster.Without(cluster.Without(q.others, answering), named)))
	switch {
	case !cluster.HasNames(known.Agent.RetryJoin) || len(elsewhere) == 0 || 1+len(answering)+moved < q.needed:
		if len(q.others) < q.needed && len(answering) > 0 {
			return verdict{obstacle: problem.TooFewServers.With(len(known.Raft.Voters)), isTransient: true}
		}
		return verdict{obstacle: a.recipe(q), isTransient: true}
	case a.now.Sub(a.seen.Move.OutSince) < restart.ForgetTime:
		return verdict{obstacle: problem.ServersMoveToo.With(), isTransient: true}
	}
	a.noteNamedServers(slices.Concat(answering, others))
	return verdict{method: restart.WithoutGoodbye}
}

func (s *state) withoutOwn(members []consul.Member) []consul.Member {
	return slices.DeleteFunc(slices.Clone(members), func(m consul.Member) bool {
		return s.Host.Network.Has(m.Gossip.Addr()) || m.Gossip.Addr() == s.consul.known.Agent.Address
	})
}

// recipe is for servers that may all have been renumbered. Each has written its address file, and prints the same steps.
func (a situation) recipe(q quorum) problem.Problem {
	known, to := a.consul.known, a.seen.Move.To
	var names, words []string
	for _, voter := range known.Raft.Voters {
		names = append(names, voter.Name)
	}
	command := a.Restart
	if command == nil {
		command = []string{"systemctl", "restart", launchOf(a.survey).Unit}
	}
	for _, word := range command {
		words = append(words, problem.ShellWord(word))
	}
	join := netip.AddrPortFrom(to, known.Agent.GossipPort)
	return problem.NoQuorum.With(rpcAddresses(q.others), to, strings.Join(names, ", "), strings.Join(words, " "), known.Agent.Node, join)
}

// takeTurn has servers move one at a time while their addresses work. It records the cluster as it is once the turn is ours.
func (a situation) takeTurn(ctx context.Context) verdict {
	node, hasWaited := a.consul.known.Agent.Node, a.Obstacle.Exists()
	if a.consul.known.DeniesLeave {
		return verdict{obstacle: problem.ServerMayNotLeave.With(node)}
	}
	holder, err := a.Consul.TakeTurn(ctx, consul.Turn{Node: node, Since: a.now.UTC().Truncate(time.Second)})
	if err == nil || !hasWaited {
		a.record(func(s *state) { s.consul.leaderDueAt = s.now.Add(recoveryTime) })
	}
	switch {
	case consul.IsDenied(err):
		return verdict{obstacle: problem.TurnDenied.With(consul.TurnKey)}
	case err != nil: // another's move may have cost the cluster its leader
		return verdict{obstacle: problem.NoLeader.With(err), isTransient: a.now.Before(a.consul.leaderDueAt)}
	case holder.Node != node:
		taken := problem.TurnTaken.With(holder.Node, holder.Since.Format(time.RFC3339), consul.TurnKey)
		return verdict{obstacle: taken, isTransient: time.Since(holder.Since) < longestTurn}
	}

	var readErr string
	raft, err := a.Consul.Raft(ctx)
	for began := time.Now(); err == nil && !raft.IsHealthy && !hasWaited && time.Since(began) < healthLag && sleep(ctx, closeLook); {
		raft, err = a.Consul.Raft(ctx)
	}
	if err != nil {
		readErr = err.Error()
	} else {
		a.record(func(s *state) { s.consul.known.Raft, s.consul.known.RaftError = raft, "" })
	}
	return verdict{obstacle: judgeRaft(raft, readErr), isTransient: hasWaited && time.Since(holder.Since) < recoveryTime}
}

// endTurn comes once the server is a voter again, or its move has come to nothing.
func (l *Loop) endTurn(ctx context.Context, a situation) {
	isWaiting := a.IsTransient && !a.seen.DueAt.IsZero() && a.seen.Move.IsPlanned()
	if !a.consul.mayHoldTurn || a.Doing != restart.None || a.IsArriving || isWaiting {
		return
	}
	l.repeat(ctx, &l.jobs.turn, pace{l.jobs.consul.action.beganAt, time.Second, a.idle()}, func(ctx context.Context, s *state) {
		err := s.Consul.EndTurn(ctx, s.consul.known.Agent.Node)
		if err != nil && !consul.IsDenied(err) {
			s.Log.Debug("the turn was not ended", zap.Error(err))
			return
		}
		s.record(func(s *state) {
			s.consul.mayHoldTurn = s.consul.Doing != restart.None || s.consul.Debt != restart.NoDebt
		})
	})
}
