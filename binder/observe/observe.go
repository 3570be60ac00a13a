// Package observe gathers what the binder needs from the live system: the
// kernel's network, and the results of go-sockaddr templates.
package observe

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
)

// Needs is what must be looked at to bind some specs.
type Needs struct {
	routes    bool
	templates []string
}

// NeedsOf returns what specs depend on.
func NeedsOf(specs []binder.Spec) Needs {
	var needs Needs
	for _, spec := range specs {
		for _, selector := range spec.Selectors {
			needs.routes = needs.routes || selector.NeedsRoutes()
			if selector.IsTemplate() {
				needs.templates = append(needs.templates, selector.String())
			}
		}
	}
	return needs
}

// Equal reports whether one Watcher serves both.
func (n Needs) Equal(other Needs) bool {
	return n.routes == other.routes && slices.Equal(n.templates, other.templates)
}

// An Observation is the host at one moment.
type Observation struct {
	Network netwatch.Snapshot
	At      time.Time

	templates outcomes
}

// Look returns the host as it is now.
func Look(needs Needs) (Observation, error) {
	network, err := netwatch.Read(netwatch.Options{Routes: needs.routes})
	if err != nil {
		return Observation{}, err
	}
	select {
	case results := <-needs.runTemplates():
		return Observation{network, time.Now(), results}, nil
	case <-time.After(longestRun):
		return Observation{Network: network, At: time.Now()}, nil
	}
}

// Evaluated returns spec with each template's result in its place.
func (o Observation) Evaluated(spec binder.Spec) binder.Spec {
	spec.Selectors = slices.Clone(spec.Selectors)
	for i, selector := range spec.Selectors {
		if selector.IsTemplate() {
			result, isKnown := o.templates[selector.String()]
			if !isKnown {
				result.err = errUnfinished
			}
			spec.Selectors[i] = selector.Evaluated(result.output, result.err)
		}
	}
	return spec
}

// Bind resolves each spec.
func (o Observation) Bind(specs []binder.Spec, history binder.History, now time.Time) binder.Host {
	specs = slices.Clone(specs)
	for i, spec := range specs {
		specs[i] = o.Evaluated(spec)
	}
	return history.Bind(o.Network, specs, now)
}

// A Watcher yields an Observation after each change to the host's network.
type Watcher struct {
	// Observations begins with the host as it is. A slow reader misses states in between, never the last.
	Observations <-chan Observation
	// Stop ends the Watcher, and waits for that.
	Stop func()
}

// lastingFailures is how many failures in a row are no longer bad luck, as one overflow in a storm is.
const lastingFailures = 3

// Trouble is told of the failures that a Watcher recovers from by itself.
type Trouble struct {
	// Failed is called for each one, until they are lasting.
	Failed func(error)
	// Lasting is called while the network can't be read, and with nil whenever it can.
	Lasting func(error)
}

// Watch starts a Watcher. If the network can't be read at all, the first Observation
// is of a host with no links, so that nobody waits for it.
func Watch(ctx context.Context, needs Needs, trouble Trouble) Watcher {
	ctx, cancel := context.WithCancel(ctx)
	snapshots, observations := make(chan netwatch.Snapshot), make(chan Observation)
	var workers sync.WaitGroup
	workers.Go(func() {
		for network := range networks(netwatch.Watch(ctx, netwatch.Options{Routes: needs.routes}), trouble) {
			select {
			case snapshots <- network:
			case <-ctx.Done():
				return
			}
		}
	})
	workers.Go(func() { addTemplates(ctx, snapshots, needs.runTemplates, observations) })
	return Watcher{observations, func() { cancel(); workers.Wait() }}
}

// patience is how long a change of the network waits for the templates.
const patience = time.Second

// addTemplates makes an Observation of each snapshot. While a run of the templates is overdue,
// their last results stand in, and its own make another Observation when they come.
func addTemplates(ctx context.Context, snapshots <-chan netwatch.Snapshot, run func() <-chan outcomes, observations chan<- Observation) {
	var seen Observation
	var running <-chan outcomes
	var overdue <-chan time.Time // nil once it has fired
	var needsRun bool
	for {
		isReady, next := true, snapshots
		if overdue != nil {
			next = nil // results belong with the snapshot that they were run for
		}
		select {
		case <-ctx.Done():
			return
		case seen.Network = <-next:
			needsRun, isReady = true, running != nil
		case seen.templates = <-running:
			running, overdue = nil, nil
		case <-overdue:
			overdue = nil
		}
		if needsRun && running == nil {
			needsRun, running, overdue = false, run(), time.After(patience)
		}
		if seen.At = time.Now(); isReady {
			select {
			case observations <- seen:
			case <-ctx.Done():
			}
		}
	}
}

// networks yields the snapshots of a netwatch.Watch, and hands its errors to trouble.
func networks(watch iter.Seq2[netwatch.Snapshot, error], trouble Trouble) iter.Seq[netwatch.Snapshot] {
	return func(yield func(netwatch.Snapshot) bool) {
		failures, isFirst := 0, true
		for network, err := range watch {
			if err == nil {
				failures = 0
			} else if failures++; failures < lastingFailures {
				trouble.Failed(err)
				continue
			}
			trouble.Lasting(err)
			if (err == nil || isFirst) && !yield(network) {
				return
			}
			isFirst = false
		}
	}
}
