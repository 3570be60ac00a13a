package daemon

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/cmd/internal/cluster"
	"github.com/readdress/readdress/cmd/internal/deadconn"
	"github.com/readdress/readdress/cmd/internal/history"
	"github.com/readdress/readdress/cmd/internal/mover"
	"github.com/readdress/readdress/cmd/internal/observe"
	"github.com/readdress/readdress/cmd/internal/telemetry"
	"github.com/readdress/readdress/registrar"
)

// A node is the parts that keep the host itself in the cluster, beside the registrar that moves its services.
type node struct {
	watcher *cluster.Watcher
	mover   *mover.Mover
	// addressGone is the mover's word on the agent's own address, for the hooks.
	addressGone atomic.Bool

	// The loop alone uses these.
	history history.History
	closer  deadconn.Closer

	logMu  sync.Mutex
	logged map[string]bool // the codes of the problems that the log knows of
}

func (d *daemon) newNode(stateDir string, pasts observe.Pasts) *node {
	memory := mover.ReadMemory(stateDir)
	n := &node{history: memory.History.Seeded(pasts), closer: deadconn.Closer{Log: d.Log, Spare: d.registrar.ForwardsTo}}
	n.watcher = cluster.NewWatcher(cluster.Options{Known: memory.Known, Services: d.services, Looked: func() { n.mover.Poke() }})
	n.mover = mover.New(mover.Options{
		Log: d.Log, StateDir: stateDir, Memory: memory, Watcher: n.watcher, Pause: d.registrar.Pause, Resend: d.registrar.Resend, Stepped: d.moverStepped,
		Restarted: d.metrics.AgentRestarted, Failed: func() { d.metrics.Failed(telemetry.RestartError) },
	})
	return n
}

// update does what must come before any service is moved. The channel fires when it must be called again.
func (n *node) update(g generation, host registrar.Host) <-chan time.Time {
	now := time.Now()
	seen := history.Host{Network: host.Network, Bindings: host.Bindings, From: g.config.Registrar.Follow.From, Keep: n.watcher.Known().Agent.Address()}
	n.history = n.history.Next(seen, now)
	departures := n.history.Departures(seen)

	var due []time.Time
	if g.config.CloseDeadConnections {
		due = append(due, n.closer.Update(departures, host.Network, now))
	}
	n.watcher.Update(cluster.Input{Client: g.setup.Client(), SyncInterval: g.config.Registrar.SyncInterval, Network: host.Network, Departures: departures})
	n.mover.Update(mover.Input{Config: g.config, Network: host.Network, History: n.history, Departures: departures})

	for _, departure := range departures {
		due = append(due, departure.LostAt)
	}
	due = slices.DeleteFunc(due, func(t time.Time) bool { return !t.After(now) })
	if len(due) == 0 {
		return nil
	}
	return time.After(time.Until(slices.MinFunc(due, time.Time.Compare)))
}

// services gives the watcher what the registrar has seen on the agent.
func (d *daemon) services(ctx context.Context, fresh bool) (_ []registrar.Service, known bool) {
	if fresh && d.registrar.Sync(ctx) != nil {
		return nil, false
	}
	report := d.registrar.Report()
	return report.Services, report.Agent.Reachable
}

// moverStepped runs the hooks for an agent that is stranded. They must not wait for a move, which that agent can't finish.
func (d *daemon) moverStepped(addressGone bool) {
	d.node.addressGone.Store(addressGone)
	if addressGone {
		d.runHooks(registrar.Pass{Host: registrar.Host{Bindings: *d.bindings.Load()}})
	}
	d.node.logProblems(d.Log)
	d.flushSoon()
}

// logProblems logs each of the cluster's problems once when it begins, and once when it ends. The mover logs its own.
func (n *node) logProblems(log *zap.Logger) {
	n.logMu.Lock()
	defer n.logMu.Unlock()
	view, open := n.watcher.View(), map[string]bool{}
	for _, p := range view.Problems {
		open[p.Code] = true
		if !n.logged[p.Code] {
			log.Warn("problem", zap.String("code", p.Code), zap.String("message", p.Message), zap.String("cure", p.Cure))
		}
	}
	if !view.Asked { // not to know is no end of a problem
		maps.Copy(open, n.logged)
	}
	for code := range n.logged {
		if !open[code] {
			log.Info("problem ended", zap.String("code", code))
		}
	}
	n.logged = open
}

// addTo puts what is known of the node before the registrar's own findings.
func (n *node) addTo(report *registrar.Report, closesConnections bool) {
	problems, warnings := n.mover.Report()
	mover.Merge(report, problems, warnings, n.watcher.View())
	if closesConnections {
		report.Warnings = append(report.Warnings, deadconn.Unable()...)
	} else {
		report.Warnings = append(report.Warnings, deadconn.Missed(report.Services)...)
	}
}
