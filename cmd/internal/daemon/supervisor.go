package daemon

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/binder/observe"
	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/cmd/internal/daemon/endpoint"
	"github.com/readdress/readdress/cmd/internal/daemon/systemd"
	"github.com/readdress/readdress/cmd/internal/daemon/telemetry"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar/event"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

const (
	// retryInterval is how often a listener or a file that failed is tried again.
	retryInterval = 500 * time.Millisecond
	// stopGrace is how long requests in flight get when the daemon stops. A write takes milliseconds.
	stopGrace = 500 * time.Millisecond

	causeReload = "reload"
)

// A supervisor does the slow work around the loop: it reads configurations, and owns the watcher and the listeners.
type supervisor struct {
	*daemon
	current                   generation
	proxy, telemetry, control *endpoint.Endpoint
	// unrecorded says that the configuration in use is not yet stored as the last good one.
	unrecorded bool
}

// supervise starts the loop on first, and serves until ctx ends.
func (d *daemon) supervise(ctx context.Context, first generation) {
	s := &supervisor{daemon: d, unrecorded: true}
	if err := s.hand(ctx, first, "start", time.Now()); err != nil {
		return
	}
	s.proxy = endpoint.New(d.registrar.Proxy(), d.Log, systemd.Sockets()...)
	s.telemetry = endpoint.New(d.metrics.Handler(), d.Log)
	s.control = endpoint.New(control.Handler(d, d.configPath()), d.Log)
	defer s.stop()

	var remade <-chan struct{}
	if d.store != nil {
		remade = d.store.Remade()
	}
	retry := s.repair(ctx)
	d.problems()
	d.Log.Info("started", event.Event{Kind: event.Started, Reason: "version=" + d.Version}.Unlogged(),
		zap.String("version", d.Version), zap.String("config", d.Flags.Location()), zap.String("state_dir", first.config.StateDir))
	d.systemd.Ready()
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.Hangups:
			_ = s.reload(ctx) // it is logged
		case result := <-d.reloads:
			result <- s.reload(ctx)
		case <-remade:
			_ = s.control.Switch(config.Listener{}) // listening nowhere can't fail
			s.unrecorded = true
			d.recorder.FileLost()
		case <-retry:
		}
		retry = s.repair(ctx)
	}
}

func (s *supervisor) stop() {
	s.systemd.Stopping()
	var closing sync.WaitGroup
	for _, e := range []*endpoint.Endpoint{s.proxy, s.telemetry, s.control} {
		closing.Go(func() { e.Close(stopGrace) })
	}
	closing.Wait()
	s.current.watcher.Stop()
}

// hand gives next to the loop, with a new watcher if the old one won't do, and waits until the registrar has it.
func (s *supervisor) hand(ctx context.Context, next generation, cause string, at time.Time) error {
	done := make(chan struct{})
	next.agents = next.config.Agents()
	change := swap{generation: next, cause: cause, at: at, done: done}
	change.watcher = s.current.watcher
	if needs := observe.NeedsOf(next.config.Bindings); s.current.config == nil || !needs.Equal(observe.NeedsOf(s.current.config.Bindings)) {
		change.watcher = observe.Watch(ctx, needs, observe.Trouble{
			Failed: func(err error) {
				s.metrics.Failed(telemetry.NetlinkError)
				s.Log.Warn("netlink failed; reading the network afresh", event.Event{Kind: event.NetlinkFailed, Reason: err.Error()}.Unlogged(), zap.Error(err))
			},
			Lasting: func(err error) { s.own.set(problem.NetlinkDown, err) },
		})
		select {
		case first := <-change.watcher.Observations:
			change.first = &first
		case <-ctx.Done():
			change.watcher.Stop()
			return ctx.Err()
		}
		if s.current.config != nil {
			defer s.current.watcher.Stop()
		}
	}
	s.swaps <- change // the loop outlives the supervisor
	<-done
	s.current = change.generation
	return nil
}

