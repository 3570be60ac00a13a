package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/cmd/internal/daemon/hooks"
	"github.com/readdress/readdress/registrar/problem"
)

// hungCheck is how often a move that hooks are waiting for is looked at.
const hungCheck = 250 * time.Millisecond

// runHooks queues the hooks for what has changed up to these bindings, unless they have changed again.
func (d *daemon) runHooks(bindings []binder.Binding) {
	d.hooksMu.Lock()
	defer d.hooksMu.Unlock()
	if cfg := d.config.Load(); cfg != nil && slices.EqualFunc(bindings, d.host.Load().Bindings, binder.Binding.SamePlace) {
		d.hooks.Passed(hooks.Pass{Bindings: bindings, AgentAddressGone: d.agents.Report().IsAddressGone()}, cfg.Hooks)
	}
}

// runHooksIfAgentHangs keeps hooks from waiting on a call to an agent that hangs, which can last half a minute.
func (d *daemon) runHooksIfAgentHangs(ctx context.Context) {
	isUnreachable := func(p problem.Problem) bool { return p.HasCodeOf(problem.AgentHangs) }
	var due <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.newHost:
		case <-due:
			if slices.ContainsFunc(d.registrar.Problems(), isUnreachable) {
				d.runHooks(d.host.Load().Bindings)
			}
		}
		due = nil
		if len(d.config.Load().Hooks) > 0 && d.hooks.Awaits(d.host.Load().Bindings) {
			due = time.After(hungCheck)
		}
	}
}

// recordHooks stores which addresses the hooks have been told of.
func (d *daemon) recordHooks(told hooks.Told) {
	if d.store != nil {
		d.store.SetHooks(told)
		d.flushSoon()
	}
}
