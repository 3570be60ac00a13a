package mover

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"go.uber.org/zap"
)

const (
	poll = 20 * time.Millisecond
	// longestPauseOfServices is how long a restart can keep services from moving on an agent that answers.
	longestPauseOfServices = 10 * time.Second
	// startTime is how long the agent may take to answer once the restart command has ended.
	startTime = 20 * time.Second
	// lingerTime is how long the old agent may still answer by then.
	lingerTime = 2 * time.Second
)

// restart writes the file, runs the restart, and returns once the agent answers or is given up. What came of it is in the attempt.
func (m *Mover) restart(ctx context.Context, s situation, to netip.Addr) {
	a, now := s.attempt, time.Now()
	if a.To != to || !a.DoneAt.IsZero() || now.Sub(a.At) > 2*longestPause {
		a = s.newAttempt(to, now)
	}
	a.At, a.Owed, a.Failure, a.Futile = now, true, failure{}, false
	m.locked(func() {
		if m.Memory.Attempt, m.moving = a, true; m.resume == nil {
			m.resume = m.Pause()
		}
	})
	defer m.unpause()
	overdue := time.AfterFunc(longestPauseOfServices, m.unpause)
	m.Log.Info("restarting the Consul agent", zap.Stringer("from", a.From), zap.Stringer("to", to))

	failed, futile := m.writeFile(ctx, s, s.Agent.Addresses, to), false
	if failed == (failure{}) {
		m.Restarted()
		failed, futile = m.awaitAgent(ctx, s, to, m.runRestart(ctx, s.Config.Agent))
	}
	if !overdue.Stop() {
		m.Pause()() // the registrar has been backing off
	}
	isRunning := isListening(s.Agent.GossipPort)
	m.locked(func() {
		a := &m.Memory.Attempt
		if m.moving = false; ctx.Err() != nil {
			return // the next daemon takes it from here
		}
		if m.stopped, a.Owed = !isRunning, !isRunning; failed != (failure{}) {
			a.At, a.Failure, a.Futile = time.Now(), failed, futile
			a.Failures++
			m.Failed()
			m.Log.Error("the Consul agent was not moved", zap.String("cause", failed.Cause), zap.String("cure", failed.Cure))
		}
	})
}

// awaitAgent returns as soon as the new agent answers, even if the command that started it has not ended.
func (m *Mover) awaitAgent(ctx context.Context, s situation, to netip.Addr, ended <-chan failure) (failed failure, futile bool) {
	var endedAt time.Time
	for ; ctx.Err() == nil && m.now().Network.Works(to); time.Sleep(poll) {
		select {
		case failed = <-ended:
			endedAt = time.Now()
		default:
		}
		look, cancel := context.WithTimeout(ctx, time.Second)
		agent, err := m.Watcher.LookAtAgent(look)
		cancel()
		answers, hasEnded := err == nil && !agent.Leaving, !endedAt.IsZero()
		switch {
		case answers && agent.Address() == to && (s.Agent.Address() != to || hasEnded && failed == (failure{})):
			return failure{}, false
		case failed != (failure{}):
			return failed, false
		case hasEnded && answers && time.Since(endedAt) > lingerTime:
			return notLoaded(s.Config.Agent.AddressFile, agent.Address()), true
		case hasEnded && time.Since(endedAt) > startTime:
			return failure{
				fmt.Sprintf("the agent does not answer %s after its restart", startTime),
				"Consul's log says why; a -bind or -client flag that names the old address, for one, keeps it from starting",
			}, false
		}
	}
	return failure{}, false
}

func notLoaded(file string, address netip.Addr) failure {
	return failure{
		fmt.Sprintf("the agent is still on %s after its restart, so %s has no effect", address, file),
		"put agent.address_file in Consul's -config-dir, under a name that sorts last and ends in .json; take any -bind, -advertise " +
			"or -hcl flag with an address off Consul's command line; make sure that agent.restart does restart it; then run `readdress reload`",
	}
}
