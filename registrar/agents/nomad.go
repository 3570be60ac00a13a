package agents

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/readdress/readdress/registrar/agents/addressfile"
	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/nomad"
	"github.com/readdress/readdress/registrar/problem"
)

const (
	// soonestDown is the least time in which a server gives up a client, less stopTime.
	soonestDown = 7 * time.Second
	// stopTime is how long before that a server must be stopped, with the pause between two tries.
	stopTime = 3 * time.Second

	// advertisedAPI is only shown. Calls to an allocation go through the servers.
	advertisedAPI = "advertise.http"
	hostNetwork   = "client.host_network."
)

// A nomadState is what is known of Nomad's agent and its servers.
type nomadState struct {
	agent
	known NomadKnown
	view  nomadView
	// serversFoundAt is since when a client's servers have answered only where their names lead, while it may not be told so.
	serversFoundAt time.Time
	// superseded holds the IDs of the services that the agent had registered for itself before our restart.
	superseded []string
}

type nomadProgram struct{}

func (nomadProgram) means(s *state) (Means, bool) {
	if s.Settings.Nomad == nil {
		return Means{}, false
	}
	return s.Settings.Nomad.Means, s.Settings.Nomad.Move
}

func (nomadProgram) place(s *state) place {
	known := &s.nomad.known
	agent := &known.Agent
	p := place{
		port: agent.HTTPPort, instance: known.Instance, hasPeers: agent.HasPeers, raft: agent.Raft,
		isPartial: agent.NodeID != "" && known.NetworksOf != known.Instance,
	}
	if p.port == 0 {
		return p
	}
	p.addresses = map[string][]netip.Addr{}
	for name, addr := range known.Networks {
		d := s.Host.Departure(addr)
		from, _ := s.Host.Network.Find(addr)
		to, _ := s.Host.Network.Find(d.To)
		// A new start has looked at its interface afresh. And none would help while the old address is still that interface's first.
		if p.isPartial || from.Index != 0 && from.Index == to.Index {
			addr = cmp.Or(d.To, addr)
		}
		if name == nomad.DefaultNetwork {
			p.address = addr
			p.add(addressfile.NetworkInterface, addr)
		} else if !s.Host.Network.Has(addr) && !s.hostNetworkProblem(name).Exists() {
			p.add(hostNetwork+name, addr) // we give it no other interface, but a start finds this one's new address
		}
	}
	isNeeded := map[netip.Addr]bool{}
	for _, addr := range p.all {
		isNeeded[addr] = true
	}
	for key, addrs := range agent.Addresses {
		p.add(key, addrs...)
		for _, addr := range addrs {
			isNeeded[addr] = isNeeded[addr] || key != advertisedAPI
		}
	}
	if shown := agent.Addresses[advertisedAPI]; agent.Reloads && len(shown) > 0 && !isNeeded[shown[0]] {
		p.dispensable = shown[0]
	}
	for _, addr := range p.all {
		if !s.follows(p.address) && (s.follows(addr) || !p.address.IsValid()) {
			p.address = addr
		}
	}
	return p
}

func (nomadProgram) cluster(a situation) restart.Cluster {
	n := &a.nomad
	c := restart.Cluster{ReachableSince: n.serversFoundAt, HaveMoved: !n.serversFoundAt.IsZero()}
	if n.view.instance != a.instance {
		return c
	}
	c.AskedAt, c.IsUnknowable, c.HasAnswered = n.view.at, n.view.isDenied, n.view.isAsked && !a.place.isPartial
	c.IsAlive, c.SkipsGossip, c.IsCaughtUp = c.HasAnswered && !n.view.node.IsDown, true, true
	return c
}

func (nomadProgram) obstacle(a situation) problem.Problem {
	switch agent := &a.nomad.known.Agent; {
	case agent.HasPeers:
		return problem.NomadHasPeers.With()
	case agent.Drains:
		return problem.NomadDrains.With()
	case !a.isEnabled:
		return problem.NomadMoveOff.With()
	}
	return problem.Problem{}
}

// doubt is for the tasks that a restart would restart. A lone server would lose them all if it stayed on a lost address.
func (nomadProgram) doubt(a situation) problem.Problem {
	wouldLoseThem := a.nomad.known.Agent.IsServer && (a.seen.IsStranded || !a.seen.Move.Exists())
	if tasks := a.nomad.known.Rerendered; len(tasks) > 0 && !wouldLoseThem && (a.requests == 0 || !a.isForced) {
		return problem.NomadWouldRestartTasks.With(strings.Join(tasks, ", "))
	}
	return problem.Problem{}
}

