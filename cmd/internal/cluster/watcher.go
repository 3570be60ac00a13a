package cluster

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/readdress/readdress/cmd/internal/history"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar"
)

const (
	lookTimeout = 5 * time.Second
	// firstRelook is how soon a change or a fault is looked at again. The pause then doubles, up to the sync interval.
	firstRelook = time.Second
	// unsettledFor is how long the agent's services may still be moving after it has joined again.
	unsettledFor = time.Minute
	// peersLast is how long a list of servers is trusted that only a server could give.
	peersLast = 10 * time.Minute
)

// Input is what a Watcher works from.
type Input struct {
	Client       *api.Client
	SyncInterval time.Duration
	Network      netwatch.Snapshot
	Departures   []history.Departure
}

// Options connects a Watcher to the program around it.
type Options struct {
	Known Known
	// Services returns the agent's, after a new comparison with it if fresh is set. It may be nil.
	Services func(ctx context.Context, fresh bool) (services []registrar.Service, known bool)
	// Looked is called when there is a new View or Known. It must not block, and may be nil.
	Looked func()
}

// A Watcher keeps a View. On an idle host it makes less than one stale read for each sync.
type Watcher struct {
	opts  Options
	poked chan struct{}

	mu      sync.Mutex // guards the rest
	input   Input
	known   Known
	view    View
	agentAt time.Time // when the call began that gave known.Agent
	peersAt time.Time
	// rejoinedAt is when gossip was last seen to have the node join or fail.
	rejoinedAt time.Time
}

// NewWatcher returns a Watcher that needs an Update before anything else.
func NewWatcher(opts Options) *Watcher {
	if opts.Looked == nil {
		opts.Looked = func() {}
	}
	return &Watcher{opts: opts, known: opts.Known, poked: make(chan struct{}, 1)}
}

// Update does not block.
func (w *Watcher) Update(input Input) {
	w.mu.Lock()
	defer w.mu.Unlock()
	isNews := !slices.Equal(input.Departures, w.input.Departures) && len(w.known.Servers) > 0
	if isNews || input.Client != w.input.Client {
		w.poke()
	}
	w.input = input
}

func (w *Watcher) poke() {
	select {
	case w.poked <- struct{}{}:
	default:
	}
}

// Known returns what was last seen.
func (w *Watcher) Known() Known {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.known
}

// View returns the outcome of the latest look.
func (w *Watcher) View() View {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.view
}

// Run looks after each change, and at intervals, until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	var due <-chan time.Time
	pause := firstRelook
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.poked:
			pause = firstRelook
		case <-due:
		}
		view := w.Look(ctx)
		w.mu.Lock()
		idle := max(w.input.SyncInterval*11/10, firstRelook)
		isSettled := (view.Asked || view.Denied) && len(view.Problems)+len(view.differsSince) == 0
		w.mu.Unlock()
		if isSettled {
			due, pause = time.After(idle), firstRelook
		} else {
			due, pause = time.After(pause), min(2*pause, idle)
		}
	}
}

// LookAtAgent asks the agent alone.
func (w *Watcher) LookAtAgent(ctx context.Context) (Agent, error) {
	w.mu.Lock()
	client, began := w.input.Client, time.Now()
	w.mu.Unlock()
	agent, err := readAgent(ctx, client)
	if err != nil {
		return agent, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if began.After(w.agentAt) {
		if was := w.known.Agent.Address(); was.IsValid() && was != agent.Address() {
			w.poke()
		}
		w.known.Agent, w.agentAt = agent, began
	}
	return agent, nil
}

// Look asks the kernel, the agent and a server, and returns the new View.
func (w *Watcher) Look(ctx context.Context) View {
	defer w.opts.Looked()
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	w.mu.Lock()
	input, last := w.input, w.view
	w.mu.Unlock()

	view := View{At: time.Now()}
	agent, err := w.LookAtAgent(ctx)
	if view.Denied = statusOf(err) == http.StatusForbidden; err == nil {
		view.Denied = !w.findServers(ctx, input.Client, agent)
	}
	var paths sync.WaitGroup
	var wrong []registrar.Problem
	servers := w.Known().Servers
	paths.Go(func() { wrong = wrongNetworks(ctx, input.Departures, servers) })
	view.Problems = deadRoutes(input.Network, servers)
	switch {
	case view.Denied:
		view.judge(agent, nil)
	case err == nil: // an agent that does not answer is the registrar's to report
		view.Node, err = readNode(ctx, input.Client, agent.Node)
		if view.Asked, view.Denied = err == nil, statusOf(err) == http.StatusForbidden; view.Asked {
			w.compare(ctx, &view, input.Client, agent, last)
		}
		view.judge(agent, err)
	}
	paths.Wait()
	view.Warnings = append(view.Warnings, wrong...)

	w.mu.Lock()
	defer w.mu.Unlock()
	if view.At.After(w.view.At) && !errors.Is(ctx.Err(), context.Canceled) {
		if w.view = view; view.Node.HealthIndex != 0 {
			w.known.HealthIndex, w.known.Critical = view.Node.HealthIndex, view.Node.Critical
		}
	}
	return w.view
}

// findServers keeps the list that it has while the agent knows of no live server: that is when it is needed.
func (w *Watcher) findServers(ctx context.Context, client *api.Client, agent Agent) (mayReadNode bool) {
	servers, mayReadNode, err := readServers(ctx, client, agent)
	if err != nil {
		return statusOf(err) != http.StatusForbidden
	}
	w.mu.Lock()
	askServer := len(servers) == 0 && !agent.IsServer && (len(w.known.Servers) == 0 || time.Since(w.peersAt) > peersLast)
	w.mu.Unlock()
	if askServer {
		servers, _ = readPeers(ctx, client, agent) // the next read meets the same failure
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(servers) > 0 {
		if w.known.Servers = servers; askServer {
			w.peersAt = time.Now()
		}
	}
	return mayReadNode
}

// compare notes since when the catalog has disagreed with the agent in each thing.
func (w *Watcher) compare(ctx context.Context, view *View, client *api.Client, agent Agent, last View) {
	if w.opts.Services == nil || view.Node.HealthIndex == 0 {
		return
	}
	w.mu.Lock()
	if was := w.known.HealthIndex; was != 0 && was != view.Node.HealthIndex {
		w.rejoinedAt = view.At
	}
	inDoubt := len(last.differsSince) > 0 || view.At.Sub(w.rejoinedAt) < unsettledFor
	w.mu.Unlock()
	// What was last heard of the agent's services can be a whole sync old, so in doubt they are read again.
	services, known := w.opts.Services(ctx, inDoubt)
	if !known {
		return
	}
	view.differsSince = map[string]time.Time{}
	inServices := view.Node.differences(agent, services)
	for _, difference := range append(inServices, view.Node.staleHealth(ctx, client)...) {
		since, isOld := last.differsSince[difference]
		if !isOld {
			since = view.At
		}
		view.differsSince[difference] = since
	}
	isPending := func(s registrar.Service) bool { return s.State == registrar.Pending }
	view.hasServices = len(inServices) == 0 && !slices.ContainsFunc(services, isPending)
	view.Agrees = view.hasServices && len(view.differsSince) == 0
}
