package cluster

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/poke"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

const (
	lookTimeout = 5 * time.Second
	// firstRelook is how soon a change or a fault is looked at again. The pause then doubles, up to the sync interval.
	firstRelook = time.Second
	// unsettledFor is how long the agent's services may still be moving after it has joined again.
	unsettledFor = time.Minute
)

// Input is what a Watcher works from.
type Input struct {
	Client       *consul.Client
	Host         binder.Host
	SyncInterval time.Duration
	AllowServer  bool
}

// Options connects a Watcher to the program around it.
type Options struct {
	Known Known
	// Listing returns the agent's, after a new comparison with it if fresh is set.
	Listing func(ctx context.Context, fresh bool) (_ services.Listing, known bool)
	// Looked is called when something new may be known. It must not block.
	Looked func()
}

// A Watcher keeps a View. On an idle host it makes less than one stale read for each sync.
type Watcher struct {
	opts  Options
	poked poke.Chan

	mu    sync.Mutex // guards the rest
	input Input
	known Known
	view  View
	paths paths
	// agentAt is when the call began that gave known.Agent.
	agentAt time.Time
	// rejoinedAt is when gossip was last seen to have the node join or fail.
	rejoinedAt time.Time
	// probedWith is the client for which known.DeniesLeave holds.
	probedWith *consul.Client
}

// NewWatcher returns a Watcher that needs an Update before anything else.
func NewWatcher(opts Options) *Watcher {
	return &Watcher{opts: opts, known: opts.Known, poked: poke.New()}
}

// Update does not block.
func (w *Watcher) Update(input Input) {
	w.mu.Lock()
	defer w.mu.Unlock()
	isNews := len(w.known.Members) > 0 && !input.Host.History.ChangedAt().Equal(w.input.Host.History.ChangedAt())
	if isNews || input.Client != w.input.Client {
		w.poked.Poke()
	}
	w.input = input
}

// LookSoon does not block.
func (w *Watcher) LookSoon() { w.poked.Poke() }

// Known returns what was last seen, and the outcome of the latest look.
func (w *Watcher) Known() (Known, View) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.known, w.view
}

// Problems returns those of the latest look.
func (w *Watcher) Problems() []problem.Problem {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Concat(w.paths.problems, w.view.problems)
}

// Departures returns the host's. An address that has long reached no server, while its successor does, is out
// though the kernel sees nothing wrong with it. So it is with an IPv6 prefix that the router has given up.
func (w *Watcher) Departures(host binder.Host) []binder.Departure {
	w.mu.Lock()
	defer w.mu.Unlock()
	departures := host.Departures()
	for i, d := range departures {
		if since := w.paths.cutOffSince[d.From]; d.Works() && !since.IsZero() && time.Since(since) >= binder.Grace {
			departures[i].OutSince = since
		}
		// After a planned move, nobody waits for the old address to come back.
		to := host.Entry(d.To)
		isPlanned := d.To.IsValid() && !to.StandsInFor.IsValid() && !d.StoodIn && to.TakenAt.Before(d.OutSince)
		if isPlanned && !host.Network.Has(d.From) && len(w.known.Agent.KeysOf(d.From)) == 0 {
			departures[i].ToNewcomer = true
		}
	}
	return departures
}

// Run looks after each change, and at intervals, until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	var due, pathsDue <-chan time.Time
	for pause := firstRelook; ; pathsDue = w.nextLookAtPaths() {
		select {
		case <-ctx.Done():
			return
		case <-pathsDue:
			w.lookAtPaths(ctx)
			w.opts.Looked()
			continue
		case <-w.poked:
			pause = firstRelook
		case <-due:
		}
		view := w.Look(ctx)
		idle := max(w.current().SyncInterval*11/10, firstRelook)
		if view.Denied || view.Asked && len(view.problems)+len(view.differsSince) == 0 {
			due, pause = time.After(idle), firstRelook
		} else {
			due, pause = time.After(pause), min(2*pause, idle)
		}
	}
}

// nextLookAtPaths fires soon while the agent's address is cut off, or is deprecated and so may be at any moment.
func (w *Watcher) nextLookAtPaths() <-chan time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	host, addr := w.input.Host, w.known.Agent.Address
	_, address := host.Network.Find(addr)
	if _, isCutOff := w.paths.cutOffSince[addr]; isCutOff || address.Deprecated && host.Departure(addr).To.IsValid() {
		return time.After(firstRelook)
	}
	return nil
}

func (w *Watcher) current() Input {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.input
}

