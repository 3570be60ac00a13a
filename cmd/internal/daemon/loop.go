package daemon

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/binder/observe"
	"github.com/readdress/readdress/registrar/agents"
)

// A swap gives the loop a new configuration.
type swap struct {
	generation
	// first is the first observation of a new watcher. It is nil if the watcher stays.
	first *observe.Observation
	cause string
	at    time.Time
	done  chan struct{}
}

// A recall gives the loop addresses that a binding has had, and that its history lacks.
type recall struct {
	binding string
	addrs   []netip.Addr
	done    chan struct{}
}

// loop turns each event into a Host for the actuators. It alone changes the history, and it waits for nobody but the kernel.
func (d *daemon) loop(ctx context.Context, history binder.History) {
	var current swap
	var seen observe.Observation
	for host := (binder.Host{History: history}); ; {
		history, done := host.History, make(chan struct{})
		var cause string
		var at time.Time
		select {
		case <-ctx.Done():
			return
		case <-d.systemd.Watchdog:
			d.systemd.Alive()
			continue
		case <-d.looked:
			host = d.forgetUnused(current.generation, host)
			continue
		case seen = <-current.watcher.Observations:
			cause, at = "address change", seen.At
		case at = <-nextRecheck(host.Bindings):
			cause = recheckCause(host.Bindings)
		case r := <-d.recalls:
			for _, addr := range r.addrs {
				history = history.Recall(r.binding, addr, time.Now())
			}
			cause, at, done = "state rebuilt", time.Now(), r.done
		case current = <-d.swaps:
			cause, at, done = current.cause, current.at, current.done
			if current.first != nil {
				seen = *current.first
			}
			if cause == causeReload {
				history = history.Hurried()
			}
		}

		before := host
		host = seen.Bind(current.config.Bindings, history, time.Now())
		host, _ = host.Forget(nil, current.config.Registrar.Follow.ForgetAfter, time.Now())
		host.Cause, host.At = cause, at
		d.recorder.Update(before, host, time.Now())
		d.publish(current.generation, host)
		d.announce(before, host)
		close(done)
	}
}

// publish hands the same value to each actuator. None of them blocks.
func (d *daemon) publish(g generation, host binder.Host) {
	d.config.Store(g.config)
	d.host.Store(&host)
	if d.store != nil {
		d.store.SetHistory(host.History)
	}
	d.agents.Update(agents.Input{Settings: g.agents, Host: host, Consul: g.setup.Client()})
	d.registrar.Update(g.setup, host)
	d.etcd.Update(g.config.Etcd, host)
	d.newHost.Poke()
	d.flushSoon()
}

// forgetUnused takes note of which former addresses the registrar's last round has found in use.
func (d *daemon) forgetUnused(g generation, host binder.Host) binder.Host {
	named := maps.Clone(*d.named.Load())
	if named == nil && d.isWithoutConsul() {
		named = map[netip.Addr]bool{} // a key in etcd remembers its own addresses
	}
	for _, addr := range d.agents.Report().Named() {
		if named != nil {
			named[addr] = true
		}
	}
	host, changed := host.Forget(named, g.config.Registrar.Follow.ForgetAfter, time.Now())
	if changed {
		d.publish(g, host)
	}
	return host
}

// recall returns once the actuators have a history with addrs.
func (d *daemon) recall(ctx context.Context, binding string, addrs []netip.Addr) {
	r := recall{binding, addrs, make(chan struct{})}
	select {
	case d.recalls <- r:
		<-r.done
	case <-ctx.Done():
	}
}

// nextRecheck fires when the first delay runs out, and never if none is running.
func nextRecheck(bindings []binder.Binding) <-chan time.Time {
	if due, waiting := firstDue(bindings); waiting {
		return time.After(time.Until(due.RecheckAt))
	}
	return nil
}

// recheckCause names what the first delay was holding back.
func recheckCause(bindings []binder.Binding) string {
	if due, _ := firstDue(bindings); len(due.Addresses()) > 0 {
		return "failback"
	}
	return "failover"
}

func firstDue(bindings []binder.Binding) (first binder.Binding, found bool) {
	for _, b := range bindings {
		if !b.RecheckAt.IsZero() && (!found || b.RecheckAt.Before(first.RecheckAt)) {
			first, found = b, true
		}
	}
	return first, found
}

// announce logs and counts the bindings that differ from before. At the start, that has a history and nothing else.
func (d *daemon) announce(before, host binder.Host) {
	for _, b := range host.Bindings {
		isKnown := slices.ContainsFunc(before.Bindings, func(old binder.Binding) bool { return old.Name == b.Name })
		if isKnown && before.Binding(b.Name).SamePlace(b) {
			continue
		}
		past, like4, like6 := before.History[b.Name], netip.IPv4Unspecified(), netip.IPv6Unspecified()
		old := binder.Binding{Interface: past.Interface, IPv4: past.Latest(like4), IPv6: past.Latest(like6)}
		log := d.Log.With(zap.String("binding", b.Name))
		switch {
		case len(b.Addresses()) == 0:
			log.Warn("binding has no address", zap.String("reason", b.Reason))
		case old.SamePlace(b), !isKnown && len(old.Addresses()) == 0:
			log.Info("binding resolved", zap.String("interface", b.Interface), zap.String("address", join(b.Addresses())))
		default:
			d.metrics.BindingChanged(b.Name)
			log.Info("binding changed", zap.String("interface", b.Interface),
				zap.String("from", join(old.Addresses())), zap.String("to", join(b.Addresses())), zap.String("cause", host.Cause))
		}
	}
}

func join(addresses []netip.Addr) string {
	texts := make([]string, len(addresses))
	for i, addr := range addresses {
		texts[i] = addr.String()
	}
	return strings.Join(texts, ",")
}