// mayReload reports that the agent has lost only the addresses of its interfaces, and that these stay the same.
func (nomadProgram) mayReload(a situation) bool {
	isUntried := a.seen.Process.Phase == restart.Running && a.seen.IsStranded && !a.HasReloaded()
	if !isUntried || !a.isEnabled || !a.wouldReloadForNewLease() {
		return false
	}
	for from, to := range a.seen.Move.Changes {
		if from != a.place.dispensable && a.Host.Entry(from).Link != a.Host.Entry(to).Link {
			return false
		}
	}
	return true
}

// wouldReloadForNewLease reports a Nomad that looks at its interfaces on a signal, and is bound to no address of a binding.
func (s *state) wouldReloadForNewLease() bool {
	agent := &s.nomad.known.Agent
	for key, addrs := range agent.Addresses {
		if key != advertisedAPI && slices.ContainsFunc(addrs, s.follows) {
			return false
		}
	}
	return agent.Reloads
}

// grace leaves it to the unit: a kill in the middle of a task's set-up costs that allocation.
func (nomadProgram) grace(situation) time.Duration { return admin.UnitsOwnTime }

// checkPreconditions waits for Consul: a client that starts without it may fail to log its tasks in again, and then kills them.
// A server does not wait until it would give up its own client, which would cost them all.
func (p nomadProgram) checkPreconditions(ctx context.Context, a situation) verdict {
	agent, outSince := a.nomad.known.Agent, a.seen.Move.OutSince
	isLastChance := !outSince.IsZero() && a.now.After(outSince.Add(soonestDown)) && a.now.After(agent.DownAt.Add(-stopTime))
	switch proxy := a.Settings.ProxyAddress; {
	case agent.IsServer && isLastChance:
		return verdict{method: restart.WithoutGoodbye}
	case !a.isConsulBack(outSince):
		return verdict{obstacle: problem.NomadAwaits.With("the Consul agent"), isTransient: true}
	case proxy != "" && !a.System.Listens(ctx, proxy):
		return verdict{obstacle: problem.NomadAwaits.With("readdress's proxy"), isTransient: true}
	case p.mayReload(a):
		return verdict{method: restart.BySignal}
	case a.seen.Process.Phase != restart.Running || agent.NodeID == "" || agent.IsServer && a.seen.IsStranded:
		return verdict{method: restart.WithoutGoodbye}
	}

	// The signal may have worked, though no server could tell us so.
	if n := &a.nomad; a.HasReloaded() && !n.view.isAsked && !n.view.isDenied && n.serversFoundAt.IsZero() && a.requests == 0 {
		return verdict{obstacle: problem.NomadAwaits.With("a Nomad server"), isTransient: true}
	}

	// A job may have come since the last look. Servers that have moved have placed none.
	err := a.lookAtAllocations(ctx)
	mayLackSome := err != nil && !errors.Is(err, nomad.ErrPartial) && a.nomad.serversFoundAt.IsZero()
	switch obstacle := p.doubt(a); {
	case obstacle.Exists():
		return verdict{obstacle: obstacle}
	case mayLackSome && (a.requests == 0 || !a.isForced):
		return verdict{obstacle: problem.NomadTasksUnknown.With(err), isTransient: a.requests == 0}
	}
	return verdict{method: restart.WithoutGoodbye}
}

// isConsulBack reports that a server has answered through the Consul agent since a moment, and
// that it is not about to be restarted. So it does for an agent that has never been seen.
func (s *state) isConsulBack(since time.Time) bool {
	c := &s.consul
	isDue := !c.seen.DueAt.IsZero() && !s.now.Before(c.seen.DueAt)
	return c.place.port == 0 || !isDue && c.Doing == restart.None && c.IsAccepted && c.view.At.After(since)
}

func (nomadProgram) cover(_ context.Context, a situation) {
	listing, _ := a.Services.Listing()
	var own []string
	for id := range listing.Addresses {
		if isNomadsOwn(id) {
			own = append(own, id)
		}
	}
	a.record(func(s *state) { s.nomad.superseded = own })
	a.done()
}

func (nomadProgram) leave(_ context.Context, a situation) {
	a.note(func(a situation) { a.State = a.Left(restart.Goodbye{}, false, a.now) })
}

// hostNetworkProblem tells of a host_network whose cidr no start of Nomad would find a working address in.
func (s *state) hostNetworkProblem(name string) problem.Problem {
	cidr, isSet := s.nomad.known.Agent.CIDRs[name]
	if !isSet {
		return problem.Problem{}
	}
	if given := s.nomad.known.Networks[name]; s.nomad.view.shadows[given] {
		return problem.NomadNetworkOnShadow.With(name, given, cidr)
	}
	if slices.ContainsFunc(s.Host.Network.Global(), cidr.Contains) {
		return problem.Problem{}
	}
	for _, d := range s.hostDepartures {
		if cidr.Contains(d.From) && d.To.IsValid() {
			return problem.NomadNetworkUnmatched.With(name, cidr, d.To)
		}
	}
	return problem.Problem{}
}
