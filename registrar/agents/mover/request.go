package mover

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/problem"
)

const (
	// requestLimit allows for servers that refuse the agent at first. A server may also have to wait for two others' turns.
	requestLimit, serverRequestLimit = 90 * time.Second, 10 * time.Minute
	// firstResults is how long a request waits for checks to pass again. It is above the usual interval.
	firstResults = 15 * time.Second
)

// ErrNotBack marks an error of Move that came after the agent was restarted.
var ErrNotBack = errors.New("the agent is not back on the new address")

// ErrNotFollowed marks an error of WouldRestart for an agent that has no address of a binding.
var ErrNotFollowed = errors.New("is not one of a binding, now or earlier")

// WouldRestart asks the agent afresh, and reports whether Move would restart it, or why Move would refuse.
func (m *Mover) WouldRestart(ctx context.Context) (bool, error) {
	m.program.askCluster(ctx, true)
	s, title := m.now(), m.program.name().Title()
	s.isRequested = true
	d := s.departure(s.agent.address)
	switch {
	case !s.isEnabled:
		return false, m.program.obstacle(s).Err()
	case s.agent.port == 0:
		return false, fmt.Errorf("the %s agent has not said where it is; `readdress status` says why", title)
	case !m.isRunning():
		return false, fmt.Errorf("the %s agent is stopped, and stays so; start it first", title)
	case !s.isFollowed():
		return false, fmt.Errorf("the %s agent's address, %s, %w; if it should follow client_interface, add it to follow.from",
			title, s.agent.address, ErrNotFollowed)
	case d.From.IsValid() && !d.To.IsValid():
		return false, fmt.Errorf("the agent stays on %s, since the binding %q has no new address, or only a static: one; "+
			"add the address to its interface, and see `readdress resolve`", d.From, d.Binding)
	}
	return s.wanted().Exists(), nil
}

// Move restarts the agent on its bindings' addresses unless it is there, and waits until a server has it there.
// It tells waiting of each obstacle that is expected to pass.
func (m *Mover) Move(ctx context.Context, waiting func(problem.Problem)) error {
	restarts, err := m.WouldRestart(ctx)
	if err != nil {
		return err
	}
	limit := requestLimit
	if m.now().agent.hasPeers {
		limit = serverRequestLimit
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("%w after %s; `readdress status` says why", ErrNotBack, limit))
	defer cancel()

	result := make(chan error, 1)
	m.change(func() {
		if restarts || m.memory.State.Phase != restart.Idle {
			m.requests = append(m.requests, result)
		} else {
			result <- nil
		}
	})
	defer m.change(func() { m.requests = slices.DeleteFunc(m.requests, func(r chan<- error) bool { return r == result }) })
	m.Poke()

	var told problem.Problem
	for tick := time.Tick(time.Second / 10); ; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case err := <-result:
			if err != nil {
				return err
			}
			return m.confirm(ctx)
		case <-tick:
		}
		switch state := m.now().State; {
		case state.Phase == restart.Syncing && time.Since(state.Since) > firstResults && !state.Move.HasPeers:
			return nil
		case state.Phase == restart.Blocked && state.IsPassing && state.Failure != told:
			told = state.Failure
			waiting(told)
		}
	}
}

// confirm waits until a server has the agent where it is.
func (m *Mover) confirm(ctx context.Context) error {
	for {
		switch s := m.now(); {
		case m.program.cluster(s).IsUnknowable:
			return fmt.Errorf("%w for sure: it answers on %s, but readdress's token may not ask a server; give it node:read", ErrNotBack, s.agent.address)
		case m.program.cluster(s).IsAlive:
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(time.Second / 4):
			m.program.askCluster(ctx, true)
		}
	}
}

// answer ends the requests, with a failure or without.
func (m *Mover) answer(failure problem.Problem, wasRestarted bool) {
	var err error
	if failure.Exists() {
		if err = failure.Err(); wasRestarted {
			err = fmt.Errorf("%w: %w", ErrNotBack, err)
		}
	}
	m.change(func() {
		for _, result := range m.requests {
			result <- err
		}
		m.requests = nil
	})
}

// Address returns the one that the agent advertises.
func (m *Mover) Address() netip.Addr { return m.now().agent.address }

func (m *Mover) isRunning() bool { return launch.Listener(m.now().agent.port) != 0 }
