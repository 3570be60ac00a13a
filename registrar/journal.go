package registrar

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// maxMoves is how many recent moves a Report has.
const maxMoves = 20

// The methods in this file tell the operator what has happened. Unless they lock it, the caller holds r.mu.

// announce replaces e's verdicts, and logs one that newly needs a look.
func (r *Registrar) announce(e *entry, verdicts []Service) {
	var was Service
	if len(e.verdicts) > 0 {
		was = e.verdicts[0]
	}
	if e.verdicts = verdicts; len(verdicts) == 0 {
		return
	}
	if v := verdicts[0]; v.State != was.State && slices.Contains([]State{Held, Contested, Failed}, v.State) {
		r.opts.Log.Warn("service "+string(v.State), zap.String("id", v.ID), zap.String("reason", v.Reason))
	}
}

func (r *Registrar) noteMove(rd *round, e *entry, p *plan, now time.Time) {
	cause, since := "sync", rd.began
	if rd.change != nil {
		cause, since = rd.change.cause, rd.change.at
	} else if p.ruling.Held() {
		cause = "guard"
	}
	after := e.record.Ties
	moved := slices.IndexFunc(p.legs, func(leg follow.Leg) bool { return after[leg.Path].At != leg.At })
	id := zap.String("id", p.key.id())
	switch {
	case p.exists && moved >= 0:
		leg := p.legs[moved]
		move := Move{now, p.key.id(), leg.At.String(), after[leg.Path].At.String(), cause, now.Sub(since).Seconds()}
		r.moves = append(r.moves[max(0, len(r.moves)+1-maxMoves):], move)
		r.totals.Moves++
		if rd.change != nil {
			rd.change.lastWrite = now
		}
		checks := len(slices.DeleteFunc(slices.Concat(p.want.AllChecks(), p.guests), func(c definition.Check) bool { return !p.send[c.ID] }))
		r.opts.Log.Info("service moved", id, zap.String("from", move.From), zap.String("to", move.To),
			zap.Int("checks", checks), zap.Duration("took", now.Sub(since).Round(10*time.Microsecond)))
		if p.ruling.Silent.IsValid() {
			r.opts.Log.Warn("nothing answers on the new address", id, zap.Stringer("address", p.ruling.Silent))
		}
	case p.register:
		r.opts.Log.Info("service registered", id, zap.String("address", p.want.Address()))
	}
	for _, dropped := range slices.Concat(p.dropChecks, p.dropServices) {
		r.opts.Log.Info("registration removed", id, zap.String("part", dropped.id))
	}

	// The next round has the last word. Until then, this shows a long move's progress.
	if p.register {
		p.verdict.Address, p.verdict.Changes = cmp.Or(p.want.Address(), p.verdict.Address), nil
		p.record = e.record
		p.rule(p.atRest())
		r.announce(e, p.verdicts())
	}
}

// noteAgent records whether the agent answered. It locks r.mu.
func (r *Registrar) noteAgent(ctx context.Context, o *observation, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.health.asking = false; ctx.Err() != nil {
		return
	}
	if r.health.err = err; err != nil {
		r.totals.AgentErrors++
		return
	}
	r.health.info, r.health.answered = o.info, true
	if link, _ := r.host.Network.Find(o.info.Address); link.Index != 0 {
		r.health.wasLocal = o.info.Address
	}
}

// noteProblems logs each problem once when it begins, and once when it ends.
func (r *Registrar) noteProblems() {
	var codes []string
	for _, p := range r.problems() {
		if codes = append(codes, p.Code); !slices.Contains(r.health.logged, p.Code) {
			r.opts.Log.Warn("problem", zap.String("code", p.Code), zap.String("message", p.Message), zap.String("cure", p.Cure))
		}
	}
	for _, code := range slices.Compact(r.health.logged) {
		if !slices.Contains(codes, code) {
			r.opts.Log.Info("problem solved", zap.String("code", code))
		}
	}
	r.health.logged = codes
}
