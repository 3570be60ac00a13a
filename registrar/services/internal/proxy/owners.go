package proxy

import (
	"context"
	"time"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/probe"
	"github.com/readdress/readdress/registrar/services/internal/plan"
)

// This file joins an owner's writes to the planner and the store. Each calls send at most
// once, while no other write to that service runs; send reports whether the agent took it.

// locked runs an owner's write, and stores what came of it before the owner hears back.
func (x exchange) locked(ctx context.Context, k plan.Key, write func() (needsRound bool)) error {
	unlock, err := x.Store.LockForOwner(ctx, k)
	if err != nil {
		return err
	}
	needsRound := func() bool {
		defer unlock()
		endOurWrite := x.Watcher.Ours(k.Family().ID())
		defer endOurWrite()
		return write()
	}()
	// The agent has taken the write, so the owner must hear so. A round reports a failure to save, and tries again.
	saveErr := x.Store.Save()
	if saveErr != nil || needsRound {
		x.Schedule.Soon()
	}
	return nil
}

// A sender sends a registration with its fields moved, and with these barriers beside its own checks.
type sender func(to definition.Placement, barriers ...definition.Check) bool

func (x exchange) registerLocked(ctx context.Context, sent plan.Registration, caller string, send sender) error {
	isNomad := plan.IsNomadClients(sent.Key().ID())
	if isNomad {
		caller = plan.NomadCaller
	}
	return x.locked(ctx, sent.Key(), func() (needsRound bool) {
		// The past is read first, so that no address in it is newer than what is saved.
		past, _ := x.Store.PastOf(sent.Key())
		canMove := x.Store.SaveAddresses() == nil
		request := plan.PrepareRequest(time.Now(), x.settings, past, sent, canMove)
		var barriers []definition.Check
		if barrier, needed := request.Claim(x.Store.Claims); needed {
			barriers = append(barriers, barrier)
		}
		guard := request.Place(probe.ForOneService(ctx, past.Host.Network))
		if !send(guard.Placement, barriers...) {
			return true // it may have been carried out all the same
		}
		if isNomad {
			x.nomad.registered(x.from, time.Now())
			if x.Store.SawNomad() {
				x.Schedule.Now() // its other services may be moved now
			}
		}
		x.Store.Registered(caller, request.Addresses(), sent.AllChecks())
		if request.IsDeclared() {
			return true
		}
		host := x.Store.Host()
		x.Store.Update(request.Key, func(m plan.Memory) (plan.Memory, bool) {
			m, needsRound = request.AfterWrite(m, guard, host)
			return m, true
		})
		return needsRound
	})
}

func (x exchange) deregisterService(ctx context.Context, id string, send func() bool) error {
	k := plan.ServiceKey(id)
	return x.locked(ctx, k, func() (needsRound bool) {
		if !send() {
			return true
		}
		var checks []string
		hasMoved := len(x.Store.Host().Former()) > 0
		x.Store.Update(k, func(m plan.Memory) (plan.Memory, bool) {
			mayHaveRival := hasMoved && len(m.Record.Claim.Ports) > 0
			checks, needsRound = m.Record.CheckIDs(), !m.Record.Forwarding.IsZero() || m.Record.Answered.Lost || mayHaveRival
			return m.Gone(k, time.Now())
		})
		x.Store.Deregistered(checks...)
		return needsRound || x.settings.Declares(k.Family())
	})
}

func (x exchange) deregisterCheck(ctx context.Context, id string, send func() bool) error {
	k := x.Store.KeyOfCheck(id)
	return x.locked(ctx, k, func() (needsRound bool) {
		if !send() {
			return true
		}
		x.Store.Deregistered(id)
		x.Store.Update(k, func(m plan.Memory) (plan.Memory, bool) {
			if k.IsCheck() {
				return m.Gone(k, time.Now())
			}
			return m.WithoutCheck(id), m.Record.IsLive() || m.Statuses != nil
		})
		return x.settings.Declares(k.Family())
	})
}
