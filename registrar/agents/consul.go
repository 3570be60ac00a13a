package agents

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/agents/cluster"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

const (
	lookTimeout = 5 * time.Second
	// headStart lets the services move before the first look after a change.
	headStart = 40 * time.Millisecond
	// closeLook is the pace while clients may be missing something.
	closeLook = 100 * time.Millisecond
	// rightsLast is how long an answer about ACLs is trusted. The agent logs each refusal.
	rightsLast = 10 * time.Minute
)

// A consulState is what is known of the Consul agent and its cluster.
type consulState struct {
	agent
	known cluster.Known
	view  cluster.View
	paths cluster.Paths
	// troubleAt is when a look last found trouble after one that had found none.
	troubleAt time.Time
	// sessions names those that a move which is waiting would end.
	sessions []string

	// reached holds the members that have answered from the new address, for the move that is under way.
	reached reached
	search  search
	origin  origin

	cover CoverMemory
	coverState
	// mayHoldTurn says that consul.TurnKey may be ours, and leaderDueAt until when a cluster without a leader may be electing one.
	mayHoldTurn bool
	leaderDueAt time.Time
	// mayBeInGoodbye says that the kernel may have something for a goodbye, of this daemon or an earlier one.
	mayBeInGoodbye bool
	hasShadow      bool
}

type consulProgram struct{}

func (consulProgram) means(s *state) (Means, bool) {
	return s.Settings.Consul.Means, s.Settings.Consul.Enabled
}

func (consulProgram) place(s *state) place {
	known := &s.consul.known
	p := place{
		address: known.Agent.Address, addresses: make(map[string][]netip.Addr, len(known.Agent.Addresses)),
		port: known.Agent.GossipPort, instance: known.Instance,
		isLocal: known.Local.IsGlobalUnicast(), hasPeers: known.HasPeers(), isLone: known.IsLone,
	}
	for key, addrs := range known.Agent.Addresses {
		p.add(string(key), addrs...)
	}
	members := known.Members
	if len(s.consul.search.named) > 0 {
		members = s.consul.search.named
	}
	for _, member := range members {
		p.join = append(p.join, member.Gossip)
	}
	return p
}

func (consulProgram) cluster(a situation) restart.Cluster {
	known, view := &a.consul.known, &a.consul.view
	found := &a.consul.search
	c := restart.Cluster{
		ReachableSince: found.reachableSince, HaveMoved: found.haveMoved, HaveQuorum: found.haveQuorum, MayJoin: !known.DeniesLeave,
	}
	if view.Instance != a.instance || view.At.Before(a.instanceAt) && a.instance == 0 {
		return c
	}
	c.AskedAt, c.IsUnknowable, c.HasAnswered = view.At, view.Denied, view.Asked
	c.IsAlive, c.Indexes = view.Node.IsAliveOn(a.place.address), restart.Indexes{Health: view.Node.HealthIndex, Join: view.Node.JoinIndex}
	c.SkipsGossip = known.IsLone || known.IsVoter() || !a.isFollowed
	bound := known.Agent.AddressOf(consul.SerfLAN)
	c.OldAddressWorks = a.Host.Network.Works(a.AcceptedOn) && (bound.IsUnspecified() || bound == a.AcceptedOn)
	isJudgedAsVoter := known.HasPeers() && a.Settings.Consul.AllowServer
	c.IsCaughtUp = view.IsServed && view.Agrees && !a.consul.cover.HasBarriers && !a.consul.mayBeClosed() &&
		(!isJudgedAsVoter || known.IsVoter() && known.Raft.IsHealthy)
	return c
}

func (consulProgram) obstacle(a situation) problem.Problem {
	switch known := &a.consul.known; {
	case !a.isEnabled:
		return problem.NotEnabled.With()
	case known.HasPeers() && !a.Settings.Consul.AllowServer:
		return problem.ServerNotAllowed.With()
	case known.HasPeers() && a.commandMayFail():
		return problem.CommandLacksRights.With()
	case known.TokenLoss.IsRevoked && known.Agent.StartNeedsServer:
		return problem.TokenRevoked.With()
	}
	return problem.Problem{}
}

