package daemon

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/cmd/internal/observe"
	"github.com/readdress/readdress/registrar"
)

// A swap gives the loop a new configuration.
type swap struct {
	generation
	// sight is the first of a new watcher. It is nil if the watcher stays.
	sight *observe.Sight
	cause string
	at    time.Time
	done  chan<- struct{}
}

// loop turns each event into bindings for the registrar. It waits for nobody but the kernel, so it is never slow.
func (d *daemon) loop(ctx context.Context, pasts observe.Pasts) {
	var current swap
	var sight observe.Sight
	var host registrar.Host
	var recheck, nodeDue <-chan time.Time
	for {
		var cause string
		var at time.Time
		select {
		case <-ctx.Done():
			return
		case <-d.systemd.Watchdog:
			d.systemd.Alive()
			continue
		case <-nodeDue:
			nodeDue = d.node.update(current.generation, host)
			continue
		case sight = <-current.watcher.Sights:
			cause, at = "address change", sight.At
		case at = <-recheck:
			cause = recheckCause(*d.bindings.Load())
		case current = <-d.swaps:
			cause, at = current.cause, current.at
			if current.sight != nil {
				sight = *current.sight
			}
			if cause == causeReload {
				pasts = pasts.Hurried()
			}
			d.config.Store(current.config)
		}
		bindings, next := sight.Bind(current.config.Bindings, pasts, time.Now())
		if d.store != nil {
			d.store.SetBindings(next)
		}
		before := *d.bindings.Swap(&bindings)
		host = registrar.Host{Network: sight.Network, Bindings: bindings, Cause: cause, At: at}
		nodeDue = d.node.update(current.generation, host)
		d.registrar.Update(current.setup, host)
		signal(d.newBindings)
		d.announce(before, bindings, pasts, cause)
		pasts, recheck = next, nextRecheck(bindings)
		if current.done != nil {
			close(current.done)
			current.done = nil
		}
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

// announce logs and counts the bindings that differ from before, which is empty at the start.
func (d *daemon) announce(before []binder.Binding, bindings []binder.Binding, pasts observe.Pasts, cause string) {
	for _, b := range bindings {
		past := pasts[b.Name]
		old := binder.Binding{Interface: past.Interface, IPv4: past.IPv4, IPv6: past.IPv6}
		i := slices.IndexFunc(before, func(old binder.Binding) bool { return old.Name == b.Name })
		if i >= 0 && samePlace(before[i], b) {
			continue
		}
		log := d.Log.With(zap.String("binding", b.Name))
		switch {
		case len(b.Addresses()) == 0:
			log.Warn("binding has no address", zap.String("reason", b.Reason))
		case samePlace(old, b), i < 0 && len(old.Addresses()) == 0:
			log.Info("binding resolved", zap.String("interface", b.Interface), zap.String("address", join(b.Addresses())))
		default:
			d.metrics.BindingChanged(b.Name)
			log.Info("binding changed", zap.String("interface", b.Interface),
				zap.String("from", join(old.Addresses())), zap.String("to", join(b.Addresses())), zap.String("cause", cause))
		}
	}
}

func samePlace(a, b binder.Binding) bool {
	return a.Interface == b.Interface && a.IPv4 == b.IPv4 && a.IPv6 == b.IPv6
}

func join(addresses []netip.Addr) string {
	texts := make([]string, len(addresses))
	for i, addr := range addresses {
		texts[i] = addr.String()
	}
	return strings.Join(texts, ",")
}
