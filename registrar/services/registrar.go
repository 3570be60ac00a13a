// Package services keeps a Consul agent's registrations on the addresses of
// a host's bindings.
package services

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/event"
	"github.com/readdress/readdress/registrar/internal/forward"
	"github.com/readdress/readdress/registrar/services/internal/health"
	"github.com/readdress/readdress/registrar/services/internal/plan"
	"github.com/readdress/readdress/registrar/services/internal/proxy"
	"github.com/readdress/readdress/registrar/services/internal/schedule"
	"github.com/readdress/readdress/registrar/services/internal/store"
)

// Memory is what a Registrar stores. It holds tokens.
type Memory = store.Saved

// Options connects a Registrar to the program around it. Every field may be left out, and only Save may block.
type Options struct {
	Log *zap.Logger
	// Memory is all that Save has been given.
	Memory Memory
	// Save stores what has changed, and with it the history of the latest Update. Records must be
	// durable before the rest is. Nothing is moved while it fails.
	Save func(changes Memory) error
	// Looked is called after each round with the addresses that something names, or nil if that is not known.
	Looked func(named map[netip.Addr]bool)
	// Passed is called after a round once the work that was found is done, as far as it can be.
	Passed func(Pass)
}

// A Pass is a finished round of work, whether or not the agent answered.
type Pass struct {
	// Host is the one that the round worked towards.
	Host binder.Host
	// Agent is what the agent last said of itself.
	Agent consul.Info
	// Converged is the time from a change of bindings to the last write that it caused. It is zero for any other round.
	Converged time.Duration
}

// A Registrar works on one agent. Its methods are safe for concurrent use.
type Registrar struct {
	log       *zap.Logger
	passed    func(Pass)
	looked    func(named map[netip.Addr]bool)
	store     *store.Store
	schedule  *schedule.Schedule
	health    health.Monitor
	forwarder *forward.Forwarder
	reader    consul.Reader
	// foundDirs stands in for Settings.Consul.ConfigDirs.
	foundDirs atomic.Pointer[[]string]

	mu     sync.Mutex // guards target, and keeps it in step with the store's host
	target target
}

// A target is what the registrar works towards.
type target struct {
	// setup is nil before the first Update.
	setup *Setup
	host  binder.Host
	// change is the update that has yet to be carried out in full, if any.
	change *change
	// nomadCalls is what NomadCalls was last given.
	nomadCalls string
}

// A change is a new set of bindings or settings, on its way to the agent.
type change struct {
	cause string
	at    time.Time
	// planned is set once a round has decided on it.
	planned atomic.Bool
	// took is the time from at to its last move, in nanoseconds.
	took atomic.Int64
}

// troubles holds the event for each state that does not end by itself.
var troubles = map[State]event.Kind{Held: event.ServiceHeld, Contested: event.ServiceContested, Failed: event.ServiceFailed}

// New returns a Registrar that is idle until its first Update. It leaves out what is damaged in opts.Memory.
func New(opts Options) *Registrar {
	log := cmp.Or(opts.Log, zap.NewNop())
	remembered := store.Open(opts.Memory, store.Options{Save: opts.Save, Troubled: func(s plan.Status) {
		log.Warn("service "+string(s.State), event.Event{Kind: troubles[s.State], ID: s.ID, Reason: s.Reason}.Field())
	}})
	r := &Registrar{
		log: log, passed: opts.Passed, looked: opts.Looked, store: remembered, schedule: schedule.New(),
		forwarder: forward.New(log, rememberedForwards(remembered), false),
	}
	r.foundDirs.Store(new([]string))
	return r
}

// Run does the work until ctx ends, and then returns promptly.
func (r *Registrar) Run(ctx context.Context) {
	stopWatchingDataDir := r.reader.Watcher.Start(r.schedule.Changed)
	defer stopWatchingDataDir()
	var watchers sync.WaitGroup
	watchers.Go(func() { r.watchPorts(ctx) })
	watchers.Go(func() { r.forwarder.Run(ctx, r.schedule.Replan) })
	r.schedule.Run(ctx, r.runRound)
	watchers.Wait()
	_ = r.store.Save() // spares the next start some doubt; a failure loses nothing
}

