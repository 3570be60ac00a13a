package agents

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/nft"
)

// The cluster refuses a node on a new address until it has left from the old one, or has been failed for 30 s.

const (
	// leaveLimit is above the 5 s for which serf tries to spread the word. A server first leaves Raft and the WAN pool.
	leaveLimit, serverLeaveLimit = 6 * time.Second, 25 * time.Second
	// refutePause is well under the 4 s for which a member is suspected before it is failed.
	refutePause = time.Second
	// lanInterval and wanInterval are those of memberlist's gossip.
	lanInterval, wanInterval = 200 * time.Millisecond, 500 * time.Millisecond
	// confirmLimit is how long a leader gets to drop the node, once the agent has left.
	confirmLimit = 2 * time.Second
)

// A farewell is one goodbye of the Consul agent's.
type farewell struct {
	situation
	// kernel is what the kernel is doing for it.
	kernel nft.Goodbye
	reached
	isLost bool
	// isUnderWay says that it has begun on the call of a daemon that was killed.
	isUnderWay bool
	// isCalledOff says that things have changed, and that the agent has not left.
	isCalledOff bool
}

func (consulProgram) leave(ctx context.Context, a situation) {
	f := farewell{situation: a, kernel: a.shadow(), reached: a.consul.reached, isLost: !a.seen.Move.OutSince.IsZero()}
	var shadowErr error
	if !a.consul.hasShadow && !f.takeOver(ctx) {
		shadowErr = a.beginGoodbye(ctx, f.kernel)
	}
	if a.consul.known.Agent.Members == 0 { // a daemon that has just started has only what is stored
		a.askQuickly(ctx)
	}
	status := a.ownStatus(ctx)
	f.isUnderWay = status > consul.Alive
	f.isCalledOff = status == consul.Alive && a.Method == restart.WithGoodbye && !f.isStillSafe(ctx)
	var goodbye restart.Goodbye
	if !f.isCalledOff {
		goodbye = f.say(ctx, shadowErr)
	}
	if f.isCalledOff {
		a.note(func(a situation) { a.State = a.CalledOff() })
		return
	}
	a.coverAgain(ctx)
	if goodbye.IsSaid && f.kernel.Lost.IsValid() {
		a.dropShadow(ctx)
	}
	a.note(func(a situation) { a.State = a.Left(goodbye, a.place.hasPeers, a.now) })
}

// takeOver reports that the kernel has an earlier daemon's goodbye, and that the agent may have left.
// To begin anew would lift the cut of its calls.
func (f *farewell) takeOver(ctx context.Context) bool {
	if !f.System.SaysGoodbye() {
		return false
	}
	f.Consul.UseShadow(f.System.GoodbyeShadow())
	return f.ownStatus(ctx) != consul.Alive
}

// isStillSafe is the last look: the copies may have taken seconds, or an earlier daemon may have begun the move.
func (f *farewell) isStillSafe(ctx context.Context) bool {
	known := f.consul.known
	if !f.seen.Move.Exists() || !known.HasPeers() {
		return f.seen.Move.Exists()
	}
	q := quorumOf(known)
	f.lan = f.reach().Answering(ctx, q.others, q.needed)
	return len(f.lan) >= q.needed
}