func (consulProgram) doubt(a situation) problem.Problem {
	if known := &a.consul.known; known.HasPeers() && !a.IsUnsettled {
		return judgeRaft(known.Raft, known.RaftError)
	}
	return problem.Problem{}
}

func (consulProgram) mayReload(situation) bool { return false }

func (consulProgram) grace(a situation) time.Duration {
	const shutdownTime = 2 * time.Second // it says goodbye in that time if it is set up to
	hasLeft := a.Goodbye.IsSaid && a.instance == a.Replaces && a.Method == restart.WithGoodbye
	if mustNotLeave := a.place.hasPeers && a.Method == restart.WithoutGoodbye; a.instance != 0 && (hasLeft || mustNotLeave) {
		return 0
	}
	return shutdownTime
}

func (consulProgram) ask(ctx context.Context, s *state) error {
	port := s.consul.known.Agent.GossipPort
	began, instance := time.Now(), s.System.Listener(port)
	agent, err := s.Consul.Self(ctx)
	if err == nil {
		// One that has been replaced meanwhile may not be the one that has answered.
		if after := s.System.Listener(agent.GossipPort); after != instance && agent.GossipPort == port {
			err = errReplaced
		} else {
			instance = after
		}
	}
	s.record(func(s *state) {
		c := &s.consul
		if began.Before(c.answer.askedAt) {
			return
		}
		c.answer = answer{began, err == nil, consul.IsDenied(err), agent.Status > consul.Alive}
		if err != nil {
			return
		}
		if c.known.Agent, c.known.Instance = agent, instance; s.Host.Network.Has(agent.Address) {
			c.known.Local = agent.Address
		}
		c.noteListener(instance, began)
	})
	return err
}

// AgentSaid takes what the registrar has heard from the agent, which may have been restarted by another. It does not block.
func (l *Loop) AgentSaid(agent consul.Info) {
	known := l.published.Load().consul.known.Agent
	if agent.Node != "" && !maps.EqualFunc(agent.Addresses, known.Addresses, slices.Equal) {
		l.post(message{changes: []change{func(s *state) { s.consul.troubleAt = s.now }}})
	} else {
		l.poked.Poke() // a step sees whether it is another process
	}
}

// watchConsul starts all that is to be done about Consul, other than its restart.
func (l *Loop) watchConsul(ctx context.Context) {
	s := &l.state
	a, _ := s.situations()
	l.checkOrigin(ctx, a)
	l.endGoodbye(ctx, a)
	l.findServers(ctx, a)
	if a.Debt != restart.NoDebt || a.Doing == restart.Cover {
		return
	}
	l.repeat(ctx, &l.jobs.consul.look, s.lookPace(), lookAtConsul)
	if len(s.consul.known.Members) > 0 {
		l.repeat(ctx, &l.jobs.paths, s.pathsPace(), lookAtPaths)
	}
	if s.mayAskRights() {
		l.repeat(ctx, &l.jobs.rights, pace{latest(s.reloadedAt, a.surveyedAt), rightsLast, rightsLast}, lookAtRights)
	}
	l.tendCover(ctx, a)
	l.endTurn(ctx, a)
}

func (s *state) lookPace() pace {
	c := &s.consul
	p := pace{latest(s.changedAt.Add(headStart), s.reloadedAt, c.EventAt, c.instanceAt, c.troubleAt), s.idle(), s.idle()}
	switch {
	case c.view.Denied:
	case c.IsArriving: // history's outage ends with a look
		p.least, p.most = closeLook, time.Second
	case !c.search.reachableSince.IsZero(): // a join may work at any moment
		p.least, p.most = time.Second, 2*time.Second
	case c.view.Asked && !c.view.IsServed:
		p.least = closeLook
	case c.IsUnsettled, c.view.IsTroubled():
		p.least = time.Second
	}
	return p
}

