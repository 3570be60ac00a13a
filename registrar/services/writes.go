package services

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/event"
	"github.com/readdress/readdress/registrar/services/internal/plan"
	"github.com/readdress/readdress/registrar/services/internal/store"
)

// write carries out decisions in their order. It returns an error only if the agent takes no more.
func (rd *round) write(due []plan.Decision) error {
	setup := rd.target.setup
	writer := rd.r.reader.NewWriter(setup.agent, rd.agent)
	workers, wanted := errgroup.WithContext(rd.turn.BeginWrites())
	workers.SetLimit(consul.Connections)
	for _, d := range due {
		if !setup.pace(wanted, d.Write.Requests()) {
			break
		}
		workers.Go(func() error { return rd.writeOne(wanted, writer, d) })
	}
	err, eventsErr := workers.Wait(), writer.Close()
	if rd.turn.Calls.Err() == nil {
		rd.r.health.WritesEnded(err, eventsErr)
	}
	return err
}

// pace waits for the turn of so many requests, and reports whether they are still wanted.
func (s *Setup) pace(wanted context.Context, requests int) bool {
	for range requests {
		if s.writes.Wait(wanted) != nil {
			return false
		}
	}
	return true
}

// writeOne does all its waiting first, so that the write follows the last look at once.
func (rd *round) writeOne(wanted context.Context, writer *consul.Writer, d plan.Decision) error {
	letNextIn := writer.Admit(d.Write)
	defer letNextIn()
	unlock, ok := rd.r.store.LockForRound(wanted, d.Key)
	if !ok { // it is left to the next round
		return nil
	}
	defer unlock()
	endOurWrite := rd.r.reader.Watcher.Ours(d.Key.ID())
	defer endOurWrite()
	ctx := rd.turn.Calls
	revived, err := writer.Send(ctx, d.Write, func() bool { return d.GuardAgrees(rd.probe.Fresh(ctx)) })

	attempt := plan.Attempt{At: time.Now(), Err: err, Revived: revived, Superseded: rd.isSuperseded(), Random: rand.Float64()}
	rd.r.store.Update(d.Key, func(m plan.Memory) (plan.Memory, bool) { return d.AfterWrite(m, attempt) })
	switch {
	case err == nil:
		rd.noteWritten(d, attempt.At)
	case ctx.Err() == nil && !errors.Is(err, consul.ErrOvertaken):
		rd.r.health.Wrote(false, err)
	}
	if consul.IsUnavailable(err) {
		return err
	}
	return nil
}

// noteWritten tells the operator what a write has done.
func (rd *round) noteWritten(d plan.Decision, now time.Time) {
	log, id := rd.r.log, zap.String("id", d.Key.ID())
	move, moved := d.Move()
	rd.r.health.Wrote(moved, nil)
	switch {
	case d.RemovesService():
		log.Info("service removed", id)
		return
	case moved:
		rd.noteMove(d, move, now)
	case d.OnlyTimesChecks():
		log.Debug("check intervals changed", id)
	case d.Write.Register:
		log.Info("service registered", id, zap.String("address", d.Write.Service.Address()))
	}
	for _, dropped := range slices.Concat(d.Write.DropChecks, d.Write.DropServices) {
		removed := event.Event{Kind: event.RegistrationRemoved, ID: d.Key.ID(), Reason: "part=" + dropped.ID}
		log.Info("registration removed", removed.Unlogged(), id, zap.String("part", dropped.ID))
	}
}

func (rd *round) noteMove(d plan.Decision, move plan.Move, now time.Time) {
	cause, took := "sync", now.Sub(rd.began)
	if change := rd.target.change; change != nil {
		cause, took = change.cause, now.Sub(change.at)
		change.took.Store(int64(took))
	} else if move.Back {
		cause = "guard"
	}
	rd.r.store.AddMove(store.Move{Time: now, ID: d.Key.ID(), From: move.From.String(), To: move.To.String(), Cause: cause, TookSeconds: took.Seconds()})
	rd.r.log.Info("service moved", event.Event{Kind: event.ServiceMoved, ID: d.Key.ID(), From: move.From, To: move.To}.Field(),
		zap.Int("checks", len(d.Write.SentChecks())), zap.Duration("took", took.Round(10*time.Microsecond)))
	if move.Silent.IsValid() {
		silent := event.Event{Kind: event.NothingAnswers, ID: d.Key.ID(), Reason: "address=" + move.Silent.String()}
		rd.r.log.Warn("nothing answers on the new address", silent.Unlogged(), zap.String("id", silent.ID), zap.Stringer("address", move.Silent))
	}
}
