package agents

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/registrar/agents/cluster"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/event"
	"github.com/readdress/readdress/registrar/nomad"
)

// This file keeps up with Nomad's agent and its servers, if the config has a nomad block.

const (
	nomadLookTimeout = 2 * time.Second
	// allocationsLast is how long they are not read again on a host that has never moved. They are large.
	allocationsLast = 5 * time.Minute
	nomadRPCPort    = 4647
)

// NomadKnown is what was last seen. It stands in for an agent that is cut off or stopped.
type NomadKnown struct {
	Agent nomad.Agent `json:"agent,omitzero"`
	// Instance is the start of the agent that said so, as launch.Listener gives it.
	Instance uint32 `json:"instance,omitempty"`
	// Networks are as in nomad.Node, and NetworksOf is the start that had them. A server learns a new start's only when that registers.
	Networks   map[string]netip.Addr `json:"networks,omitempty"`
	NetworksOf uint32                `json:"networks_of,omitempty"`
	// Rerendered is as nomad.Node has it.
	Rerendered []string `json:"rerendered,omitempty"`
}

// A nomadView is the outcome of one look at the servers.
type nomadView struct {
	// at is when the look began, and instance is the start that it went through.
	at       time.Time
	instance uint32
	// isAsked says that a server has answered, with node. isDenied says that the token may not ask.
	isAsked, isDenied bool
	node              nomad.Node
	// shadows has the node's addresses that are on the host only for the sake of a forward.
	shadows map[netip.Addr]bool
	err     error

	// allocations are as of allocationsAt.
	allocations   []nomad.Allocation
	allocationsAt time.Time
}

var errReplaced = errors.New("the agent was replaced while it was asked")

func (s *state) nomadAPI() NomadAPI { return s.System.Nomad(s.Settings.Nomad.Settings, s.Host) }

func (nomadProgram) ask(ctx context.Context, s *state) error {
	if s.Settings.Nomad == nil {
		return errors.New("the config has no nomad block")
	}
	port := s.nomad.known.Agent.HTTPPort
	began, before := time.Now(), s.System.Listener(port)
	agent, err := s.nomadAPI().Agent(ctx)
	instance := s.System.Listener(agent.HTTPPort)
	if err == nil && agent.HTTPPort == port && before != 0 && before != instance {
		err = errReplaced
	}
	s.record(func(s *state) {
		n := &s.nomad
		if began.Before(n.answer.askedAt) || s.Settings.Nomad == nil {
			return
		}
		if n.answer = (answer{askedAt: began, isGiven: err == nil, isDenied: nomad.IsDenied(err)}); err == nil {
			n.known.Agent, n.known.Instance = agent, instance
			n.noteListener(instance, began)
		}
	})
	return err
}

func (l *Loop) watchNomad(ctx context.Context) {
	s, n := &l.state, &l.state.nomad
	if s.Settings.Nomad == nil || n.Debt != restart.NoDebt {
		return
	}
	p := pace{latest(s.changedAt, s.reloadedAt, n.EventAt, n.instanceAt), s.idle(), s.idle()}
	switch {
	case n.view.isDenied:
	case n.IsArriving, n.seen.IsStranded && n.HasReloaded():
		p.least = time.Second / 4
	case n.IsUnsettled, !n.view.isAsked, n.view.node.IsDown:
		p.least = time.Second
	}
	l.repeat(ctx, &l.jobs.nomad.look, p, lookAtNomad)

	// A client has only seconds from a missed heartbeat until its allocations are replaced.
	if due := n.known.Agent.HeartbeatDue(); n.isEnabled && !due.IsZero() && cluster.HasNames(n.known.Agent.Servers) {
		l.repeat(ctx, &l.jobs.nomadServers, pace{due, time.Second, 5 * time.Second}, findNomadServers)
	}
	if len(n.superseded) > 0 && n.Doing == restart.None && n.seen.Process.Phase == restart.Running {
		l.repeat(ctx, &l.jobs.superseded, pace{n.instanceAt, time.Second, s.idle()}, removeSuperseded)
	}
}

