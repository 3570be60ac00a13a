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
	"github.com/readdress/readdress/registrar/event"
)

// This file brings a Consul agent that runs in the right place together with its cluster. By itself it tries
// only every 30 s, and never looks its retry_join up again once it has joined.

const (
	// joinLimit allows for one lost packet.
	joinLimit = 1500 * time.Millisecond
	// These bound the time after an agent's start in which its goodbye is refuted. A member that had the node
	// failed refuses its new address for 30 s, and repeats the goodbye until a later exchange of state.
	firstRejoin, lastRejoin = 20 * time.Second, 4 * time.Minute
)

// A search is what has been found of the servers, while the agent lacks them.
type search struct {
	// These are as in restart.Cluster.
	reachableSince        time.Time
	haveMoved, haveQuorum bool
	// named holds the servers that were last found by their names, until the agent has others.
	named []consul.Member
}

func (a situation) noteNamedServers(named []consul.Member) {
	if len(a.consul.search.named) == 0 {
		found := event.Event{Kind: event.ServersFound, Reason: rpcAddresses(named)}
		a.Log.Info("Consul servers found by name", found.Field())
	}
	a.record(func(s *state) { s.consul.search.named = named })
}

func (l *Loop) findServers(ctx context.Context, a situation) {
	c, seen := &a.consul, a.seen.Cluster
	if a.IsAccepted && !a.seen.IsStranded && a.Doing == restart.None {
		c.search = search{}
	}
	phase := a.seen.Process.Phase
	isInPlace := a.Debt == restart.NoDebt && !a.seen.IsStranded && (phase == restart.Running || phase == restart.Deaf)
	isOut := !seen.AskedAt.IsZero() && !seen.IsAlive && !seen.IsUnknowable
	mayHaveMoved := a.IsUnsettled || a.place.isLocal && cluster.HasNames(c.known.Agent.RetryJoin)
	p := pace{latest(a.EventAt, a.instanceAt).Add(time.Second), time.Second, 5 * time.Second}
	switch {
	case !a.isEnabled || a.mayBeCopy():
	case a.IsHeld(a.seen), isInPlace && isOut && mayHaveMoved && !c.known.IsLone:
		l.repeat(ctx, &l.jobs.servers, p, a.work(situation.searchServers))
		return
	case isInPlace && a.IsUnsettled && (c.view.LacksClients || c.view.LacksWAN || hasNobodyToJoin(c.known)):
		l.repeat(ctx, &l.jobs.rejoin, p, rejoin)
	case isInPlace && a.IsAccepted && a.Moves > 0 && a.now.Sub(a.instanceAt) < lastRejoin && !c.known.IsLone && !c.known.DeniesLeave:
		l.repeat(ctx, &l.jobs.refute, pace{a.instanceAt.Add(firstRejoin), time.Minute, time.Minute}, refuteGoodbye)
	}
	l.jobs.servers.cancel()
	c.search = search{named: c.search.named}
}

func (a situation) searchServers(ctx context.Context) {
	known, reach := a.consul.known, cluster.Reach{Network: a.System}
	servers := known.Servers()
	answering := reach.Answering(ctx, servers, len(servers))
	var named, found []consul.Member
	if len(answering) == 0 || len(answering) < len(servers) {
		named = a.withoutOwn(cluster.Without(known.NamedServers(ctx, a.System), servers))
		found = reach.Answering(ctx, named, len(named))
	}
	haveMoved := len(answering) == 0 && len(found) > 0
	needed := quorumOf(known).needed
	if known.HasPeers() { // a literal address that is silent may merely be outdated
		haveMoved = len(answering) < needed && (len(found) > 0 || len(named) > 0 && cluster.HasNames(known.Agent.RetryJoin))
	}
	if haveMoved && len(found) > 0 {
		a.noteNamedServers(slices.Concat(answering, found))
	}
	a.record(func(s *state) {
		search := &s.consul.search
		if len(answering)+len(found) == 0 || haveMoved != search.haveMoved {
			search.reachableSince = time.Time{}
		}
		search.haveMoved, search.haveQuorum = haveMoved, len(answering) >= needed
		if len(answering)+len(found) > 0 {
			search.reachableSince = cmp.Or(search.reachableSince, s.now)
		}
	})

	if a.Debt != restart.NoDebt || a.seen.Process.Phase != restart.Running || known.DeniesLeave {
		return
	}
	if len(found) > 0 && a.takesSilentForAlive(ctx, answering) {
		found = nil
	}
	if !a.IsUnsettled {
		answering = nil
	}
	join(ctx, a.Consul.Join, slices.Concat(found, answering))
}

// takesSilentForAlive reports that the agent has a server as alive that does not answer. It would tell that
// to the same server on its new address, which would then lose the vote on its name.
func (a situation) takesSilentForAlive(ctx context.Context, answering []consul.Member) bool {
	node := a.consul.known.Agent.Node
	members, err := a.Consul.Servers(ctx, node)
	silent := slices.DeleteFunc(cluster.Without(members, answering), func(m consul.Member) bool {
		return m.Name == node || !m.RPC.IsValid() || m.Status != consul.Alive
	})
	return err != nil || len(cluster.Reach{Network: a.System}.Answering(ctx, silent, len(silent))) < len(silent)
}

// hasNobodyToJoin reports a lone server whose template has found a newer address than its address file had.
// It tells systemd that it is ready only after a join.
func hasNobodyToJoin(known cluster.Known) bool {
	return known.IsLone && !slices.Contains(known.Agent.RetryJoin, ownGossip(known.Agent).String())
}

func ownGossip(agent consul.Info) netip.AddrPort {
	return netip.AddrPortFrom(agent.Address, agent.GossipPort)
}

// rejoin is for a lone server and its clients, and for other datacenters.
func rejoin(ctx context.Context, s *state) {
	c, reach := &s.consul, cluster.Reach{Network: s.System}
	if hasNobodyToJoin(c.known) {
		join(ctx, s.Consul.Join, []consul.Member{{Gossip: ownGossip(c.known.Agent)}})
	}
	if c.view.LacksClients {
		join(ctx, s.Consul.Join, reach.Answering(ctx, c.known.Members, 1))
	}
	if c.view.LacksWAN {
		join(ctx, s.Consul.JoinWAN, reach.Answering(ctx, c.known.WAN, 1))
	}
}

// refuteGoodbye is for a member that has heard the goodbye again after the agent's return. That one
// would list the agent as leaving for good: only a join gives the agent's word a later time.
func refuteGoodbye(ctx context.Context, s *state) {
	join(ctx, s.Consul.Join, cluster.Reach{Network: s.System}.Answering(ctx, s.consul.known.Servers(), 1))
}

// join has the agent exchange its state with each member. The next look shows what has come of it.
func join(ctx context.Context, call func(context.Context, netip.AddrPort) error, members []consul.Member) {
	for _, member := range members {
		limited, cancel := context.WithTimeout(ctx, joinLimit)
		_ = call(limited, member.Gossip)
		cancel()
	}
}