func (f *farewell) say(ctx context.Context, shadowErr error) (goodbye restart.Goodbye) {
	known := f.consul.known
	bound := known.Agent.AddressOf(consul.SerfLAN)
	switch {
	case f.Method != restart.WithGoodbye:
		f.steer(ctx) // it may leave on the signal
		return goodbye
	case len(known.Members)+len(known.WAN) == 0: // there is nobody to tell
		return goodbye
	case shadowErr != nil && !f.departure(bound).Works():
		goodbye.Unheard = fmt.Sprintf("it was bound to %s, and could not say goodbye from there: %v", bound, shadowErr)
		return goodbye
	}

	var joinErr error
	f.findListeners(ctx)
	if move := f.seen.Move; f.isLost && move.From != move.To {
		if !f.isUnderWay {
			joinErr = f.joinAgain(ctx)
		}
		goodbye.Joined = joinErr == nil
	}
	goodbye.WasLeader = f.isLost && known.HasPeers() && known.Raft.Leader == known.Agent.Node
	f.coverAgain(ctx)
	f.steer(ctx)
	if f.isCalledOff = !f.isUnderWay && f.hasHostChanged(); f.isCalledOff {
		return goodbye
	}

	// An agent that has left ends. So where the command may fail, its own signal must bring the goodbye about.
	leavesOnSignal := known.Agent.LeavesOnTerm && known.Agent.LeavesOnInt
	switch {
	case f.commandMayFail() && !leavesOnSignal:
		goodbye.Unheard = "agent.restart has yet to show that it works, and the agent says no goodbye on a signal"
		return goodbye
	case f.commandMayFail(), !f.isLost && f.Restart != nil && leavesOnSignal:
		return goodbye
	}

	switch err := f.leave(ctx); {
	case consul.IsDenied(err):
		goodbye.Unheard = "readdress's token may not make it say goodbye"
	case err != nil:
		goodbye.Unheard = "its goodbye has failed: " + err.Error()
	case joinErr != nil:
		goodbye.IsSaid, goodbye.Unheard = true, "it could not reach a server for its goodbye"
	default:
		goodbye.IsSaid, goodbye.Unheard = true, f.confirm(ctx)
	}
	return goodbye
}

// findListeners completes the members that answer, for each pool.
func (f *farewell) findListeners(ctx context.Context) {
	reach := f.reach()
	reach.Timeout = quickLook
	if len(f.lan) == 0 {
		f.lan = reach.Answering(ctx, f.consul.known.Members, 1)
	}
	f.wan = reach.Answering(ctx, f.consul.known.WAN, 1)
}

// joinAgain brings back a member that has been given up for failed, since the goodbye of such a one does not count.
// The first exchange tells the agent that it has failed, and the second has its denial.
func (f *farewell) joinAgain(ctx context.Context) error {
	join(ctx, f.Consul.JoinWAN, slices.Concat(f.wan, f.wan))
	members := slices.Concat(f.lan, f.consul.known.Members)
	if len(members) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, joinLimit)
	defer cancel()
	return cmp.Or(f.Consul.Join(ctx, members[0].Gossip), f.Consul.Join(ctx, members[0].Gossip))
}

// steer sends the agent's gossip to members that answer. It also cuts its calls to the servers if anything is in
// maintenance: once it has left, it would put back a service whose check changes, without its maintenance.
func (f *farewell) steer(ctx context.Context) {
	known, before := f.consul.known, f.kernel
	f.kernel.Pools, f.kernel.Cut = nil, nil
	for port, members := range map[uint16][]consul.Member{known.Agent.GossipPort: f.lan, known.Agent.WANPort: f.wan} {
		if len(members) > 0 && f.Method == restart.WithGoodbye {
			f.kernel.Pools = append(f.kernel.Pools, nft.Pool{Port: port, To: members[0].Gossip})
		}
	}
	if f.consul.hasMaintenance && !f.isLeader { // a leader's calls are Raft's too
		for _, server := range known.Servers() {
			f.kernel.Cut = append(f.kernel.Cut, server.RPC.Port())
		}
		f.kernel.Cut = slices.Compact(slices.Sorted(slices.Values(f.kernel.Cut)))
	}
	if known.IsLone { // see awaitReplay
		f.kernel.Closed = known.Agent.RPCPort
	}
	if bound := known.Agent.AddressOf(consul.SerfLAN); f.seen.Move.Changes[bound].IsValid() {
		f.kernel.CutFrom = bound // which spares the next agent
	}
	if err := f.beginGoodbye(ctx, f.kernel); err != nil {
		f.Log.Debug("the agent's goodbye is not steered", zap.Error(err)) // a lasting cause is a warning already
		f.kernel = before
	}
}