// reload takes the configuration on disk as a whole, or leaves everything as it is.
func (s *supervisor) reload(ctx context.Context) error {
	s.systemd.Reloading()
	defer s.systemd.Ready()
	if err := s.tryReload(ctx); err != nil {
		s.metrics.Failed(telemetry.ConfigError)
		s.Log.Error("config refused", event.Event{Kind: event.ConfigRefused, Reason: err.Error()}.Unlogged(), zap.Error(err))
		s.own.set(problem.ConfigRefused, err)
		return err
	}
	for _, solved := range []problem.Kind{problem.ConfigRefused, problem.ConfigBrokenAtStart, problem.CredentialsUnreadable} {
		s.own.set(solved, nil)
	}
	s.unrecorded = true
	s.repair(ctx)
	s.Log.Info("config reloaded", event.Event{Kind: event.ConfigReloaded}.Field())
	return nil
}

func (s *supervisor) tryReload(ctx context.Context) error {
	began, old := time.Now(), s.current.config
	cfg, err := config.Load(s.Flags)
	if err != nil {
		return err
	}
	if cfg.StateDir != old.StateDir {
		return fmt.Errorf("state_dir: a change from %s to %s needs a restart", old.StateDir, cfg.StateDir)
	}
	setup, err := services.NewSetup(cfg.Registrar, s.current.setup)
	if err != nil {
		return err
	}
	before := s.telemetry.Serving()
	if err := follow(s.telemetry, old.Telemetry, cfg.Telemetry); err != nil {
		return fmt.Errorf("telemetry: %w", err)
	}
	if err := follow(s.proxy, old.Proxy, cfg.Proxy); err != nil {
		_ = s.telemetry.Switch(before) // if that fails, repair tries again
		return fmt.Errorf("proxy: %w", err)
	}
	return s.hand(ctx, generation{config: cfg, setup: setup}, causeReload, began)
}

// follow moves e as a reload asks. A listener that was failing before, and is unchanged, is no reason to refuse the rest.
func follow(e *endpoint.Endpoint, from, to config.Listener) error {
	if err := e.Switch(to); from != to || e.Serving() == to {
		return err
	}
	return nil
}

// repair sets up whatever is not as it should be. The channel fires when it is time to try again.
func (s *supervisor) repair(ctx context.Context) <-chan time.Time {
	cfg, inOrder := s.current.config, true
	note := func(kind problem.Kind, err error) {
		s.own.set(kind, err)
		inOrder = inOrder && err == nil
	}
	listen := func(e *endpoint.Endpoint, spec config.Listener) error {
		if e.Serving() == spec {
			return nil
		}
		return e.Switch(spec)
	}
	note(problem.ProxyDown, listen(s.proxy, cfg.Proxy))
	note(problem.TelemetryDown, listen(s.telemetry, cfg.Telemetry))
	if s.current.makeshift {
		setup, err := services.NewSetup(cfg.Registrar, s.current.setup)
		if err == nil {
			err = s.hand(ctx, generation{config: cfg, setup: setup}, "credentials readable", time.Now())
		}
		note(problem.CredentialsUnreadable, err)
	}
	if s.unrecorded && s.unusable == nil {
		err := s.store.SaveLastGood(cfg.Sources)
		s.unrecorded = err != nil
		note(problem.LastGoodUnsaved, err)
	}
	if s.store != nil {
		note(problem.ControlDown, listen(s.control, control.Listener(s.store.Dir())))
	}
	var closed error
	if p := cfg.Proxy; s.current.setup.NeedsClientCertificates() && p.Address != "" && p.CAFile == "" && !strings.HasPrefix(p.Address, "unix://") {
		closed = errors.New("readdress has a client certificate for Consul, and the proxy asks callers for none")
	}
	s.own.set(problem.ProxyClosed, closed)
	var unserved error
	if addresses := s.proxy.Unused(); len(addresses) > 0 {
		unserved = errors.New(strings.Join(addresses, ", "))
	}
	s.own.set(problem.SocketUnused, unserved)
	if inOrder {
		return nil
	}
	return time.After(retryInterval)
}