// LookAtAgent asks the agent alone.
func (w *Watcher) LookAtAgent(ctx context.Context) (consul.Info, error) {
	known, _ := w.Known()
	began, instance := time.Now(), launch.Listener(known.Agent.GossipPort)
	agent, err := w.current().Client.Self(ctx)
	if err != nil {
		return agent, err
	}
	if agent.GossipPort != known.Agent.GossipPort {
		instance = launch.Listener(agent.GossipPort)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if began.Before(w.agentAt) {
		return agent, nil
	}
	if was := w.known.Agent.Address; was.IsValid() && was != agent.Address {
		w.poked.Poke()
	}
	if w.input.Host.Network.Has(agent.Address) {
		w.known.Local = agent.Address
	}
	w.known.Agent, w.known.Instance, w.agentAt = agent, instance, began
	return agent, nil
}

// Look asks the kernel, the agent and a server, and returns the new View.
func (w *Watcher) Look(ctx context.Context) View {
	defer w.opts.Looked()
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	in, view := w.current(), View{At: time.Now()}
	_, last := w.Known()

	agent, err := w.LookAtAgent(ctx)
	view.Denied = consul.IsDenied(err) || err == nil && !w.lookAtMembers(ctx, in)
	var dials sync.WaitGroup
	dials.Go(func() { w.lookAtPaths(ctx) })
	defer dials.Wait()

	switch {
	case view.Denied:
	case err != nil: // that is the registrar's to report, and not to know is no end of a problem
		view.problems = problem.Unchecked(last.problems)
		return w.publish(ctx, view)
	default:
		view.Node, err = in.Client.Node(ctx, agent.Node)
		view.Asked, view.Denied = err == nil, consul.IsDenied(err)
	}
	if view.Node.HealthIndex != 0 {
		view = w.compare(ctx, in.Client, view, last, agent)
	}
	if found := view.judge(agent, err); found.Exists() {
		view.problems = []problem.Problem{found}
	}
	return w.publish(ctx, view)
}

func (w *Watcher) publish(ctx context.Context, view View) View {
	w.mu.Lock()
	defer w.mu.Unlock()
	if view.At.Before(w.view.At) || errors.Is(ctx.Err(), context.Canceled) {
		return w.view
	}
	if w.view = view; view.Node.HealthIndex != 0 {
		w.known.HealthIndex, w.known.JoinIndex = view.Node.HealthIndex, view.Node.JoinIndex
	}
	return view
}

func (w *Watcher) lookAtMembers(ctx context.Context, in Input) (mayReadNode bool) {
	w.mu.Lock()
	found := w.known
	needsProbe := w.probedWith != in.Client || found.DeniesLeave
	w.mu.Unlock()

	found, mayReadNode = found.withMembers(ctx, in)
	found = found.withRaft(ctx, in)
	if needsProbe && !found.Stranded(in.Host).IsValid() {
		found.DeniesLeave = found.Agent.ACLs && found.Local.IsGlobalUnicast() && in.Client.DeniesLeave(ctx)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	k := &w.known
	if k.Stranded(w.input.Host) != k.Stranded(in.Host) { // the address went while we asked
		return mayReadNode
	}
	k.Members, k.IsLone, k.peersAt, k.Raft, k.RaftError = found.Members, found.IsLone, found.peersAt, found.Raft, found.RaftError
	k.DeniesLeave, w.probedWith = found.DeniesLeave, in.Client
	return mayReadNode
}

func (w *Watcher) lookAtPaths(ctx context.Context) {
	w.mu.Lock()
	last, host, known := w.paths, w.input.Host, w.known
	w.mu.Unlock()

	if next := last.next(ctx, host, known); ctx.Err() == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.paths = next
	}
}

func (w *Watcher) compare(ctx context.Context, client *consul.Client, view, last View, agent consul.Info) View {
	w.mu.Lock()
	if was := w.known.HealthIndex; was != 0 && was != view.Node.HealthIndex {
		w.rejoinedAt = view.At
	}
	// What was last heard of the agent's services can be a whole sync old, so in doubt they are read again.
	inDoubt := len(last.differsSince) > 0 || view.At.Sub(w.rejoinedAt) < unsettledFor
	w.mu.Unlock()

	listing, known := w.opts.Listing(ctx, inDoubt)
	if !known {
		return view
	}
	var checks map[string]consul.Check
	if len(view.Node.Critical) > 0 {
		checks, _ = client.Checks(ctx) // an agent that does not answer is the registrar's to report
	}
	return view.compared(last, agent, listing, checks)
}
