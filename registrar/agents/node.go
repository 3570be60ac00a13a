// Package agents keeps the host itself in the cluster, beside the registrar that moves its services.
package agents

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/cluster"
	"github.com/readdress/readdress/registrar/agents/deadconn"
	"github.com/readdress/readdress/registrar/agents/mover"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/nomad"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

// Input is the configuration and the host.
type Input = mover.Input

// Options connects a Node to the daemon.
type Options struct {
	Log       *zap.Logger
	StateDir  string
	Memory    Memory
	Registrar *services.Registrar
	// Save stores the Memory. It is called after each step, whether or not that has changed.
	Save func(Memory) error
	// Recall, Restarted and Failed are as in mover.Options.
	Recall            func(ctx context.Context, binding string, addrs []netip.Addr)
	Restarted, Failed func()
	// Stepped is called when the Problems may have changed. It must not block.
	Stepped func()
}

// A Node is safe for concurrent use.
type Node struct {
	opts    Options
	watcher *cluster.Watcher
	closer  *deadconn.Closer
	consul  *mover.Mover

	nomadWatcher *nomad.Watcher
	nomad        *mover.Mover

	input     atomic.Pointer[Input]
	abilities atomic.Pointer[admin.Abilities]
	// sessions names those that a move which is waiting would end.
	sessions atomic.Pointer[[]string]

	saving  sync.Mutex // keeps saves in order, and guards saveErr
	saveErr error
}

// New returns a Node that is idle until its first Update.
func New(opts Options) *Node {
	n := &Node{opts: opts}
	n.input.Store(&Input{})
	n.abilities.Store(&admin.Abilities{})
	n.sessions.Store(new([]string))
	n.watcher = cluster.NewWatcher(cluster.Options{Known: opts.Memory.Known, Listing: n.listing, Looked: n.looked})
	n.closer = deadconn.New(deadconn.Options{Log: opts.Log, Watcher: n.watcher, Spare: opts.Registrar.ForwardedPorts})
	shared := mover.Options{
		Log: opts.Log, StateDir: opts.StateDir, Departures: n.watcher.Departures, Close: n.closer.Close,
		Recall: opts.Recall, Stepped: n.stepped, Restarted: opts.Restarted, Failed: opts.Failed,
	}
	shared.Memory = opts.Memory.Consul
	n.consul = mover.NewConsul(shared, n.watcher, opts.Registrar, func() admin.Abilities { return *n.abilities.Load() })

	shared.Memory, shared.Restarted = opts.Memory.Nomad, func() {} // that metric is Consul's
	n.nomadWatcher = nomad.NewWatcher(opts.Memory.KnownOfNomad, n.looked)
	n.nomad = mover.NewNomad(shared, n.nomadWatcher, n.consul)
	return n
}

// Update must come before the registrar's, which it pauses if the agent is to be restarted. It does not block.
func (n *Node) Update(in Input) {
	n.input.Store(&in)
	in.Consul.Follow(in.Host)
	n.watcher.Update(cluster.Input{Client: in.Consul, Host: in.Host, SyncInterval: in.Config.Registrar.SyncInterval, AllowServer: in.Config.Agent.AllowServer})
	n.closer.Update(in.Config, in.Host)
	n.consul.Update(in)
	watched := &nomad.Input{SyncInterval: in.Config.Registrar.SyncInterval}
	if in.Config.Nomad != nil {
		watched.Nomad = &in.Config.Nomad.Settings
	}
	n.nomadWatcher.Update(watched, in.Host)
	n.nomad.Update(in)
}

// Run works until ctx ends.
func (n *Node) Run(ctx context.Context) {
	var parts sync.WaitGroup
	for _, run := range []func(context.Context){n.probe, n.watcher.Run, n.closer.Run, n.consul.Run, n.nomadWatcher.Run, n.nomad.Run} {
		parts.Go(func() { run(ctx) })
	}
	parts.Wait()
	n.stepped()
}

