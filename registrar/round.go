package registrar

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/readdress/readdress/registrar/internal/agent"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// A round is one comparison of the agent with one state of the host, and the writes that follow from it.
type round struct {
	setup  *Setup
	host   Host
	change *change
	began  time.Time
	// superseded is done once there are newer bindings or settings.
	superseded context.Context
	// waiters is how many callers of Sync the round answers.
	waiters int
	// dry is for a plan, which does not wait to be sure.
	dry bool

	// knownInfo spares a hurried round one question to the agent.
	knownInfo     agent.Info
	node, dataDir string

	// next is when another round is due, and unfinished says that it is to complete this one.
	next       time.Time
	unfinished bool
	watched    []watch
}

func (rd *round) againBy(t time.Time) {
	if t.Before(rd.next) {
		rd.next = t
	}
}

func (rd *round) finishBy(t time.Time) {
	rd.againBy(t)
	rd.unfinished = true
}

// begin returns nil before the first Update, and during a pause. Abort ends ctx.
func (r *Registrar) begin(ctx context.Context, abort context.CancelFunc) *round {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.abort()
	r.abort = abort
	if r.paused > 0 {
		for _, done := range r.waiters {
			close(done)
		}
		r.waiters = nil
		return nil
	}
	if r.setup == nil {
		return nil
	}
	select { // this round answers every request so far
	case <-r.now:
	default:
	}
	now := time.Now()
	rd := &round{setup: r.setup, host: r.host, change: r.change, began: now, waiters: len(r.waiters)}
	rd.next = now.Add(jittered(r.setup.settings.SyncInterval))
	if r.change != nil && r.change.at.After(r.health.askedAt) && r.health.err == nil {
		rd.knownInfo = r.health.info
	}
	r.supersede()
	rd.superseded, r.supersede = context.WithCancel(ctx)
	r.owners.beginRound()
	r.health.askedAt, r.health.asking = now, true
	return rd
}

// work returns an error if the agent or the disk must be waited for.
func (r *Registrar) work(ctx context.Context, rd *round) error {
	// New addresses are stored before the first write. That overlaps with reading the agent.
	var early sync.WaitGroup
	early.Go(func() { _ = r.saveEssentials() }) // the next save meets the same failure
	due, err := r.prepare(ctx, rd)
	early.Wait()
	if err != nil {
		return cmp.Or(err, r.save())
	}
	if len(due) == 0 {
		return r.save()
	}
	if err := r.saveEssentials(); err != nil {
		return err
	}
	if err := r.apply(ctx, rd, due); err != nil {
		return err
	}
	rd.finishBy(rd.began) // to see that the writes did what they should
	return nil
}

// guardsAtOnce bounds the connections that the guard has open. A firewall can make each wait for its timeout.
const guardsAtOnce = 32

// prepare looks at the agent, and returns the plans that are to be written now.
func (r *Registrar) prepare(ctx context.Context, rd *round) (due []*plan, err error) {
	o, err := r.observer.observe(ctx, rd.setup, rd.knownInfo)
	if r.noteAgent(ctx, o, err); err != nil {
		return nil, err
	}
	rd.node, rd.dataDir = o.info.Node, o.dataDir
	hidden := findConcealed(ctx, rd.setup.agent, o, r.unlisted(o))
	briefs, ok := r.review(rd, o, hidden)
	if !ok {
		rd.finishBy(rd.began)
		return nil, nil
	}

	plans, probe := make([]*plan, len(briefs)), newProbe(ctx, rd.host.Network)
	_ = inParallel(ctx, len(briefs), guardsAtOnce, func(_ context.Context, i int) error {
		plans[i] = briefs[i].plan(follow.Guard(briefs[i].legs, probe, briefs[i].wasSilent))
		return nil
	})
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return r.publish(rd, plans), nil
}

// publish makes the plans' verdicts known, and returns those that are to be written now.
func (r *Registrar) publish(rd *round, plans []*plan) (due []*plan) {
	r.mu.Lock()
	defer r.mu.Unlock()
	settled := true
	for _, p := range plans {
		if r.owners.touched(p.key) {
			continue
		}
		e := r.entry(p.key)
		if p.ruling.Watch {
			rd.watched = append(rd.watched, watch{p.legs, p.ruling, e.expectedUntil})
		}
		settled = settled && !p.writes()
		switch {
		case !p.writes():
			e.forgetAttempts()
		case !e.retryAt.After(rd.began):
			r.remember(e, p.intent())
			due = append(due, p)
		case e.failure == "" && time.Until(e.retryAt) < time.Second:
			rd.finishBy(e.retryAt)
		default:
			// Waiting a little longer lets the retries of many services share a round.
			rd.againBy(e.retryAt.Add(e.delay / 2))
		}
		if e.failure != "" {
			p.rule(Failed, e.failure)
		}
		if p.blocked && !e.doubted && !rd.dry {
			p.rule(Pending, "its definition is to be read again")
			rd.finishBy(rd.began)
		}
		e.doubted, e.silent = p.blocked, p.ruling.Silent.IsValid()
		e.hide(p.viewed && (p.blocked || e.denied), rd.began)
		r.announce(e, p.verdicts())
	}
	if settled {
		r.health.writeErr = nil
	}
	if len(due) > 0 {
		r.changed(!r.writing)
		r.writing = true
	} else if rd.superseded.Err() == nil {
		r.changed(r.writing)
		r.writing = false
	}
	return due
}

// finish tells those who wait for it that the registrar has done what it can.
func (r *Registrar) finish(rd *round) {
	r.mu.Lock()
	r.noteProblems()
	if rd.unfinished || rd.superseded.Err() != nil {
		r.mu.Unlock()
		return
	}
	pass := Pass{Host: rd.host, AgentAddressGone: r.agentAddressGone().IsValid()}
	if r.change != nil && r.health.outage() == nil && r.saveErr == nil {
		pass.Converged = max(0, r.change.lastWrite.Sub(r.change.at))
		r.change = nil
	}
	answered := slices.Clone(r.waiters[:rd.waiters])
	r.waiters = slices.Delete(r.waiters, 0, rd.waiters)
	r.mu.Unlock()

	if r.opts.Passed != nil {
		r.opts.Passed(pass)
	}
	for _, done := range answered {
		close(done)
	}
}
