package services

import (
	"context"
	"errors"
	"net/netip"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/internal/forward"
	"github.com/readdress/readdress/registrar/services/internal/diagnose"
	"github.com/readdress/readdress/registrar/services/internal/health"
	"github.com/readdress/readdress/registrar/services/internal/plan"
	"github.com/readdress/readdress/registrar/services/internal/schedule"
)

// Plan returns a Registrar that has gone through hosts in turn, and has decided what it would write. It must not be run.
// FoundDirs is as for FoundConfigDirs, and nomadCalls as for NomadCalls.
func Plan(ctx context.Context, memory Memory, setup *Setup, foundDirs []string, nomadCalls string, hosts ...binder.Host) (*Registrar, error) {
	r := New(Options{Memory: memory})
	r.forwarder = forward.New(r.log, rememberedForwards(r.store), true)
	r.FoundConfigDirs(foundDirs)
	r.NomadCalls(nomadCalls)
	for id := range setup.plan.Declared {
		r.store.Update(plan.ServiceKey(id), func(m plan.Memory) (plan.Memory, bool) {
			m.Registered = true // a running daemon has done that
			return m, true
		})
	}

	var result plan.Result
	for _, host := range hosts {
		r.Update(setup, host)
		rd := r.begin(schedule.Round{Calls: ctx, Current: ctx})
		rd.dryRun, rd.hurried = true, false
		var err error
		if result, err = rd.decide(); err != nil {
			return nil, health.Unreachable(setup.agent, err)
		}
	}
	r.failRevoked(ctx, setup, result.Due())
	return r, ctx.Err()
}

// failRevoked foretells the writes that Consul would deny because their token is gone. The daemon learns that by trying.
func (r *Registrar) failRevoked(ctx context.Context, setup *Setup, due []plan.Decision) {
	revoked := map[string]bool{}
	for _, d := range due {
		for _, token := range d.Tokens() {
			if _, asked := revoked[token]; !asked {
				revoked[token] = setup.agent.As(token).IsRevoked(ctx)
			}
			if revoked[token] {
				r.store.Update(d.Key, func(plan.Memory) (plan.Memory, bool) { return d.WithRevokedToken(), true })
			}
		}
	}
}

// A Use is a service, or a check of the node, that needs an address or may need it.
type Use = plan.Use

// Uses returns all that the agent has on addr, whether it follows a binding or not, ordered by ID.
// Memory and foundDirs are as for Plan. It fails if ACLs may hide something.
func Uses(ctx context.Context, memory Memory, setup *Setup, foundDirs []string, addr netip.Addr) ([]Use, error) {
	r := New(Options{Memory: memory})
	r.FoundConfigDirs(foundDirs)
	r.target.setup = setup
	agent, err := r.begin(schedule.Round{Calls: ctx, Current: ctx}).read()
	if err != nil {
		return nil, health.Unreachable(setup.agent, err)
	}
	in := &plan.Input{Settings: setup.plan, Agent: agent, Past: r.store.Past()}
	if hidden := diagnose.ACLs(in).Problems; len(hidden) > 0 {
		return nil, errors.New(hidden[0].Message + "; " + hidden[0].Cure)
	}
	return plan.Uses(in, addr), ctx.Err()
}
