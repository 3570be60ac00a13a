// Package registrar keeps a Consul agent's registrations on the addresses of
// a host's bindings.
package registrar

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/internal/consul"
	"github.com/readdress/readdress/registrar/internal/forward"
	"github.com/readdress/readdress/registrar/internal/health"
	"github.com/readdress/readdress/registrar/internal/plan"
	"github.com/readdress/readdress/registrar/internal/proxy"
	"github.com/readdress/readdress/registrar/internal/schedule"
	"github.com/readdress/readdress/registrar/internal/store"
)

// A Host is the network, and the bindings that were resolved from it.
type Host struct {
	Network  netwatch.Snapshot
	Bindings []binder.Binding
	// Cause says in a few words why the host was looked at, such as "reload".
	Cause string
	// At is when that happened. A move is timed from it, or else from the Update.
	At time.Time
}

// Options connects a Registrar to the program around it. Every field may be left out.
type Options struct {
	Log *zap.Logger
	// Memory is what Save was last given, or nil.
	Memory []byte
	// Save stores JSON that holds tokens, durably. Nothing is moved while it fails.
	// With neither Save nor SaveChanges, former addresses are forgotten when the program ends.
	Save func(memory []byte) error
	// SaveChanges, if set, is called in place of Save, with no more than has changed. Common is a JSON object, and
	// each of records is one service's JSON, or nil if that is gone. Records must be durable before common is.
	// Memory is then common with one more member, "records": an object of all the records, by their keys here.
	SaveChanges func(common json.RawMessage, records map[string]json.RawMessage) error
	// Passed is called after a round once the work that was found is done, as far as it can be. It must not block.
	Passed func(Pass)
}

// A Pass is a finished round of work, whether or not the agent answered.
type Pass struct {
	// Host is the one that the round worked towards.
	Host Host
	// AgentAddressGone says that the agent's own address is no longer on this host.
	AgentAddressGone bool
	// Converged is the time from a change of bindings to the last write that it caused. It is zero for any other round.
	Converged time.Duration
}

// A Registrar works on one agent. Its methods are safe for concurrent use.
type Registrar struct {
	log       *zap.Logger
	passed    func(Pass)
	store     *store.Store
	schedule  *schedule.Schedule
	health    *health.Monitor
	forwarder *forward.Forwarder
	reader    consul.Reader // used by Run alone, but for its Watcher
	resend    atomic.Bool

	mu     sync.Mutex // guards target, and keeps it in step with the store's host
	target target
}

// A target is what the registrar works towards.
type target struct {
	// setup is nil before the first Update.
	setup *Setup
	host  Host
	// change is the update that has yet to be carried out in full, if any.
	change *change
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

// New returns a Registrar that is idle until its first Update. It fails only on a Memory that is corrupt.
func New(opts Options) (*Registrar, error) {
	log := cmp.Or(opts.Log, zap.NewNop())
	remembered, err := store.Open(opts.Memory, store.Options{SaveWhole: opts.Save, SaveChanges: opts.SaveChanges, Troubled: func(s plan.Status) {
		log.Warn("service "+string(s.State), zap.String("id", s.ID), zap.String("reason", s.Reason))
	}})
	if err != nil {
		return nil, err
	}
	return &Registrar{
		log: log, passed: opts.Passed, store: remembered, schedule: schedule.New(), health: health.New(log),
		forwarder: forward.New(log, rememberedForwards(remembered), false),
	}, nil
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
func (r *Registrar) Update(setup *Setup, host Host) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.target
	r.target.setup, r.target.host = setup, host
	r.forwarder.Update(setup.settings.Forward.settings(), host.Network)
	newAddress := r.store.SetHost(host.Bindings, host.Network, setup.settings.Follow.From)
	if setup != old.setup {
		r.replaceSetup(setup, old.setup)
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
	r.store.Expire(setup.plan.ForgetAfter)
}

func sameAddresses(a, b binder.Binding) bool {
	return a.Name == b.Name && a.Interface == b.Interface && a.IPv4 == b.IPv4 && a.IPv6 == b.IPv6 && slices.Equal(a.OtherIPv6(), b.OtherIPv6())
}

// differWhereItMatters compares only the links that we have a use for, so that others may come and go for free.
func (r *Registrar) differWhereItMatters(old, now netwatch.Snapshot) bool {
	host, agent := r.store.Host(), r.health.State().Info
	tied, pins := r.store.Ties()
	matters := func(a netwatch.Address) bool {
		addr := a.Prefix.Addr()
		return tied[addr] || addr == agent.Address || addr == agent.Bind || host.History.Knows(addr) || slices.Contains(host.From, addr)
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
		r.health.Restarted()
		r.store.StartAfresh(false)
		resumeRounds()
	}
}

// Resend has one service registered again as it is, which makes the agent tell the servers all that they lack.
// An agent that was busy with a registration when its first sync was due does not try again for up to 30 s.
// Call it only while the catalog has every service: the agent takes the one that is sent for synced. It does not block.
func (r *Registrar) Resend() {
	r.resend.Store(true)
	r.schedule.Now()
}

// Proxy returns a handler that speaks the agent's HTTP API. It may be served after the first Update.
func (r *Registrar) Proxy() http.Handler {
	return proxy.New(proxy.Options{Log: r.log, Store: r.store, Schedule: r.schedule, Watcher: &r.reader.Watcher, Current: func() (*consul.Client, plan.Settings) {
		setup := r.current().setup
		return setup.agent, setup.plan
	}})
}
