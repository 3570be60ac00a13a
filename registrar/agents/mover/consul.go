package mover

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/cluster"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/problem"
)

const (
	// longestPause is how long a restart can keep services from moving on an agent that answers.
	longestPause = 10 * time.Second
	// routeTime is how long a DHCP client may take to set the routes after the address.
	routeTime = time.Second
	// blindAfter is when an agent is put on a newcomer although no server answers from there. It may have ways to find them that we lack.
	blindAfter = 40 * time.Second
	// healthLag is how long the catalog may lack a check's recovery after a restart, before the agent is made to sync.
	healthLag = time.Second
)

// A Registrar is what a restart of Consul needs of the registrar.
type Registrar interface {
	Pause() (resume func())
	Restarting(context.Context)
	Resend()
	FoundConfigDirs([]string)
}

// consulAgent is the program for Consul.
type consulAgent struct {
	*Mover
	watcher   *cluster.Watcher
	registrar Registrar
	abilities func() admin.Abilities
	// reached holds the servers that have answered from the new address. Only Run uses it, and leaderDueAt,
	// until when a server that waits for its turn takes a cluster without a leader to be electing one.
	reached     []consul.Member
	leaderDueAt time.Time

	// resume ends the registrar's pause, which began at pausedAt. The Mover's lock guards both.
	resume   func()
	pausedAt time.Time
}

// NewConsul returns a Mover of the Consul agent, which is idle until its first Update.
func NewConsul(opts Options, watcher *cluster.Watcher, registrar Registrar, abilities func() admin.Abilities) *Mover {
	c := &consulAgent{watcher: watcher, registrar: registrar, abilities: abilities}
	c.Mover = newMover(opts, c)
	return c.Mover
}

func (c *consulAgent) name() launch.Program { return launch.Consul }

func (c *consulAgent) settings(in Input) settings {
	return settings{in.Config.Agent.Means, in.Config.Agent.Enabled}
}

func (c *consulAgent) known() cluster.Known {
	known, _ := c.watcher.Known()
	return known
}

func (c *consulAgent) lastSeen(binder.Host) place {
	known := c.known()
	p := place{
		address: known.Agent.Address, addresses: map[string][]netip.Addr{},
		port: known.Agent.GossipPort, instance: known.Instance, hasPeers: known.HasPeers(),
	}
	for key, addrs := range known.Agent.Addresses {
		p.addresses[string(key)] = addrs
	}
	for _, member := range known.Members {
		p.join = append(p.join, member.Gossip)
	}
	return p
}

func (c *consulAgent) ask(ctx context.Context) bool {
	agent, err := c.watcher.LookAtAgent(ctx)
	return err == nil && agent.Status <= consul.Alive
}

func (c *consulAgent) askCluster(ctx context.Context, wait bool) {
	if wait {
		c.watcher.Look(ctx)
	} else {
		c.watcher.LookSoon()
	}
}

func (c *consulAgent) cluster(s situation) restart.Cluster {
	known, view := c.watcher.Known()
	seen := restart.Cluster{IsUnknowable: view.Denied, Indexes: restart.Indexes{Health: known.HealthIndex, Join: known.JoinIndex}}
	if !view.Asked {
		return seen
	}
	seen.AskedAt, seen.SkipsGossip = view.At, known.IsLone || isVoter(known)
	seen.IsAlive, seen.IsFailed, seen.IsAbsent = view.Node.IsAliveOn(s.agent.address), view.Node.Failed, view.Node.HealthIndex == 0
	seen.IsCaughtUp, seen.Lags = view.IsServed && (!s.State.Move.HasPeers || isVoter(known) && known.Raft.IsHealthy), view.HealthLags(healthLag)
	return seen
}

func (c *consulAgent) obstacle(s situation) problem.Problem {
	if !s.isEnabled {
		return problem.NotEnabled.With()
	}
	if known := c.known(); known.HasPeers() {
		return serverObstacle(s, known)
	}
	return problem.Problem{}
}

