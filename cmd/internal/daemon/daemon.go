// Package daemon joins the watcher, the binder and the registrar into the running program.
package daemon

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/cmd/internal/hooks"
	"github.com/readdress/readdress/cmd/internal/mover"
	"github.com/readdress/readdress/cmd/internal/state"
	"github.com/readdress/readdress/cmd/internal/systemd"
	"github.com/readdress/readdress/cmd/internal/telemetry"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar"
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
	registrar *registrar.Registrar
	node      *node
	hooks     *hooks.Runner
	metrics   *telemetry.Metrics
	systemd   *systemd.Notifier
	problems  problems
	// hooksMu keeps a pass that is overtaken from reaching the hooks after a newer one.
	hooksMu sync.Mutex

	// store is nil if state_dir could not be opened.
	store *state.Store
	// unusable is why the state is neither read nor written in this run, if that is so.
	unusable error

	// The loop publishes what it works on.
	config   atomic.Pointer[config.Config]
	bindings atomic.Pointer[[]binder.Binding]

	reloads     chan chan<- error // to the supervisor
	swaps       chan swap         // to the loop
	flushWanted chan struct{}     // to keepFlushed
	newBindings chan struct{}     // to runHooksIfAgentHangs
}

// Run is the daemon. It returns when ctx ends, and leaves every registration as it is.
func Run(ctx context.Context, opts Options) error {
	d := &daemon{
		Options: opts, reloads: make(chan chan<- error), swaps: make(chan swap),
		flushWanted: make(chan struct{}, 1), newBindings: make(chan struct{}, 1),
	}
	d.bindings.Store(new([]binder.Binding))
	d.problems = problems{log: d.Log, changed: d.flushSoon}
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
		Log: d.Log, Told: stored.Hooks, Stored: stored.Bindings,
		Record: d.recordHooks, Failed: func() { d.metrics.Failed(telemetry.HookError) },
	})
	d.node = d.newNode(first.config.StateDir, stored.Bindings)
	d.systemd = systemd.NewNotifier(d.Log)
	defer d.systemd.Close()

	// The workers outlast ctx by a moment, for the proxy's last requests.
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	var workers sync.WaitGroup
	workers.Go(func() { d.loop(work, stored.Bindings) })
	workers.Go(func() { d.registrar.Run(work) })
	workers.Go(func() { d.node.watcher.Run(work) })
	workers.Go(func() { d.node.mover.Run(work) })
	workers.Go(func() { d.hooks.Run(work) })
	workers.Go(func() { d.runHooksIfAgentHangs(work) })
	workers.Go(func() { d.keepFlushed(work) })
	d.supervise(ctx, first)
	stopWork()
	workers.Wait()
	d.flush()
	d.Log.Info("stopped")
	return nil
}

// passed is called by the registrar, and must not block it.
func (d *daemon) passed(pass registrar.Pass) {
	if pass.Converged > 0 {
		d.metrics.Converged(pass.Converged)
	}
	d.runHooks(pass)
	d.flushSoon()
}

// Status implements control.Daemon.
func (d *daemon) Status() control.Status {
	report := d.registrar.Report()
	for _, own := range d.problems.list() {
		// A folder that can't be written is found by both of us.
		if !slices.ContainsFunc(report.Problems, func(p registrar.Problem) bool { return own.topic == unsaved && p.Code == own.Code }) {
			report.Problems = append(report.Problems, own.Problem)
		}
	}
	if cfg := d.config.Load(); cfg != nil {
		d.node.addTo(&report, cfg.CloseDeadConnections)
		report.Warnings = append(report.Warnings, cfg.Warnings...)
	}
	status := control.NewStatus(d.Version, *d.bindings.Load(), report)
	if cfg := d.config.Load(); cfg != nil && cfg.Proxy.Address != "" && !d.problems.has(proxyDown) {
		status.Setup = append(status.Setup, registrar.Finding{Topic: "proxy", Detail: "listening on " + cfg.Proxy.Address})
	}
	return status
}

// Sync implements control.Daemon.
func (d *daemon) Sync(ctx context.Context) error { return d.registrar.Sync(ctx) }

// AskCluster implements control.Daemon.
func (d *daemon) AskCluster(ctx context.Context) { d.node.watcher.Look(ctx) }

// MoveAgent implements control.Daemon.
func (d *daemon) MoveAgent(ctx context.Context) control.AgentMove {
	if err := d.node.mover.Move(ctx); err != nil {
		return control.AgentMove{Error: err.Error(), NotBack: errors.Is(err, mover.ErrNotBack)}
	}
	return control.AgentMove{Address: d.node.watcher.Known().Agent.Address()}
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
