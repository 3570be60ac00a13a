package agents

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/nft"
)

// This file begins and ends what the kernel does for a goodbye.

// replayLimit is how long the only server gets to start, elect itself and read its log, before its clients are let in anyway.
const replayLimit = 20 * time.Second

// shadow returns what lets an agent that is bound to a lost address be heard from there, and lets us call it there.
func (a situation) shadow() nft.Goodbye {
	known, move := a.consul.known, a.seen.Move
	var candidates []netip.Addr
	if a.Method == restart.WithGoodbye {
		candidates = append(candidates, known.Agent.AddressOf(consul.SerfLAN))
	}
	if addresses := known.Agent.Addresses; a.follows(a.Consul.Host()) {
		candidates = slices.Concat(candidates, addresses[consul.AddressesHTTP], addresses[consul.AddressesHTTPS])
	}
	at := slices.IndexFunc(candidates, func(addr netip.Addr) bool { return !a.departure(addr).Works() && move.Changes[addr].IsValid() })
	if at < 0 {
		return nft.Goodbye{From: move.To}
	}

	g := nft.Goodbye{Lost: candidates[at], From: move.Changes[candidates[at]]}
	for _, listener := range known.Agent.Listeners {
		g.Ports = append(g.Ports, listener.Port())
	}
	for _, member := range slices.Concat(a.consul.reached.lan, known.Members, known.WAN) {
		g.Ports = append(g.Ports, member.Gossip.Port(), cmp.Or(member.RPC.Port(), member.Gossip.Port()))
	}
	g.Ports = slices.Compact(slices.Sorted(slices.Values(g.Ports)))
	return g
}

func (a situation) beginGoodbye(ctx context.Context, g nft.Goodbye) error {
	if !g.Lost.IsValid() && len(g.Pools)+len(g.Cut) == 0 && g.Closed == 0 {
		return nil
	}
	_, err := a.do(ctx, admin.Request{Action: admin.BeginGoodbye, Goodbye: g})
	if err == nil {
		a.Consul.UseShadow(g.Lost)
		a.record(func(s *state) { s.consul.hasShadow, s.consul.mayBeInGoodbye = g.Lost.IsValid(), true })
	}
	return err
}

// dropShadow comes before the restart: the next agent's templates would find the address, and it would fail to bind that.
func (a situation) dropShadow(ctx context.Context) {
	a.Consul.UseShadow(netip.Addr{})
	_, _ = a.do(ctx, admin.Request{Action: admin.DropShadow}) // or else it goes with the rest
	a.record(func(s *state) { s.consul.hasShadow = false })
}

// endGoodbye clears the kernel, whichever daemon has filled it, once the old agent is gone or is to stay.
func (l *Loop) endGoodbye(ctx context.Context, a situation) {
	c := &a.consul
	isOldAgent := a.Debt != restart.NoDebt && a.instance != 0 && a.instance == a.Replaces
	if !c.mayBeInGoodbye || isOldAgent || a.Doing == restart.Cover || a.Doing == restart.Leave || l.jobs.goodbye.isRunning() {
		return
	}
	if c.hasShadow = false; !a.System.SaysGoodbye() {
		c.mayBeInGoodbye = false
		return
	}
	a.Consul.UseShadow(netip.Addr{})
	l.repeat(ctx, &l.jobs.goodbye, pace{a.instanceAt, rootPause, a.idle()}, a.work(func(a situation, ctx context.Context) {
		// Once the cut is lifted, IPv6 would still deliver what the old agent had sent into it.
		a.closeConnectionsOfLost(ctx, maps.Keys(a.Move.Changes))
		agent := a.consul.known.Agent
		pools := nft.Goodbye{Pools: []nft.Pool{{Port: agent.GossipPort}, {Port: agent.WANPort}}}
		if a.place.isLone {
			a.awaitReplay(ctx, nft.Goodbye{From: a.Move.To, Pools: pools.Pools, Closed: agent.RPCPort})
		}
		if _, err := a.do(ctx, admin.Request{Action: admin.EndGoodbye, Goodbye: pools}); err != nil && ctx.Err() == nil {
			a.Log.Warn("the shadow for the agent's goodbye was not removed", zap.Error(err))
		}
	}))
}

// awaitReplay keeps the only server closed to its clients while it goes through its Raft log. It would answer them from its
// past, with former addresses and without maintenance. Gossip must go on: a new leader deletes the nodes that it does not know.
func (a situation) awaitReplay(ctx context.Context, closed nft.Goodbye) {
	ctx, cancel := context.WithTimeout(ctx, replayLimit)
	defer cancel()
	if _, err := a.do(ctx, admin.Request{Action: admin.BeginGoodbye, Goodbye: closed}); err != nil {
		return
	}
	for !a.Consul.IsConsistent(ctx, a.consul.known.Agent.Node) {
		if !sleep(ctx, poll) {
			return
		}
	}
}

// mayBeClosed reports that the kernel may still keep the only server's clients from it.
func (c *consulState) mayBeClosed() bool { return c.known.IsLone && c.mayBeInGoodbye }