// leave returns once the agent has told somebody. It would itself take seconds longer.
func (f *farewell) leave(ctx context.Context) error {
	limit := leaveLimit
	if f.consul.known.Agent.IsServer {
		limit = serverLeaveLimit
	}
	// The call is not cut short when we return, and ends with the agent.
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errors.New("the agent has not left after "+limit.String()))
	defer cancel()
	calls, agent := f.leaveCalls(ctx), f.Consul
	ended := make(chan error, calls)
	for range calls {
		go func() { ended <- agent.Leave(ctx) }()
	}
	for joinedAt := time.Now(); ; {
		switch status := f.ownStatus(ctx); {
		case status == consul.Left && !f.isInWAN(ctx), f.isUnderWay && f.System.Listener(f.place.port) != f.instance:
			return nil
		case status == consul.Alive && f.isLost && time.Since(joinedAt) > refutePause:
			// A server may spend seconds on Raft and the WAN pool first. No probe reaches it meanwhile, and it would be failed before it has left.
			f.wan = nil
			_ = f.joinAgain(ctx) // at worst, its goodbye comes too late
			joinedAt = time.Now()
		}
		if f.isLeader && f.consul.hasMaintenance && !f.stillLeads(ctx) {
			f.isLeader = false
			f.steer(ctx)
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

// leaveCalls returns how often to call for the leave. A server leaves its WAN pool first, and then waits 3 s: a follower
// that hears no leader for that long may stand for election, and its return then deposes the leader. A second call finds
// that pool being left, and goes on to the LAN pool. A leader must hand over first, and other datacenters need
// those seconds to hear the goodbye for sure.
func (f *farewell) leaveCalls(ctx context.Context) int {
	switch {
	case f.isUnderWay: // one more would shut a client down before it is heard
		return 0
	case !f.isLeader && len(f.consul.known.WAN) == 0 && f.isInWAN(ctx):
		return 2
	}
	return 1
}

// isInWAN reports a server that has yet to leave its WAN pool, as far as the token may see.
func (f *farewell) isInWAN(ctx context.Context) bool {
	agent := f.consul.known.Agent
	if agent.WANPort == 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, quickLook)
	defer cancel()
	members, _ := f.Consul.WANMembers(ctx)
	return slices.ContainsFunc(members, func(m consul.Member) bool {
		return m.Name == agent.Node+"."+agent.Datacenter && m.Status != consul.Left
	})
}

func (f *farewell) stillLeads(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, quickLook)
	defer cancel()
	raft, err := f.Consul.OwnRaft(ctx)
	return err == nil && raft.Leader == f.consul.known.Agent.Node
}

// confirm waits until the catalog no longer has the node, and returns why it still does. Where the agent can't ask, it
// gives gossip its time, and the new agent asks: a server's own catalog is no longer kept up, and calls may be cut.
func (f *farewell) confirm(ctx context.Context) (unheard string) {
	agent := f.consul.known.Agent
	spreadAt := time.Now().Add(max(spreadTime(max(agent.Members, 2), lanInterval), spreadTime(agent.WANMembers, wanInterval)))
	limited, cancel := context.WithTimeout(ctx, confirmLimit)
	defer cancel()
	for !agent.IsServer && len(f.kernel.Cut) == 0 {
		node, err := f.Consul.Node(limited, agent.Node)
		if err != nil && limited.Err() == nil {
			break
		}
		if err == nil && node.HealthIndex == 0 {
			return ""
		}
		if !sleep(limited, poll) {
			return "the servers heard no goodbye from it"
		}
	}
	sleep(ctx, time.Until(spreadAt))
	return ""
}

// spreadTime returns how long a pool takes to hear a thing. In each interval, those who know tell three others.
func spreadTime(members int, interval time.Duration) time.Duration {
	if members <= 1 {
		return 0
	}
	rounds := 1 + math.Log(float64(members))/math.Log(4)
	return time.Duration(rounds * float64(interval))
}

// ownStatus returns how the agent's gossip has the agent itself, or 0 if it does not say.
func (a situation) ownStatus(ctx context.Context) consul.MemberStatus {
	ctx, cancel := context.WithTimeout(ctx, quickLook)
	defer cancel()
	node := a.consul.known.Agent.Node
	members, _ := a.Consul.Servers(ctx, node)
	if at := slices.IndexFunc(members, func(m consul.Member) bool { return m.Name == node }); at >= 0 {
		return members[at].Status
	}
	return 0
}

func whyHeld(goodbye restart.Goodbye) string {
	return cmp.Or(goodbye.Unheard, "the others are electing a leader in its place")
}

func whyUnheard(goodbye restart.Goodbye) string {
	return cmp.Or(goodbye.Unheard, "the servers heard no goodbye from it")
}
