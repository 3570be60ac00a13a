package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/cluster"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/nft"
)

// The cluster refuses a node on a new address until it has left from the old one, or has been failed for 30 s.

const (
	// joinLimit allows for one lost packet.
	joinLimit = 1500 * time.Millisecond
	// leaveLimit is above the 5 s for which serf tries to spread the word. A server first leaves Raft and the WAN pool.
	leaveLimit, serverLeaveLimit = 6 * time.Second, 25 * time.Second
	// refutePause is well under the 4 s for which a member is suspected before it is failed.
	refutePause = time.Second
	// gossipInterval is memberlist's on a LAN. In each, those who know tell three others.
	gossipInterval = 200 * time.Millisecond
)

func (c *consulAgent) sayGoodbye(ctx context.Context, s situation) (goodbye restart.Goodbye) {
	known, move := c.known(), s.State.Move
	if s.instance == 0 {
		return restart.Goodbye{Unheard: "readdress was restarted during its goodbye"}
	}
	for addr := range move.Changes {
		if d := s.departure(addr); !d.Works() {
			c.opts.Close(ctx, d) // the agent's calls would wait on them
		}
	}
	shadowErr := c.beginShadow(ctx, s, known)
	look, cancel := context.WithTimeout(ctx, quickLook)
	defer cancel()
	c.registrar.Restarting(look)

	bound := known.Agent.AddressOf(consul.SerfLAN)
	isLost, leavesByItself := !move.OutSince.IsZero(), known.Agent.LeavesOnTerm && known.Agent.LeavesOnInt
	switch {
	case len(known.Members) == 0: // there is nobody to tell
		return goodbye
	case shadowErr != nil && !s.departure(bound).Works():
		return restart.Goodbye{Unheard: fmt.Sprintf("it was bound to %s, and could not say goodbye from there: %v", bound, shadowErr)}
	case !isLost && s.Restart != nil && leavesByItself: // a command that fails then leaves it running
		return goodbye
	}

	goodbye.WasLeader = isLost && known.Raft.Leader == known.Agent.Node
	var joinErr error
	isUnderWay := ownStatus(ctx, s, known) > consul.Alive // on the call of a daemon that was killed
	if isLost && move.From != move.To {
		if !isUnderWay {
			joinErr = c.joinAgain(ctx, s, known)
		}
		goodbye.Joined = joinErr == nil
	}
	switch err := c.leave(ctx, s, known, isUnderWay); {
	case consul.IsDenied(err):
		goodbye.Unheard = "readdress's token may not make it say goodbye"
	case err != nil:
		goodbye.Unheard = "its goodbye has failed: " + err.Error()
	case joinErr != nil:
		goodbye.IsSaid, goodbye.Unheard = true, "it could not reach a server for its goodbye"
	default:
		goodbye.IsSaid = true
	}
	return goodbye
}

// joinAgain brings back a member that has been given up for failed, since the goodbye of such a one does not count.
// The first exchange tells the agent that it has failed, and the second has its denial.
func (c *consulAgent) joinAgain(ctx context.Context, s situation, known cluster.Known) (err error) {
	ctx, cancel := context.WithTimeout(ctx, joinLimit)
	defer cancel()
	member := slices.Concat(c.reached, known.Members)[0].Gossip.String()
	return cmp.Or(s.Consul.Join(ctx, member), s.Consul.Join(ctx, member))
}

// leave returns once the word should have reached the servers. The agent itself would take seconds longer.
func (c *consulAgent) leave(ctx context.Context, s situation, known cluster.Known, isUnderWay bool) error {
	limit := leaveLimit
	if known.Agent.IsServer {
		limit = serverLeaveLimit
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errors.New("the agent has not left after "+limit.String()))
	defer cancel()
	ended := make(chan error, 1)
	if !isUnderWay { // a second call would shut the agent down before it is heard
		go func() { ended <- s.Consul.Leave(ctx) }()
	}

	for joinedAt := time.Now(); ; {
		switch status := ownStatus(ctx, s, known); {
		case status == consul.Left, isUnderWay && launch.Listener(s.agent.port) == 0:
			rounds := 1 + math.Log(float64(max(known.Agent.Members, 1)))/math.Log(4)
			time.Sleep(time.Duration(rounds * float64(gossipInterval)))
			return nil
		case status == consul.Alive && !s.State.Move.OutSince.IsZero() && time.Since(joinedAt) > refutePause:
			// A server spends seconds on the WAN pool first. No probe reaches it meanwhile, and it would be failed before it has left.
			_ = c.joinAgain(ctx, s, known) // at worst, its goodbye comes too late
			joinedAt = time.Now()
		}
		select {
		case err := <-ended:
			return cmp.Or(context.Cause(ctx), err)
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(poll):
		}
	}
}

// ownStatus returns how the agent's gossip has the agent itself, or 0 if it does not say.
func ownStatus(ctx context.Context, s situation, known cluster.Known) consul.MemberStatus {
	ctx, cancel := context.WithTimeout(ctx, quickLook)
	defer cancel()
	members, _ := s.Consul.Servers(ctx, known.Agent.Node)
	if at := slices.IndexFunc(members, func(m consul.Member) bool { return m.Name == known.Agent.Node }); at >= 0 {
		return members[at].Status
	}
	return 0
}

// beginShadow lets an agent that is bound to a lost address be heard from there, and lets us call it there.
func (c *consulAgent) beginShadow(ctx context.Context, s situation, known cluster.Known) error {
	candidates := []netip.Addr{known.Agent.AddressOf(consul.SerfLAN)}
	if s.Host.Follows(s.Consul.Host()) {
		candidates = slices.Concat(candidates, known.Agent.Addresses[consul.AddressesHTTP], known.Agent.Addresses[consul.AddressesHTTPS])
	}
	at := slices.IndexFunc(candidates, func(addr netip.Addr) bool { return !s.departure(addr).Works() && s.State.Move.Changes[addr].IsValid() })
	if at < 0 {
		return nil
	}

	request := admin.Request{Action: admin.BeginGoodbye, Lost: candidates[at], From: s.State.Move.Changes[candidates[at]]}
	for _, listener := range known.Agent.Listeners {
		request.Ports = append(request.Ports, listener.Port())
	}
	for _, member := range slices.Concat(c.reached, known.Members) {
		request.Ports = append(request.Ports, member.Gossip.Port(), cmp.Or(member.RPC.Port(), member.Gossip.Port()))
	}
	slices.Sort(request.Ports)
	request.Ports = slices.Compact(request.Ports)
	_, err := c.do(ctx, s, request)
	if err == nil {
		s.Consul.UseShadow(request.Lost)
	}
	return err
}

// endShadow removes the shadow, whichever daemon has made it, unless the old agent may yet say goodbye on a signal.
func (c *consulAgent) endShadow(ctx context.Context, s situation) {
	mayYetLeave := s.State.Phase == restart.Starting && !s.State.Goodbye.IsSaid && s.instance == s.State.Instance
	if mayYetLeave || !nft.SaysGoodbye() {
		return
	}
	s.Consul.UseShadow(netip.Addr{})
	if _, err := c.do(ctx, s, admin.Request{Action: admin.EndGoodbye}); err != nil && ctx.Err() == nil {
		c.opts.Log.Warn("the shadow for the agent's goodbye was not removed", zap.Error(err))
	}
}

func whyHeld(state restart.State) string {
	return cmp.Or(state.Goodbye.Unheard, "the others are electing a leader in its place")
}

func whyUnheard(state restart.State) string {
	return cmp.Or(state.Goodbye.Unheard, "the servers heard no goodbye from it")
}
