package agents

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/agents/cluster"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/problem"
)

// This file finds out whether the Consul agent would get back into its cluster from the new address.

const (
	// routeTime is how long a DHCP client may take to set the routes after the address.
	routeTime = time.Second
	// blindAfter is when an agent is put on a newcomer although no server answers from there. It may have ways to find them that we lack.
	blindAfter = 40 * time.Second
)

// reached holds the members that a goodbye can go to.
type reached struct {
	lan, wan []consul.Member
	// isLeader says that this server leads the others.
	isLeader bool
}

func (consulProgram) checkPreconditions(ctx context.Context, a situation) verdict {
	a.record(func(s *state) { s.consul.reached = reached{} })
	known, isLive := a.consul.known, a.seen.Process.Phase == restart.Running
	switch {
	case !isLive || a.seen.DueAt.IsZero(): // gossip does not have it, so it has nothing to lose
		return verdict{method: restart.WithoutGoodbye}
	case known.HasPeers():
		return a.checkServer(ctx)
	case known.IsLone || !a.newSource().IsValid():
		return verdict{}
	}
	return a.checkClient(ctx)
}

// newSource returns the address that the agent will call the servers from. It is zero if that stays as it is.
func (a situation) newSource() netip.Addr {
	move := a.seen.Move
	return cmp.Or(move.Changes[a.consul.known.Agent.AddressOf(consul.SerfLAN)], move.Changes[move.From])
}

func (a situation) reach() cluster.Reach {
	return cluster.Reach{Network: a.System, From: a.newSource()}
}

func (a situation) checkClient(ctx context.Context) verdict {
	known, move := a.consul.known, a.seen.Move
	servers := known.Servers()
	if answering := a.awaitAnswers(ctx, servers, 1); len(answering) > 0 {
		a.record(func(s *state) { s.consul.reached.lan = answering })
		return verdict{}
	}
	if named := a.reach().Answering(ctx, known.NamedServers(ctx, a.System), 1); len(named) > 0 {
		a.noteNamedServers(named)
		return verdict{method: restart.WithoutGoodbye} // they have moved too, and so have forgotten it
	}

	isNewcomer := a.place.hasAny(func(addr netip.Addr) bool { return a.departure(addr).ToNewcomer })
	switch {
	case isNewcomer && !known.Agent.StartNeedsServer && (len(servers) == 0 || a.now.Sub(move.OutSince) > blindAfter):
		return verdict{}
	case len(servers) == 0:
		return verdict{obstacle: problem.NoServerKnown.With(a.newSource())}
	}
	return verdict{obstacle: problem.NoServerAnswers.With(rpcAddresses(servers), a.newSource()), isTransient: a.requests == 0}
}

// awaitAnswers returns the servers that answer from the new address, once enough do. Right after a loss its tries are quick, and many.
func (a situation) awaitAnswers(ctx context.Context, servers []consul.Member, enough int) []consul.Member {
	isFirstTry := !a.Obstacle.Exists() && !a.seen.Move.IsPlanned() && len(servers) >= enough
	quickly := a.reach()
	quickly.Timeout = routeTime / 5
	for began := time.Now(); isFirstTry && time.Since(began) < routeTime && ctx.Err() == nil; sleep(ctx, poll) {
		if answering := quickly.Answering(ctx, servers, enough); len(answering) >= enough {
			return answering
		}
	}
	return a.reach().Answering(ctx, servers, enough)
}

func rpcAddresses(servers []consul.Member) string {
	var addresses []string
	for _, server := range servers {
		addresses = append(addresses, server.RPC.String())
	}
	return problem.Some(slices.Compact(addresses))
}
