package agents

import (
	"cmp"
	"context"
	"net/netip"
	"time"

	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/cluster"
)

// A copy of a VM boots with all the state of its original, on another address. That looks just like a new lease after a
// boot. Only gossip tells them apart: the original answers a ping with this node's name, and the address's next holder does not.

// An origin is what is known of the address on which the cluster last had this node.
type origin struct {
	addr netip.Addr
	// isAlive says that another machine runs this node there, and isDead that none does.
	isAlive, isDead bool
	// silences counts the pings in a row that it has not answered, though they could have got through.
	silences int
}

// doubtedAddress returns the node's last address, if that went while readdress was not running. It is otherwise zero.
func (s *state) doubtedAddress() netip.Addr {
	c := &s.consul
	addr := cmp.Or(c.AcceptedOn, c.known.Agent.Address)
	if c.origin.addr == addr && c.origin.isDead || !s.departure(addr).To.IsValid() {
		return netip.Addr{}
	}
	if !s.Host.Entry(addr).LeftUnwatched || s.Host.Network.Has(addr) {
		return netip.Addr{}
	}
	return addr
}

// mayBeCopy reports that nothing may be taken from the node's last address yet.
func (s *state) mayBeCopy() bool { return s.doubtedAddress().IsValid() }

// original returns the address of the machine that this one is a copy of, or zero.
func (s *state) original() netip.Addr {
	if addr := s.doubtedAddress(); addr == s.consul.origin.addr && s.consul.origin.isAlive {
		return addr
	}
	return netip.Addr{}
}

func (l *Loop) checkOrigin(ctx context.Context, a situation) {
	switch {
	case a.original().IsValid():
		l.repeat(ctx, &l.jobs.original, pace{a.changedAt, 5 * time.Second, 5 * time.Second}, pingOrigin)
	case a.mayBeCopy():
		l.repeat(ctx, &l.jobs.original, pace{a.changedAt, poll, time.Second}, pingOrigin)
	}
}

func pingOrigin(ctx context.Context, s *state) {
	// An original that has answered before may only be restarting.
	const silencesAtFirst, silencesLater = 2, 12
	known, addr, found := s.consul.known, s.doubtedAddress(), s.consul.origin
	if !addr.IsValid() {
		return
	}
	if found.addr != addr {
		found = origin{addr: addr}
	}
	d := s.departure(addr)
	// A ping can't get through before the routes are there, which the other members show.
	mayGetThrough := len(known.Members) == 0 || s.now.Sub(d.OutSince) > blindAfter ||
		cluster.Reach{Network: s.System, From: d.To}.Any(ctx, append(known.NamedServers(ctx, s.System), known.Members...))

	member := admin.Member{Node: known.Agent.Node, At: netip.AddrPortFrom(addr, known.Agent.GossipPort)}
	consul, _ := s.situations()
	answer, _ := consul.do(ctx, admin.Request{Action: admin.Ping, From: d.To, Member: member})
	switch {
	case answer.IsAlive:
		found.isAlive, found.silences = true, 0
	case mayGetThrough:
		found.silences++
	}
	if found.silences >= silencesLater || found.silences >= silencesAtFirst && !found.isAlive {
		found.isAlive, found.isDead = false, true
	}
	s.record(func(s *state) { s.consul.origin = found })
}
