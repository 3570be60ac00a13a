package mover

import (
	"cmp"
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents/addressfile"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/nomad"
	"github.com/readdress/readdress/registrar/problem"
)

const (
	// soonestDown is the least time in which a server gives up a client, less stopTime.
	soonestDown = 7 * time.Second
	// stopTime is how long before that a server must be stopped, with the pause between two tries.
	stopTime = 3 * time.Second
)

// nomadAgent is the program for Nomad.
type nomadAgent struct {
	*Mover
	watcher *nomad.Watcher
	// consulIsBack reports that Consul answered through its servers after a moment, and is not about to be restarted.
	consulIsBack func(since time.Time) bool
}

// NewNomad returns a Mover of Nomad's agent, which is idle until its first Update. It moves only after Consul's.
func NewNomad(opts Options, watcher *nomad.Watcher, consul *Mover) *Mover {
	n := &nomadAgent{watcher: watcher, consulIsBack: consul.isBack}
	n.Mover = newMover(opts, n)
	return n.Mover
}

func (n *nomadAgent) name() launch.Program { return launch.Nomad }

func (n *nomadAgent) settings(in Input) settings {
	if in.Config.Nomad == nil {
		return settings{}
	}
	return settings{in.Config.Nomad.Means, in.Config.Nomad.Move}
}

func (n *nomadAgent) lastSeen(host binder.Host) place {
	known, _ := n.watcher.Known()
	agent := known.Agent
	p := place{
		addresses: map[string][]netip.Addr{}, port: agent.HTTPPort, instance: known.Instance, hasPeers: agent.HasPeers,
		raft: agent.Raft, isPartial: agent.NodeID != "" && known.NetworksOf != known.Instance,
	}
	maps.Copy(p.addresses, agent.Addresses)
	for name, addr := range known.Networks {
		d := host.Departure(addr)
		from, _ := host.Network.Find(addr)
		to, _ := host.Network.Find(d.To)
		// A new start has looked at its interface afresh. And none would help while the old address is still that interface's first.
		if p.isPartial || from.Index != 0 && from.Index == to.Index {
			addr = cmp.Or(d.To, addr)
		}
		if name == nomad.DefaultNetwork {
			p.address, p.addresses[addressfile.NetworkInterface] = addr, []netip.Addr{addr}
		} else if !host.Network.Has(addr) { // we give it no other interface, but a start finds this one's new address
			p.addresses["client.host_network."+name] = []netip.Addr{addr}
		}
	}
	if all := p.all(); len(all) > 0 && !host.Follows(p.address) {
		p.address = all[max(slices.IndexFunc(all, host.Follows), 0)]
	}
	return p
}

func (n *nomadAgent) ask(ctx context.Context) bool { return n.watcher.LookAtAgent(ctx) == nil }

func (n *nomadAgent) askCluster(ctx context.Context, wait bool) {
	if wait {
		n.watcher.Look(ctx)
	} else {
		n.watcher.LookSoon()
	}
}

func (n *nomadAgent) cluster(s situation) restart.Cluster {
	_, view := n.watcher.Known()
	if !view.Asked || s.agent.isPartial {
		return restart.Cluster{IsUnknowable: view.Denied}
	}
	return restart.Cluster{AskedAt: view.At, SkipsGossip: true, IsAlive: !view.Node.IsDown, IsCaughtUp: true}
}

func (n *nomadAgent) obstacle(s situation) problem.Problem {
	switch known, _ := n.watcher.Known(); {
	case known.Agent.HasPeers:
		return problem.NomadHasPeers.With()
	case known.Agent.Drains:
		return problem.NomadDrains.With()
	case !s.isEnabled:
		return problem.NomadMoveOff.With()
	}
	return problem.Problem{}
}

// clear waits for Consul: a client that starts without it may fail to log its tasks in again, and then kills them.
// A server does not wait until it would give up its own client, which would cost them all.
func (n *nomadAgent) clear(ctx context.Context, s situation) restart.Outcome {
	known, _ := n.watcher.Known()
	move := s.State.Move
	isLastChance := !move.OutSince.IsZero() && s.now.After(move.OutSince.Add(soonestDown)) && s.now.After(known.Agent.DownAt.Add(-stopTime))
	switch {
	case known.Agent.IsServer && isLastChance, !s.State.Began.IsZero():
		return restart.Outcome{}
	case !n.consulIsBack(move.OutSince):
		return restart.Outcome{Failure: problem.NomadAwaits.With("the Consul agent"), IsPassing: true}
	case !answers(ctx, s.Config.Proxy.Address):
		return restart.Outcome{Failure: problem.NomadAwaits.With("readdress's proxy"), IsPassing: true}
	}
	return restart.Outcome{}
}

// answers is true for no address.
func answers(ctx context.Context, address string) bool {
	if address == "" {
		return true
	}
	network := "tcp"
	if path, isUnix := strings.CutPrefix(address, "unix://"); isUnix {
		network, address = "unix", path
	}
	conn, err := (&net.Dialer{Timeout: quickLook}).DialContext(ctx, network, address)
	return err == nil && conn.Close() == nil
}

func (n *nomadAgent) act(context.Context, situation, restart.Action) restart.Goodbye {
	return restart.Goodbye{}
}

func (n *nomadAgent) changed(situation) {}

func (n *nomadAgent) problems(s situation) []problem.Problem {
	if !s.isFollowed() {
		return nil
	}
	state, obstacle := s.State, n.Mover.obstacle(s)
	if state.Failure.Exists() && (state.Phase != restart.Idle || s.departure(state.Move.From).To.IsValid()) {
		obstacle = cmp.Or(obstacle, state.Failure)
	}
	for _, addr := range append([]netip.Addr{s.agent.address}, s.agent.all()...) {
		if d := s.departure(addr); !d.Works() {
			return []problem.Problem{nomadsUse(s, addr).With(addr, nextStep(launch.Nomad, s, addr, obstacle))}
		}
	}

	var list []problem.Problem
	switch step := "run `readdress move-agent`"; {
	case state.Phase != restart.Idle && state.Phase != restart.Blocked && state.Failure.Exists():
		return []problem.Problem{problem.NomadStuck.Because(state.Failure)}
	case state.Phase != restart.Idle && state.Phase != restart.Blocked:
		return []problem.Problem{problem.NomadRestarting.With(state.Move.To)}
	case obstacle.Exists():
		list, step = append(list, problem.NomadNotMoved.Because(obstacle)), obstacle.Cure
		fallthrough
	default:
		if d := s.departure(s.agent.address); d.To.IsValid() {
			list = append(list, problem.NomadLeaving.With(d.From, d.To, step))
		}
	}
	return list
}

// nomadsUse says what it costs that one of the agent's addresses does not work.
func nomadsUse(s situation, addr netip.Addr) problem.Kind {
	kind := problem.NomadAdvertisesGone
	for key, addrs := range s.agent.addresses {
		switch {
		case !slices.Contains(addrs, addr) || key == "advertise.http":
		case !strings.HasPrefix(key, "client."):
			return problem.NomadIsOnGone
		default:
			kind = problem.NomadGivesGone
		}
	}
	return kind
}