func (c *consulAgent) clear(ctx context.Context, s situation) restart.Outcome {
	known, move := c.known(), s.State.Move
	c.reached = nil
	// It is zero if the agent's way to the servers stays as it is.
	from := cmp.Or(move.Changes[known.Agent.AddressOf(consul.SerfLAN)], move.Changes[move.From])
	if known.HasPeers() {
		return c.clearServer(ctx, s, known, from)
	}
	if known.IsLone || !from.IsValid() {
		return restart.Outcome{}
	}

	servers := known.Servers()
	if c.reached = c.reach(ctx, s, from, servers, 1); len(c.reached) == 0 {
		c.reached = cluster.Answering(ctx, from, known.NamedServers(ctx), 1, cluster.DialTimeout)
	}
	isNewcomer := slices.ContainsFunc(s.agent.all(), func(addr netip.Addr) bool { return s.departure(addr).ToNewcomer })
	switch {
	case len(c.reached) > 0, isNewcomer && (len(servers) == 0 || s.now.Sub(move.OutSince) > blindAfter):
		return restart.Outcome{}
	case len(servers) == 0:
		return restart.Outcome{Failure: problem.NoServerKnown.With(from)}
	}
	return restart.Outcome{Failure: problem.NoServerAnswers.With(rpcAddresses(servers), from), IsPassing: !move.IsRequested}
}

// reach returns the servers that answer from an address, once enough do. Right after a loss its tries are quick, and many.
func (c *consulAgent) reach(ctx context.Context, s situation, from netip.Addr, servers []consul.Member, enough int) []consul.Member {
	isFirstTry := !s.State.Failure.Exists() && !s.State.Move.OutSince.IsZero()
	for began := time.Now(); isFirstTry && len(servers) > 0 && time.Since(began) < routeTime && ctx.Err() == nil; time.Sleep(poll) {
		if reached := cluster.Answering(ctx, from, servers, enough, routeTime/5); len(reached) >= enough {
			return reached
		}
	}
	return cluster.Answering(ctx, from, servers, enough, cluster.DialTimeout)
}

func rpcAddresses(servers []consul.Member) string {
	var addresses []string
	for _, server := range servers {
		addresses = append(addresses, server.RPC.String())
	}
	return problem.Some(addresses)
}

func (c *consulAgent) act(ctx context.Context, s situation, action restart.Action) restart.Goodbye {
	switch action {
	case restart.Leave:
		return c.sayGoodbye(ctx, s)
	case restart.Join:
		c.registrar.Pause()() // it may have been backing off from the stopped agent
	case restart.Resend:
		c.opts.Log.Info("making the Consul agent sync, since the catalog lags")
		c.registrar.Resend()
	case restart.ReportMoved:
		if s.State.Took > 0 {
			c.opts.Log.Warn("the move of the Consul agent was slow", zap.String("reason", whyUnheard(s.State)))
		}
	default:
	}
	c.endShadow(ctx, s)
	c.endTurn(ctx, s)
	return restart.Goodbye{}
}

// changed keeps the registrar away from an agent that is about to be restarted: its calls would hang, and hold up the goodbye.
func (c *consulAgent) changed(s situation) {
	if s.survey != nil {
		c.registrar.FoundConfigDirs(s.survey.Launch.Places)
	}

	var pauses bool
	switch s.State.Phase {
	case restart.Leaving, restart.Starting:
		pauses = true
	case restart.Preparing:
		pauses = !s.State.Failure.Exists()
	case restart.Idle, restart.Joining, restart.Refused, restart.Syncing:
		pauses = s.isDue() && s.instance != 0 && !c.lacksMeans(s).Exists()
	case restart.Blocked, restart.Holding, restart.Failed, restart.RollingBack:
	}
	switch {
	case !pauses:
		c.pausedAt = time.Time{}
	case c.pausedAt.IsZero():
		c.pausedAt, c.resume = s.now, c.registrar.Pause()
	}
	if c.resume != nil && (!pauses || s.now.Sub(c.pausedAt) > longestPause) {
		c.resume()
		c.resume = nil
	}
}