// pathsPace is quick while the agent's address is cut off, or is deprecated and so may be at any moment.
func (s *state) pathsPace() pace {
	c := &s.consul
	p := pace{latest(s.changedAt, s.reloadedAt), s.idle(), s.idle()}
	_, address := s.Host.Network.Find(c.place.address)
	_, isCutOff := c.paths.CutOffSince[c.place.address]
	switch {
	case isCutOff, address.Deprecated && s.departure(c.place.address).To.IsValid():
		p.least, p.most = time.Second, time.Second
	case len(c.paths.Problems) > 0:
		p.least = time.Second
	}
	return p
}

// lookAtConsul asks the agent, and through it a server.
func lookAtConsul(ctx context.Context, s *state) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	began := time.Now()
	err := consulProgram{}.ask(ctx, s)
	c := &s.consul
	look := cluster.Look{
		API: s.Consul, Host: s.Host, Known: c.known, Last: c.view, Listing: s.listing,
		IsUnsettled: c.IsUnsettled, AllowServer: s.Settings.Consul.AllowServer,
	}
	view, stranded := look.Take(ctx, began, err), c.known.Stranded(s.Host)
	s.record(func(s *state) {
		c := &s.consul
		if view.At.Before(c.view.At) {
			return
		}
		if view.IsTroubled() && !c.view.IsTroubled() {
			c.troubleAt = view.At
		}
		// If the address went while we asked, or a restart began, what is known of the others is newer than this.
		if c.view = view; c.known.Stranded(s.Host) == stranded && c.Debt == restart.NoDebt {
			c.known.Others = look.Known.Others
		}
	})
}

func (s *state) listing(ctx context.Context, fresh bool) (_ services.Listing, known bool) {
	if s.Services == nil || fresh && s.Services.Sync(ctx) != nil {
		return services.Listing{}, false
	}
	return s.Services.Listing()
}

func lookAtPaths(ctx context.Context, s *state) {
	if next := s.consul.paths.Next(ctx, s.System, s.Host, s.consul.known); ctx.Err() == nil {
		s.record(func(s *state) { s.consul.paths = next })
	}
}

// mayAskRights is false where the answer would be of no use, and while the agent can't ask a server.
func (s *state) mayAskRights() bool {
	c := &s.consul
	return c.place.isLocal && (c.view.Asked || c.view.Denied) && !c.seen.IsStranded && c.view.Instance == c.instance
}

func lookAtRights(ctx context.Context, s *state) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	c := &s.consul
	var rights cluster.Rights
	if agent := c.known.Agent; agent.ACLs {
		rights.DeniesLeave = s.Consul.DeniesLeave(ctx)
		rights.DeniesPlaceholder = s.wantsPlaceholder() && s.Consul.DeniesPlaceholder(ctx, agent.Node)
		if c.survey != nil {
			rights.TokenLoss = s.Consul.TokenLoss(ctx, agent, c.survey.Launch.Places)
		}
	}
	if ctx.Err() == nil {
		s.record(func(s *state) { s.consul.known.Rights = rights })
	}
}

// isMoveInSight reports that a binding has left one of the Consul agent's addresses, which still works, for another.
func (s *state) isMoveInSight() bool { return s.consul.seen.Move.IsPlanned() }

// lookAtSessions finds those that a move would end, as far as the token may see them. A node that is cut off has none to lose.
func lookAtSessions(ctx context.Context, s *state) {
	var names []string
	if s.consul.view.Asked && s.isMoveInSight() {
		names, _ = s.Consul.Sessions(ctx, s.consul.known.Agent.Node)
	}
	s.record(func(s *state) { s.consul.sessions = names })
}