func (n *Node) probe(ctx context.Context) {
	answer, err := admin.Admin{}.Do(ctx, admin.Request{Action: admin.Probe})
	if err == nil { // or else the mover's survey fails too, and reports it
		n.abilities.Store(&answer.Abilities)
	}
}

// Refresh asks the servers about the node, and looks at how its agents were started.
func (n *Node) Refresh(ctx context.Context) {
	n.look(ctx)
	n.consul.Refresh(ctx)
	n.nomad.Refresh(ctx)
}

func (n *Node) look(ctx context.Context) {
	var nomads sync.WaitGroup
	defer nomads.Wait()
	nomads.Go(func() { n.nomadWatcher.Look(ctx) })
	n.watcher.Look(ctx)
	n.lookAtSessions(ctx)
}

func (n *Node) listing(ctx context.Context, fresh bool) (_ services.Listing, known bool) {
	if fresh && n.opts.Registrar.Sync(ctx) != nil {
		return services.Listing{}, false
	}
	return n.opts.Registrar.Listing()
}

// NomadCalls returns where Nomad's client last said that it calls Consul, or "".
func (n *Node) NomadCalls() string {
	if known, _ := n.nomadWatcher.Known(); known.Agent.NodeID != "" {
		return known.Agent.Consul
	}
	return ""
}

func (n *Node) looked() {
	n.opts.Registrar.NomadCalls(n.NomadCalls())
	n.closer.Poke()
	n.consul.Poke()
	n.nomad.Poke()
}

func (n *Node) stepped() {
	n.saving.Lock()
	n.saveErr = n.opts.Save(n.memory())
	n.saving.Unlock()
	n.opts.Stepped()
}

// AgentSaid takes what the registrar has heard from the agent, which may have been restarted by another. It does not block.
func (n *Node) AgentSaid(agent consul.Info) {
	if known, _ := n.watcher.Known(); agent.Node != "" && !maps.EqualFunc(agent.Addresses, known.Agent.Addresses, slices.Equal) {
		n.watcher.LookSoon()
	}
}

// Named returns the addresses that must not be forgotten.
func (n *Node) Named() []netip.Addr {
	named := append(n.consul.Named(), n.nomad.Named()...)
	if client := n.input.Load().Consul; client != nil {
		named = append(named, client.Host())
	}
	return named
}

// IsAgentAddressGone reports that the Consul agent's own address has left the host.
func (n *Node) IsAgentAddressGone() bool {
	known, _ := n.watcher.Known()
	host := n.input.Load().Host
	stranded := known.Stranded(host)
	return stranded.IsValid() && !host.Network.Has(stranded)
}

// Problems returns all that is wrong with the node, or would be after a change of address.
func (n *Node) Problems() []problem.Problem { return n.ProblemsWith(n.opts.Registrar) }

// ProblemsWith is Problems for the services that another registrar has seen.
func (n *Node) ProblemsWith(services *services.Registrar) []problem.Problem {
	in := n.input.Load()
	if in.Config == nil {
		return nil
	}
	known, _ := n.watcher.Known()
	movesAgent := in.Config.Agent.Enabled && in.Host.Follows(known.Agent.Address)
	list := slices.Concat(n.consul.Problems(), n.watcher.Problems(), n.nomad.Problems(), n.nomadWatcher.Problems())
	if in.Config.Nomad == nil && services.HasNomadClient() {
		list = append(list, problem.NomadUnwatched.With())
	}
	if sessions := *n.sessions.Load(); len(sessions) > 0 && n.isLeaving() {
		list = append(list, problem.SessionsWouldEnd.With(problem.Some(sessions)))
	}
	list = append(list, deadconn.Problem(in.Config, *n.abilities.Load(), services.HasNomadClient(), movesAgent || in.Config.Etcd != nil))

	n.saving.Lock()
	defer n.saving.Unlock()
	if n.saveErr != nil && movesAgent {
		list = append(list, problem.AgentUnsaved.With(n.saveErr))
	}
	return list
}