// Update gives the registrar what to work towards. It does not block.
func (r *Registrar) Update(setup *Setup, host binder.Host) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.target
	r.target.setup, r.target.host = setup, host
	r.forwarder.Update(setup.settings.Forward.settings(), host)
	setup.agent.Follow(host)
	newAddress := r.store.SetHost(host)
	if setup != old.setup {
		r.replaceSetup(setup, old.setup)
		r.noteNomadsWord()
	}
	newBindings := !slices.EqualFunc(old.host.Bindings, host.Bindings, sameAddresses)
	switch {
	case newAddress || newBindings || setup != old.setup:
		r.target.change = &change{cause: host.Cause, at: cmp.Or(host.At, time.Now())}
		r.store.StartAfresh(newAddress)
		r.schedule.Supersede()
	case r.differWhereItMatters(old.host.Network, host.Network):
		r.schedule.Replan()
	}
}

// replaceSetup drops what was true only under the old settings. Old is nil at the start.
func (r *Registrar) replaceSetup(setup, old *Setup) {
	if old != nil {
		old.agent.Retire(setup.agent)
		if old.agent.Address != setup.agent.Address {
			r.health.Replaced()
		}
	}
	if setup.settings.ProxyAddress == "" {
		r.store.ForgetNomad()
	}
}

func sameAddresses(a, b binder.Binding) bool {
	return a.Name == b.Name && a.SamePlace(b) && slices.Equal(a.OtherIPv6, b.OtherIPv6) && slices.Equal(a.Awaited, b.Awaited)
}

// differWhereItMatters compares only the links that we have a use for, so that others may come and go for free.
func (r *Registrar) differWhereItMatters(old, now netwatch.Snapshot) bool {
	host, agent := r.store.Host(), r.health.State().Info
	tied, pins := r.store.Ties()
	matters := func(a netwatch.Address) bool {
		addr := a.Prefix.Addr()
		return tied[addr] || len(agent.KeysOf(addr)) > 0 || host.History.Knows(addr)
	}
	relevant := func(network netwatch.Snapshot) (links []netwatch.Link) {
		for _, link := range network.Links {
			if pins[link.Name] || slices.ContainsFunc(link.Addresses, matters) {
				links = append(links, link)
			}
		}
		return links
	}
	return !reflect.DeepEqual(relevant(old), relevant(now))
}

func (r *Registrar) current() target {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.target
}

// Sync asks for a full comparison with the agent, and waits until that and its writes are done or ctx ends.
// It does not wait for an agent that hangs: the Report then says so.
func (r *Registrar) Sync(ctx context.Context) error {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	done, tick := r.schedule.Wait(ctx), time.Tick(100*time.Millisecond)
	for {
		select {
		case <-done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-tick:
			if setup := r.current().setup; setup != nil && setup.agent.Waiting() > health.Patience {
				return nil
			}
		}
	}
}

// Pause is for a restart of the agent. It gives up on the calls in flight, and makes no more until resume is
// called, once. Meanwhile Sync returns at once, and the proxy goes on working. Neither function blocks.
func (r *Registrar) Pause() (resume func()) {
	resumeRounds := r.schedule.Pause()
	return func() {
		r.ResetBackoff()
		resumeRounds()
	}
}

// ResetBackoff is for an agent that has just started. It is asked at once, and each write that has failed gets a new try.
func (r *Registrar) ResetBackoff() {
	r.health.Restarted()
	r.store.StartAfresh(false)
	r.schedule.Now()
}

// Restarting comes during a Pause, just before the agent is stopped. It notes which checks are
// healthy, so that they are run early afterwards. An agent that hangs is given until ctx ends.
func (r *Registrar) Restarting(ctx context.Context) {
	checks, _ := r.current().setup.agent.Aside.Checks(ctx) // without them, the last round's word stands
	r.store.Restarting(checks, time.Now())
	_ = r.store.SaveForWrites() // the next round reports a failure
}

// FoundConfigDirs tells which files and folders the agent loads. They count unless the settings name some. It does not block.
func (r *Registrar) FoundConfigDirs(dirs []string) {
	if old := r.foundDirs.Swap(&dirs); !slices.Equal(*old, dirs) {
		r.schedule.Now()
	}
}

// Proxy returns a handler that speaks the agent's HTTP API. It may be served after the first Update.
func (r *Registrar) Proxy() http.Handler {
	return proxy.New(proxy.Options{Log: r.log, Store: r.store, Schedule: r.schedule, Watcher: &r.reader.Watcher, Current: func() (*consul.Client, plan.Settings) {
		setup := r.current().setup
		return setup.agent, setup.plan
	}})
}