// lookAtNomad asks the agent and a server.
func lookAtNomad(ctx context.Context, s *state) {
	if s.Settings.Nomad == nil {
		return
	}
	limited, cancel := context.WithTimeout(ctx, nomadLookTimeout)
	defer cancel()
	view := nomadView{at: time.Now(), shadows: map[netip.Addr]bool{}}
	view.err = nomadProgram{}.ask(limited, s)
	n := &s.nomad
	switch id := n.known.Agent.NodeID; {
	case view.err != nil:
	case id == "":
		view.isAsked = true
	case !n.known.Agent.DownAt.IsZero(): // until then, a server would tell of the start before
		view.node, view.err = s.nomadAPI().Node(limited, id)
		view.isAsked = view.err == nil
	}
	view.instance, view.isDenied = n.known.Instance, nomad.IsDenied(view.err)
	for _, addr := range view.node.Networks {
		view.shadows[addr] = !s.Host.Network.Has(addr) && s.Services != nil && len(s.Services.ForwardedPorts(addr)) > 0
	}
	s.record(func(s *state) {
		n := &s.nomad
		if view.at.Before(n.view.at) || s.Settings.Nomad == nil {
			return
		}
		view.allocations, view.allocationsAt = n.view.allocations, n.view.allocationsAt // not to know is no end of a problem
		if n.view = view; view.isAsked {
			n.known.Networks, n.known.NetworksOf, n.serversFoundAt = view.node.Networks, view.instance, time.Time{}
		}
	})

	age := s.now.Sub(n.view.allocationsAt)
	isDue := len(s.departures) > 0 && age > time.Second || n.isEnabled && age > allocationsLast || s.isThorough
	if view.isAsked && n.known.Agent.NodeID != "" && isDue {
		err := s.lookAtAllocations(ctx)
		s.record(func(s *state) { s.nomad.view.err = err })
	}
}

func (s *state) lookAtAllocations(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, nomadLookTimeout)
	defer cancel()
	list, err := s.nomadAPI().Allocations(ctx, s.nomad.known.Agent.NodeID)
	if err == nil || errors.Is(err, nomad.ErrPartial) {
		s.record(func(s *state) {
			n := &s.nomad
			n.view.allocations, n.view.allocationsAt, n.known.Rerendered = list, s.now, nomad.Node{Allocations: list}.Rerendered()
		})
	}
	return err
}

// findNomadServers gives a client whose heartbeat is overdue the servers that its names lead to now. It never looks them up again itself.
func findNomadServers(ctx context.Context, s *state) {
	limited, cancel := context.WithTimeout(ctx, nomadLookTimeout)
	defer cancel()
	if err := (nomadProgram{}).ask(limited, s); err != nil || s.now.Before(s.nomad.known.Agent.HeartbeatDue()) {
		return
	}
	agent, reach := s.nomad.known.Agent, cluster.Reach{Network: s.System}
	known, named := asMembers(agent.KnownServers), asMembers(cluster.Resolve(ctx, s.System, agent.Servers, nomadRPCPort))
	found := cluster.Without(named, known)
	if found = reach.Answering(ctx, found, len(found)); len(found) == 0 {
		return
	}
	answering := reach.Answering(ctx, known, len(known))
	var servers []netip.AddrPort
	for _, server := range slices.Concat(found, answering) {
		servers = append(servers, server.RPC)
	}

	limited, cancel = context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	switch err := s.nomadAPI().SetServers(limited, servers); {
	case err == nil:
		s.Log.Info("Nomad servers found by name", event.Event{Kind: event.ServersFound, Reason: rpcAddresses(found)}.Field())
	case len(answering) == 0: // only a restart makes it look them up
		s.Log.Debug("Nomad's client was not given its servers", zap.Error(err))
		s.record(func(s *state) { s.nomad.serversFoundAt = cmp.Or(s.nomad.serversFoundAt, s.now) })
	}
}

func asMembers(servers []netip.AddrPort) (members []consul.Member) {
	for _, server := range servers {
		members = append(members, consul.Member{RPC: server})
	}
	return members
}

// isNomadsOwn reports the ID of a service that Nomad's agent has registered for itself.
func isNomadsOwn(id string) bool {
	return strings.HasPrefix(id, "_nomad-client-") || strings.HasPrefix(id, "_nomad-server-")
}

// removeSuperseded deregisters each service of the old agent's that the new one has registered under another ID.
func removeSuperseded(ctx context.Context, s *state) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	n := &s.nomad
	all, err := s.Services.Instances(ctx, s.consul.place.address)
	if err != nil {
		return
	}
	var left []string
	for _, old := range all.List {
		if !slices.Contains(n.superseded, old.ID) {
			continue
		}
		isReplaced := slices.ContainsFunc(all.List, func(in consul.Instance) bool {
			isAlike := in.Name() == old.Name() && in.Fields()[0].Port == old.Fields()[0].Port
			return isAlike && isNomadsOwn(in.ID) && !slices.Contains(n.superseded, in.ID)
		})
		if isReplaced && s.Consul.RemoveService(ctx, consul.Removal{ID: old.ID, Token: old.Token}) == nil {
			continue
		}
		if s.now.Sub(n.instanceAt) < 2*registerTime { // or else the new agent has the same ID
			left = append(left, old.ID)
		}
	}
	s.record(func(s *state) {
		if s.nomad.Doing == restart.None && s.nomad.Debt == restart.NoDebt {
			s.nomad.superseded = left
		}
	})
}
