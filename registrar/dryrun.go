package registrar

import (
	"context"
	"errors"
	"net/netip"

	"github.com/readdress/readdress/registrar/internal/forward"
	"github.com/readdress/readdress/registrar/internal/health"
	"github.com/readdress/readdress/registrar/internal/plan"
	"github.com/readdress/readdress/registrar/internal/schedule"
)

// Plan reports what a Registrar with this memory would do if it went through hosts in turn. It writes nothing.
func Plan(ctx context.Context, memory []byte, setup *Setup, hosts ...Host) (Report, error) {
	r, err := New(Options{Memory: memory})
	if err != nil {
		return Report{}, err
	}
	r.forwarder = forward.New(r.log, rememberedForwards(r.store), true)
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
		if result, err = rd.decide(); err != nil {
			return Report{}, health.Unreachable(setup.agent, err)
		}
	}
	r.failRevoked(ctx, setup, result.Due())
	return r.Report(), ctx.Err()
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
type Use struct {
	ID      string
	IsCheck bool
	// Fields names the fields that hold the address, as Change.Field does, and Ports are theirs.
	Fields []string
	Ports  []uint16
	// Inherits says that the service has no address, and that this one is the node's.
	Inherits bool
	// Unreadable holds the IDs of checks whose target can't be learned.
	Unreadable []string
}

// Uses returns all that the agent has on addr, whether it follows a binding or not, ordered by ID.
// Memory is as for Plan. It fails if ACLs may hide something.
func Uses(ctx context.Context, memory []byte, setup *Setup, addr netip.Addr) ([]Use, error) {
	r, err := New(Options{Memory: memory})
	if err != nil {
		return nil, err
	}
	r.target.setup = setup
	agent, err := r.begin(schedule.Round{Calls: ctx, Current: ctx}).read()
	if err != nil {
		return nil, health.Unreachable(setup.agent, err)
	}
	uses, hidden := plan.Uses(&plan.Input{Settings: setup.plan, Agent: agent, Past: r.store.Past()}, addr)
	if len(hidden) > 0 {
		return nil, errors.New(hidden[0].Message + "; " + hidden[0].Cure)
	}
	return convert(uses, func(u plan.Use) Use { return Use(u) }), ctx.Err()
}
