// Package daemon joins the watcher, the binder and the actuators into the running program.
package daemon

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/cmd/internal/daemon/hooks"
	"github.com/readdress/readdress/cmd/internal/daemon/systemd"
	"github.com/readdress/readdress/cmd/internal/daemon/telemetry"
	"github.com/readdress/readdress/cmd/internal/history"
	"github.com/readdress/readdress/cmd/internal/state"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/etcd"
	"github.com/readdress/readdress/registrar/event"
	"github.com/readdress/readdress/registrar/poke"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

// Options is what the daemon gets from its command line and its process.
type Options struct {
	Flags   config.Flags
	Version string
	Log     *zap.Logger
	// Hangups asks for reloads.
	Hangups <-chan os.Signal
}

// A daemon's goroutines are all started by Run.
type daemon struct {
	Options
	registrar *services.Registrar
	agents    *agents.Loop
	etcd      *etcd.Mover
	hooks     *hooks.Runner
	recorder  *history.Recorder
	metrics   *telemetry.Metrics
	systemd   *systemd.Notifier

	// original is as the agents' loop has last published it, and is that loop's alone.
	original netip.Addr

	own        ownProblems
	problemLog *problem.Log
	// judging and hooksMu each keep a look that is overtaken from being told after a newer one.
	judging, hooksMu sync.Mutex

	// store is nil if state_dir could not be opened.
	store *state.Store
	// unusable is why the state is neither read nor written in this run, if that is so.
	unusable    error
	saveHistory func(any) error

	// The loop publishes what it works on.
	config atomic.Pointer[config.Config]
	host   atomic.Pointer[binder.Host]
	// named is from the registrar's last round.
	named atomic.Pointer[map[netip.Addr]bool]

	reloads     chan chan<- error // to the supervisor
	swaps       chan swap         // to the loop
	recalls     chan recall       // to the loop
	looked      poke.Chan         // to the loop
	flushWanted poke.Chan         // to keepFlushed
	newHost     poke.Chan         // to runHooksIfAgentHangs
}

// Run is the daemon. It returns when ctx ends, and leaves every registration as it is.
func Run(ctx context.Context, opts Options) error {
	d := &daemon{
		Options: opts,
		reloads: make(chan chan<- error), swaps: make(chan swap), recalls: make(chan recall),
		looked: poke.New(), flushWanted: poke.New(), newHost: poke.New(),
	}
	d.recorder = history.NewRecorder(history.Options{IsServed: d.isServed, Changed: d.flushSoon})
	d.Log = d.recorder.Tee(d.Log)
	d.problemLog = problem.NewLog(d.Log)
	d.host.Store(&binder.Host{})
	d.own = ownProblems{changed: d.flushSoon, open: map[problem.Kind]problem.Problem{}}
	d.metrics = telemetry.New(d.Status)
	first, err := d.firstGeneration()
	if err != nil {
		return err
	}
	stored, err := d.restore(first.config)
	if d.store != nil {
		defer d.store.Close()
	}
	if err != nil {
		return err
	}
	d.hooks = hooks.New(hooks.Options{
		Log: d.Log, Told: stored.Hooks, Stored: stored.History,
		Record: d.recordHooks, Failed: func() { d.metrics.Failed(telemetry.HookError) },
	})
	d.systemd = systemd.NewNotifier(d.Log)
	defer d.systemd.Close()

	// The workers outlast ctx by a moment, for the proxy's last requests.
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	var workers sync.WaitGroup
	workers.Go(func() { d.loop(work, stored.History) })
	for _, run := range []func(context.Context){d.registrar.Run, d.agents.Run, d.etcd.Run, d.recorder.Run, d.hooks.Run, d.runHooksIfAgentHangs, d.keepFlushed} {
		workers.Go(func() { run(work) })
	}
	d.supervise(ctx, first)
	stopWork()
	workers.Wait()
	d.Log.Info("stopped", event.Event{Kind: event.Stopped}.Field())
	d.flush()
	return nil
}

// passed is called by the registrar, and must not block it.
func (d *daemon) passed(pass services.Pass) {
	if pass.Converged > 0 {
		d.metrics.Converged(pass.Converged)
	}
	d.agents.AgentSaid(pass.Agent)
	d.runHooks(pass.Host.Bindings)
	d.flushSoon()
}

// Status implements control.Daemon.
func (d *daemon) Status() control.Status {
	report := d.registrar.Report()
	report.Problems, report.Warnings = d.problems()
	status := control.NewStatus(d.Version, d.host.Load().Bindings, report)
	if cfg := d.config.Load(); cfg != nil && cfg.Proxy.Address != "" && !d.own.has(problem.ProxyDown) {
		status.Setup = append(status.Setup, services.Finding{Topic: "proxy", Detail: "listening on " + cfg.Proxy.Address})
	}
	status.Launch, status.LastChange = d.agents.Report().Launch(), d.recorder.Last(time.Now())
	status.Keys, status.WithoutConsul = d.etcd.Keys(), d.isWithoutConsul()
	return status
}

// History implements control.Daemon.
func (d *daemon) History() []history.Change { return d.recorder.Changes(time.Now()) }

func (d *daemon) isServed(host binder.Host) (bool, error) {
	if isServed := d.etcd.IsServed(host); !isServed || d.isWithoutConsul() {
		return isServed, nil
	}
	isServed, err := d.agents.Report().IsServed()
	if !isServed {
		return false, err
	}
	if listing, _ := d.registrar.Listing(); len(listing.Vanished) > 0 { // its outage may never end
		return false, errors.New("the rest is served, but these services have vanished: " + problem.Some(listing.Vanished))
	}
	return true, nil
}

// isWithoutConsul reports a host that needs no agent, and has none. An agent that has answered once is missed when it stops.
func (d *daemon) isWithoutConsul() bool {
	cfg := d.config.Load()
	return cfg != nil && cfg.ConsulIsOptional && d.registrar.FindsNoAgent()
}

// agentsPublished is called by the agents' loop, and must not block it.
func (d *daemon) agentsPublished(report agents.Report) {
	if report.IsAddressGone() { // the hooks must not wait for a move, which that agent can't finish
		d.runHooks(d.host.Load().Bindings)
	}
	if isServed, err := report.IsServed(); isServed || err != nil {
		d.recorder.LookNow()
	} else if from := report.Moving(); from.IsValid() {
		d.recorder.Interrupted(from, time.Now())
	}
	if original := report.Original(); original != d.original {
		d.original = original
		d.etcd.Recheck()
	}
	d.flushSoon()
}

// Sync implements control.Daemon.
func (d *daemon) Sync(ctx context.Context) error {
	var keys sync.WaitGroup
	keys.Go(func() { d.etcd.Sync(ctx) })
	defer keys.Wait()
	return d.registrar.Sync(ctx)
}

// Refresh implements control.Daemon.
func (d *daemon) Refresh(ctx context.Context) { d.agents.Refresh(ctx) }

// MoveAgent implements control.Daemon.
func (d *daemon) MoveAgent(ctx context.Context, request agents.Request) control.AgentMove {
	address, nomad, err := d.agents.Move(ctx, request)
	if err != nil {
		return control.AgentMove{Error: err.Error(), NotBack: errors.Is(err, agents.ErrNotBack)}
	}
	return control.AgentMove{Address: address, Nomad: nomad}
}

// Reload implements control.Daemon.
func (d *daemon) Reload(ctx context.Context) error {
	result := make(chan error, 1)
	select {
	case d.reloads <- result:
		return <-result
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (d *daemon) configPath() string {
	path, _ := filepath.Abs(d.Flags.Location()) // without it, a command only loses a second way to find us
	return path
}
