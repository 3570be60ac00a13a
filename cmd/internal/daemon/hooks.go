package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/readdress/readdress/cmd/internal/hooks"
	"github.com/readdress/readdress/registrar"
)

// hungCheck is how often a move that hooks are waiting for is looked at.
const hungCheck = 250 * time.Millisecond

// runHooks queues the hooks for what pass has changed, unless the bindings have changed again.
func (d *daemon) runHooks(pass registrar.Pass) {
	d.hooksMu.Lock()
	defer d.hooksMu.Unlock()
	if slices.EqualFunc(pass.Host.Bindings, *d.bindings.Load(), samePlace) {
		pass.AgentAddressGone = pass.AgentAddressGone || d.node.addressGone.Load()
		d.hooks.Passed(pass, d.config.Load().Hooks)
	}
}

// runHooksIfAgentHangs keeps hooks from waiting on a call to an agent that hangs, which can last half a minute.
func (d *daemon) runHooksIfAgentHangs(ctx context.Context) {
	var due <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.newBindings:
		case <-due:
			if report := d.registrar.Report(); slices.ContainsFunc(report.Problems, isUnreachable) {
				d.runHooks(registrar.Pass{Host: registrar.Host{Bindings: *d.bindings.Load()}})
			}
		}
		due = nil
		if len(d.config.Load().Hooks) > 0 && d.hooks.Awaits(*d.bindings.Load()) {
			due = time.After(hungCheck)
		}
	}
}

func isUnreachable(p registrar.Problem) bool { return p.Code == registrar.AgentUnreachable }

// recordHooks stores which addresses the hooks have been told of.
func (d *daemon) recordHooks(told hooks.Told) {
	if d.store != nil {
		d.store.SetHooks(told)
		d.flushSoon()
	}
}

// signal leaves at most one request in a channel.
func signal(requests chan<- struct{}) {
	select {
	case requests <- struct{}{}:
	default:
	}
}
