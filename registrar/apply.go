package registrar

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/registrar/internal/agent"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/stored"
)

// apply carries out plans. It returns an error only if the agent takes no more.
// A write that has begun is never cancelled for a newer one, which it could then overtake.
func (r *Registrar) apply(ctx context.Context, rd *round, plans []*plan) error {
	lookout := &lookout{Witness: stored.Watch(rd.dataDir)}
	defer lookout.Close()
	err := inParallel(rd.superseded, len(plans), agent.Connections, func(stop context.Context, i int) error {
		return r.applyOne(ctx, stop, rd, plans[i], lookout)
	})
	if ctx.Err() == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.health.writeErr = err
	}
	return err
}

func (r *Registrar) applyOne(ctx, stop context.Context, rd *round, p *plan, lookout *lookout) error {
	steps := p.steps(p.calls(ctx, rd))
	// All waiting comes before the last look, so that the write follows it at once.
	for range steps {
		if rd.setup.writes.Wait(stop) != nil {
			return nil // the round was stopped, which is no failure
		}
	}
	defer lookout.admit(p)()
	release, ok := r.turns.take(stop, p.key)
	if !ok {
		return nil
	}
	defer release()
	if r.ownerCameFirst(p.key) {
		return nil
	}
	err := p.look(ctx, rd.setup.agent, lookout)
	for i := 0; err == nil && i < len(steps); i++ {
		err = steps[i](ctx, rd.setup.agent)
	}
	if err == nil && p.register && p.declared == nil {
		p.revived = lookout.Revived(p.stampsWritten())
	}
	r.noteWrite(ctx, rd, p, err)
	if !errors.Is(err, errOvertaken) && agent.IsUnavailable(err) {
		return err
	}
	return nil
}

func (r *Registrar) ownerCameFirst(k key) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.owners.touched(k)
}

func (p *plan) calls(ctx context.Context, rd *round) []definition.Call {
	if !p.register {
		return nil
	}
	want := p.want.With(p.guests...)
	if p.source == fromAPI && p.declared == nil {
		want = want.WithToken(rd.setup.agent.Token())
	}
	if p.keepTags {
		tags, found := rd.setup.agent.CatalogTags(ctx, rd.node, want)
		if !found {
			tags = p.live.Tags()
		}
		want = want.WithTags(tags)
	}
	// A check that is registered on its own would start out critical.
	want = want.WithStatusOfLoneChecks(func(id string) string {
		live, _ := p.listed(id)
		return live.Status
	})
	return want.Calls(p.withSidecar, func(c definition.Check) bool { return p.send[c.ID] })
}

// A step is one write to the agent.
type step func(context.Context, *agent.Client) error

func (p *plan) steps(calls []definition.Call) (steps []step) {
	for _, call := range calls {
		steps = append(steps, func(ctx context.Context, client *agent.Client) error {
			return client.As(call.Token).Register(ctx, call)
		})
	}
	if len(p.retyped) > 0 {
		// Registering first shows that the agent takes the new check, before the old one goes.
		steps = slices.Concat(steps, removals(p.retyped, (*agent.Client).DeregisterCheck), steps)
	}
	return slices.Concat(steps, removals(p.dropChecks, (*agent.Client).DeregisterCheck), removals(p.dropServices, (*agent.Client).DeregisterService))
}

func removals(all []removal, deregister func(*agent.Client, context.Context, string) error) (steps []step) {
	for _, gone := range all {
		steps = append(steps, func(ctx context.Context, client *agent.Client) error {
			err := deregister(client.As(gone.token), ctx, gone.id)
			if agent.IsDenied(err) { // its token may have been deleted along with its definition
				err = deregister(client, ctx, gone.id)
			}
			return err
		})
	}
	return steps
}

func (r *Registrar) noteWrite(ctx context.Context, rd *round, p *plan, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e, now := r.entry(p.key), time.Now()
	if rd.superseded.Err() == nil {
		e.attempted(now)
	}
	switch {
	case errors.Is(err, errOvertaken):
	case err != nil:
		rec := e.record
		rec.Unsure = true
		r.remember(e, rec)
		if ctx.Err() == nil {
			r.noteFailure(e, p, err)
		}
	case p.orphaned:
		r.drop(p.key)
		r.opts.Log.Info("service removed", zap.String("id", p.key.id()))
	default:
		r.remember(e, p.outcome())
		e.upserted, e.failure, e.denied, r.health.writeErr = true, "", false, nil
		e.revived, e.revivedAt = p.revived, now
		e.expect(startsAfterMove)
		r.noteMove(rd, e, p, now)
	}
}

func (r *Registrar) noteFailure(e *entry, p *plan, err error) {
	r.totals.WriteErrors++
	if agent.IsUnavailable(err) {
		return
	}
	e.denied = agent.IsDenied(err)
	needs := fmt.Sprintf("service:write on %q", p.verdict.Name)
	if p.key.isCheck() {
		needs = "node:write"
	} else if p.withSidecar && p.want.Sidecar != nil {
		needs += " and on its sidecar"
	}
	switch {
	case !e.denied:
		e.failure = fmt.Sprintf("Consul refused the write (%v); see the agent's log, and correct the definition", err)
	case p.kind == KindDeclared:
		e.failure = fmt.Sprintf("Consul denied the write (%v); grant its token, or else readdress's, %s", err, needs)
	case p.viewed:
		e.failure = fmt.Sprintf("Consul denied the write (%v); the owner's token needs %s, so the proxy is asking the owner to register again", err, needs)
	default:
		e.failure = fmt.Sprintf("Consul denied the write (%v); have the owner register again, with a token that has %s", err, needs)
	}
	p.rule(Failed, e.failure)
	r.announce(e, p.verdicts())
}
