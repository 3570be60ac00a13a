package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"
)

const (
	// followedFor is how long after a restart the servers are asked every second. Then the Watcher's own pace will do.
	followedFor = time.Minute
	// joinTime is ample for servers that have heard the agent's goodbye to take it again.
	joinTime = 5 * time.Second
	// firstResults is how long after a restart it is a problem that checks have no result. It is above the usual 10 s
	// interval. A check that takes longer is one that rarely runs, or a TTL that nobody updates.
	firstResults = 15 * time.Second
	// resendPause is how long the catalog may lag after a restart before the agent is made to sync, and again.
	resendPause = time.Second
	// requestLimit is how long Move waits. It allows for servers that refuse the agent at first.
	requestLimit = 90 * time.Second
)

// isOpen reports a restart whose outcome is still to be seen.
func (a attempt) isOpen(now time.Time) bool {
	return a.To.IsValid() && a.DoneAt.IsZero() && a.Failure == (failure{}) && now.Sub(a.At) < followedFor
}

// isCaughtUp reports that, since the move, the servers have had each service as it is, and the results of its checks.
func (s situation) isCaughtUp() bool {
	a, view := s.attempt, s.view
	isNewlyCritical := func(id string) bool { return !slices.Contains(a.wereCritical, id) }
	return a.CaughtUp || !a.DoneAt.IsZero() && view.At.After(a.DoneAt) && view.Agrees && !slices.ContainsFunc(view.Node.Critical, isNewlyCritical)
}

// isCatalogBehind reports that clients are still kept from a service after a recent move.
func (s situation) isCatalogBehind(now time.Time) bool {
	isRecent := !s.attempt.DoneAt.IsZero() && now.Sub(s.attempt.At) < followedFor
	return isRecent && !s.view.Denied && !s.isCaughtUp()
}

// awaitsCatalog is isCatalogBehind for as long as that is a problem.
func (s situation) awaitsCatalog(now time.Time) bool {
	return s.isCatalogBehind(now) && now.Sub(s.attempt.DoneAt) < firstResults
}

// follow asks a server about the node, sees to it that the agent tells them of its checks, and returns when to ask again.
func (m *Mover) follow(ctx context.Context, a attempt) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, 2*recheck)
	defer cancel()
	wait := recheck
	if time.Since(a.At) < 10*time.Second { // the sooner a refusal is seen, the sooner it ends
		wait /= 4
	}
	if time.Since(m.Watcher.View().At) >= wait {
		m.Watcher.Look(ctx)
	}
	if view := m.Watcher.View(); view.HealthLags(resendPause) && view.At.Sub(m.resentAt) > resendPause && !a.DoneAt.IsZero() {
		m.Log.Info("making the Consul agent sync, since the catalog lags")
		m.Resend()
		m.resentAt = time.Now()
	}
	return wait
}

// confirm notes what the servers have made of the last restart.
func (m *Mover) confirm() {
	m.mu.Lock()
	defer m.mu.Unlock()
	a, s := &m.Memory.Attempt, m.situation()
	view := s.view
	a.To, a.CaughtUp = s.attempt.To, s.isCaughtUp()
	if !a.To.IsValid() || !a.DoneAt.IsZero() || s.Agent.Address() != a.To || view.At.Before(a.At) {
		return
	}
	switch {
	case view.Denied, view.Asked && view.Node.IsAliveOn(a.To) && view.Node.HealthIndex != a.HealthIndex:
		a.DoneAt, a.Owed, a.Failure = time.Now(), false, failure{}
		m.Log.Info("Consul agent moved", zap.Stringer("from", a.From), zap.Stringer("to", a.To), zap.Duration("took", a.DoneAt.Sub(a.Began)))
		if slow := a.whySlow(); slow != "" {
			m.Log.Warn("the move of the Consul agent was slow", zap.String("reason", slow))
		}
	case !view.Asked || !a.FailedAt.IsZero():
	case view.Node.Failed:
		a.FailedAt = time.Now()
	case view.Node.HealthIndex == 0 && view.At.Sub(a.At) > joinTime:
		// A goodbye from a node that has already failed takes it out of the catalog, but gossip refuses it all the same.
		a.FailedAt = a.At
	}
}

// ErrNotBack marks an error of Move that came after the agent was restarted, or should have been.
var ErrNotBack = errors.New("the agent is not back on the new address")

// Move restarts the agent on its binding's address unless it is there, and waits until a server has it there,
// and has the first results of its checks.
func (m *Mover) Move(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	result := make(chan error, 1)
	select {
	case m.requests <- result:
	case <-ctx.Done():
	}
	for restarted := false; ; {
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w after %s; `readdress status` says why", ErrNotBack, requestLimit)
		case err := <-result:
			if err != nil {
				return err
			}
			restarted = true
		case <-time.After(recheck / 10):
		}
		if !restarted {
			continue
		}
		m.confirm()
		s, view := m.now(), m.Watcher.View()
		isAwaited := s.attempt.To == s.Agent.Address() && s.attempt.DoneAt.IsZero()
		switch {
		case isAwaited, s.awaitsCatalog(time.Now()):
		case view.Denied:
			return fmt.Errorf("%w for sure: it answers on %s, but readdress's token may not ask a server; give it node:read", ErrNotBack, s.Agent.Address())
		case view.Asked && view.Node.IsAliveOn(s.Agent.Address()):
			return nil
		case time.Since(view.At) > recheck:
			m.Watcher.Look(ctx)
		}
	}
}

// moveNow is Run's part of Move.
func (m *Mover) moveNow(ctx context.Context) error {
	m.lookAtAgent(ctx, 2*time.Second)
	m.Watcher.Look(ctx) // for the servers, and the node's health from before
	s := m.now()
	address, d := s.Agent.Address(), s.departure()
	switch {
	case s.Config.Agent == nil:
		return errors.New("the config has no agent block; add `agent {}`, and run `readdress reload`")
	case !address.IsValid():
		return errors.New("the Consul agent has not said where it is; `readdress status` says why")
	case s.Agent.IsServer:
		return errors.New("this Consul agent is a server, and readdress never restarts one; " + cureServer)
	case s.stopped:
		return errors.New("the Consul agent is stopped, and stays so; start it first")
	case !s.isFollowed():
		return fmt.Errorf("the Consul agent's address, %s, is not one of a binding, now or earlier; if it should follow client_interface, add it to follow.from", address)
	case !d.From.IsValid():
		return nil
	case !d.To.IsValid():
		return fmt.Errorf("the agent stays on %s, since the binding %q has no new address, or only a static: one; add the address to its interface, and see `readdress resolve`", address, d.Binding)
	}
	if obstacle := m.findObstacle(ctx, s, d.To); obstacle != (failure{}) {
		return fmt.Errorf("%s\ncure: %s", obstacle.Cause, obstacle.Cure)
	}
	m.restart(ctx, s, d.To)
	if failed := m.now().attempt.Failure; failed != (failure{}) {
		return fmt.Errorf("%w: %s\ncure: %s", ErrNotBack, failed.Cause, failed.Cure)
	}
	return nil
}
