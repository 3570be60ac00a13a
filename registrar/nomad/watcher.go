package nomad

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/poke"
	"github.com/readdress/readdress/registrar/problem"
)

const (
	lookTimeout = 2 * time.Second
	// firstRelook is how soon a change or a fault is looked at again. The pause then doubles, up to the sync interval.
	firstRelook = time.Second
	// registerTime is ample for a client that has just started to be heard by a server.
	registerTime = time.Minute
)

// Known is what was last seen. It stands in for an agent that is cut off or stopped.
type Known struct {
	Agent Agent `json:"agent,omitzero"`
	// Instance is the start of the agent that said so, as launch.Listener gives it.
	Instance uint32 `json:"instance,omitempty"`
	// Networks are as in Node, and NetworksOf is the start that had them. A server learns a new start's only when that registers.
	Networks   map[string]netip.Addr `json:"networks,omitempty"`
	NetworksOf uint32                `json:"networks_of,omitempty"`
}

// A View is the outcome of one look at the servers.
type View struct {
	// At is when the look began.
	At time.Time
	// Asked says that a server has answered, with Node. Denied says that the token may not ask.
	Asked, Denied bool
	Node          Node
	err           error
}

// A Watcher keeps a View, if the config has a nomad block. It is safe for concurrent use.
type Watcher struct {
	looked func()
	poked  poke.Chan

	mu     sync.Mutex // guards the rest
	config *Input
	host   binder.Host
	known  Known
	view   View
	// agentAt is when the call began that gave known.Agent, and startSeenAt when the first did that met this start.
	agentAt, startSeenAt time.Time
}

// NewWatcher returns a Watcher that needs an Update before anything else. It calls looked, which must not block, after each look.
func NewWatcher(known Known, looked func()) *Watcher {
	return &Watcher{looked: looked, known: known, poked: poke.New(), startSeenAt: time.Now()}
}

// Update does not block.
func (w *Watcher) Update(cfg *Input, host binder.Host) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.config == nil || *cfg != *w.config || !host.History.ChangedAt().Equal(w.host.History.ChangedAt()) {
		w.poked.Poke()
	}
	if w.config, w.host = cfg, host; cfg.Nomad == nil {
		w.known, w.view = Known{}, View{}
	}
}

// LookSoon does not block.
func (w *Watcher) LookSoon() { w.poked.Poke() }

// Known returns what was last seen, and the outcome of the latest look.
func (w *Watcher) Known() (Known, View) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.known, w.view
}

func (w *Watcher) current() (*Input, binder.Host) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.config, w.host
}

// Run looks after each change, and at intervals, until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	var due <-chan time.Time
	for pause := firstRelook; ; {
		select {
		case <-ctx.Done():
			return
		case <-w.poked:
			pause = firstRelook
		case <-due:
		}
		w.Look(ctx)
		cfg, _ := w.current()
		if due = nil; cfg.Nomad != nil {
			due, pause = time.After(pause), min(2*pause, max(cfg.SyncInterval, firstRelook))
		}
	}
}

// LookAtAgent asks the agent alone.
func (w *Watcher) LookAtAgent(ctx context.Context) error {
	c, err := w.client()
	if err != nil {
		return err
	}
	defer c.api.Close()
	_, err = w.lookAtAgent(ctx, c)
	return err
}

// client never calls a lost address: the token would go to its next holder.
func (w *Watcher) client() (client, error) {
	cfg, host := w.current()
	if cfg.Nomad == nil {
		return client{}, errors.New("the config has no nomad block")
	}
	c, err := newClient(*cfg.Nomad)
	if err == nil && host.History.Knows(c.host) && !host.Network.Has(c.host) {
		err = errors.New("the Nomad agent listens on no address that this host has")
	}
	return c, err
}

func (w *Watcher) lookAtAgent(ctx context.Context, c client) (Known, error) {
	known, _ := w.Known()
	began, instance := time.Now(), launch.Listener(known.Agent.HTTPPort)
	agent, err := c.agent(ctx)
	if err != nil {
		return known, err
	}
	if agent.HTTPPort != known.Agent.HTTPPort || instance == 0 {
		instance = launch.Listener(agent.HTTPPort)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if began.After(w.agentAt) {
		if instance != w.known.Instance {
			w.startSeenAt = began
			w.poked.Poke()
		}
		w.known.Agent, w.known.Instance, w.agentAt = agent, instance, began
	}
	return w.known, nil
}

// Look asks the agent and a server.
func (w *Watcher) Look(ctx context.Context) {
	if cfg, _ := w.current(); cfg.Nomad == nil {
		return
	}
	defer w.looked()
	limited, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	view, instance := w.look(limited)
	view.Denied = !view.Asked && errors.Is(view.err, errDenied)

	w.mu.Lock()
	defer w.mu.Unlock()
	if ctx.Err() != nil || view.At.Before(w.view.At) || w.config.Nomad == nil {
		return
	}
	if view.err != nil && view.Node.Allocations == nil { // not to know is no end of a problem
		view.Node.Allocations = w.view.Node.Allocations
	}
	if w.view = view; view.Asked {
		w.known.Networks, w.known.NetworksOf = view.Node.Networks, instance
	}
}

func (w *Watcher) look(ctx context.Context) (view View, instance uint32) {
	view.At = time.Now()
	c, err := w.client()
	if err != nil {
		return View{At: view.At, err: err}, 0
	}
	defer c.api.Close()
	known, err := w.lookAtAgent(ctx, c)
	switch id := known.Agent.NodeID; {
	case err != nil:
	case id == "":
		view.Asked = true
	case !known.Agent.DownAt.IsZero(): // until then, a server would tell of the start before
		view.Node, err = c.node(ctx, id)
		view.Asked = err == nil
		if _, host := w.current(); view.Asked && len(host.Former()) > 0 { // they are large, and matter only after a change
			view.Node.Allocations, err = c.allocations(ctx, id)
		}
	}
	view.err = err
	return view, known.Instance
}

// Problems returns those of the latest look.
func (w *Watcher) Problems() []problem.Problem {
	w.mu.Lock()
	defer w.mu.Unlock()
	agent, view := w.known.Agent, w.view
	list := view.Node.Problems(w.host.Network, w.host.Former())
	downAt := agent.DownAt
	if downAt.IsZero() {
		downAt = w.startSeenAt.Add(registerTime)
	}
	switch isFresh := !w.agentAt.Before(view.At); {
	case view.Node.IsDown || agent.NodeID != "" && isFresh && w.agentAt.After(downAt):
		return append(list, problem.NomadDown.With())
	case view.err != nil:
		return append(list, problem.NomadUnasked.With(view.err))
	}
	return list
}

// Input is what a Watcher needs of the config.
type Input struct {
	Nomad        *Settings
	SyncInterval time.Duration
}
