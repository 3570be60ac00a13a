package agents

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/problem"
)

// This file is `move-agent`. It asks the loop for a move, and reads reports until that is over.

// requestLimit allows for servers that refuse the agent at first. A server may also have to wait for two others' turns.
const requestLimit, serverRequestLimit = 90 * time.Second, 10 * time.Minute

// ErrNotBack marks an error of Move that came after the agent was restarted.
var ErrNotBack = errors.New("the agent is not back on the new address")

var errNotFollowed = errors.New("is not one of a binding, now or earlier")

// A Request is one run of `move-agent`.
type Request struct {
	// IsForced lets it end sessions, and restart tasks.
	IsForced bool
	// Waiting is told of each obstacle that is expected to pass, and Note of what the operator should know beforehand.
	Waiting, Note func(string)
}

// Move takes Consul's agent and then Nomad's to their bindings' addresses while the old ones
// still work, and returns where each then is. That is zero for one that follows no binding.
func (l *Loop) Move(ctx context.Context, r Request) (consulAt, nomadAt netip.Addr, err error) {
	l.Refresh(ctx)
	s := l.Report().s
	if s.input == nil {
		return consulAt, nomadAt, errors.New("the daemon is still starting")
	}
	c, n := s.situations()
	consulErr, nomadErr := c.refusal(r), n.refusal(r)
	isPassedOver := func(a situation, err error) bool { return !a.isEnabled || errors.Is(err, errNotFollowed) }
	switch {
	case nomadErr != nil && !isPassedOver(n, nomadErr):
		return consulAt, nomadAt, nomadErr
	case consulErr != nil && (nomadErr != nil || !isPassedOver(c, consulErr)):
		return consulAt, nomadAt, consulErr
	case consulErr == nil:
		c.announce(r)
		if consulAt, err = l.move(ctx, launch.Consul, r); err != nil || nomadErr != nil {
			return consulAt, nomadAt, err
		}
	}
	if nomadAt, err = l.move(ctx, launch.Nomad, r); err != nil && consulAt.IsValid() && c.seen.Move.Exists() {
		err = fmt.Errorf("Consul's agent has moved, but Nomad's has not: %w", err) //nolint:staticcheck // Consul is a name.
	}
	return consulAt, nomadAt, err
}

// refusal returns why a request is not even tried.
func (a situation) refusal(r Request) error {
	title, d := a.name.Title(), a.departure(a.place.address)
	switch {
	case !a.isEnabled:
		return a.program.obstacle(a).Err()
	case a.place.port == 0:
		return fmt.Errorf("the %s agent has not said where it is; `readdress status` says why", title)
	case a.seen.Process.Phase == restart.Starting && a.Debt == restart.NoDebt:
		return fmt.Errorf("the %s agent is starting; try again once it answers", title)
	case a.seen.Process.Phase <= restart.Stopped && a.Debt == restart.NoDebt:
		return fmt.Errorf("the %s agent is stopped, and stays so; start it first", title)
	case !a.isFollowed:
		return fmt.Errorf("the %s agent's address, %s, %w; if it should follow client_interface, add it to follow.from",
			title, a.place.address, errNotFollowed)
	case a.original().IsValid():
		return problem.HostIsCopy.With(a.consul.known.Agent.Node, a.original()).Err()
	case d.From.IsValid() && !d.To.IsValid():
		return fmt.Errorf("the agent stays on %s, since the binding %q has no new address, or only a static: one; "+
			"add the address to its interface, and see `readdress resolve`", d.From, d.Binding)
	case r.IsForced || !a.seen.Move.Exists():
	case a.name == launch.Consul && len(a.consul.sessions) > 0:
		return problem.SessionsWouldEnd.With(problem.Some(a.consul.sessions)).Err()
	case a.name == launch.Nomad && !a.program.mayReload(a) && a.program.doubt(a).Exists():
		return problem.NomadNotMoved.Because(a.program.doubt(a)).Err()
	}
	return nil
}

func (a situation) announce(r Request) {
	switch gap := a.gap(); {
	case !a.seen.Move.Exists() || a.obstacle().Exists():
	case gap.Exists():
		r.Note(gap.Message)
	case a.wantsPlaceholder():
		name := consul.PlaceholderName(a.consul.known.Agent.Node)
		r.Note(fmt.Sprintf("the node %s stands in during the restart. Should this host die meanwhile, remove it with `%s`",
			name, consul.RemoveNodeCommand(name)))
	}
}

// move returns once a server has the agent on its bindings' addresses.
func (l *Loop) move(ctx context.Context, name launch.Program, r Request) (netip.Addr, error) {
	limit := requestLimit
	if l.Report().s.of(name).place.hasPeers {
		limit = serverRequestLimit
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("%w after %s; `readdress status` says why", ErrNotBack, limit))
	defer cancel()
	l.change(ctx, func(s *state) {
		a := s.of(name)
		if a.requests, a.isForced = a.requests+1, r.IsForced; a.seen.Move.Exists() {
			a.State = a.Afresh(s.now)
		}
	})
	defer l.post(message{changes: []change{func(s *state) { s.of(name).requests-- }}})

	var told problem.Problem
	for ctx.Err() == nil {
		a := l.published.Load().of(name)
		if isOver, err := a.outcome(); isOver {
			return a.place.address, err
		}
		if a.IsTransient && a.Obstacle.Message != told.Message {
			told = a.Obstacle
			r.Waiting(told.Message)
		}
		sleep(ctx, closeLook/2)
	}
	return netip.Addr{}, context.Cause(ctx)
}

// outcome reports whether a request is over, and how.
func (a situation) outcome() (isOver bool, _ error) {
	isIdle := a.Debt == restart.NoDebt && a.Doing == restart.None
	isPutOff := a.Debt == restart.OwesStart && a.Doing == restart.None && a.StartAt().After(a.now)
	switch {
	case a.Failure.Exists() && (isIdle && a.seen.Move.Exists() || isPutOff):
		return true, fmt.Errorf("%w: %w", ErrNotBack, a.Failure.Err())
	case !isIdle:
		return false, nil
	case a.seen.Move.Exists() && a.Obstacle.Exists() && !a.IsTransient:
		return true, a.Obstacle.Err()
	case a.seen.Process.Phase == restart.Stopped:
		return true, fmt.Errorf("%w: it is stopped, and stays so", ErrNotBack)
	case a.seen.Move.Exists() || !a.IsAccepted:
		return false, nil
	case a.seen.Cluster.IsUnknowable:
		return true, fmt.Errorf("%w for sure: it answers on %s, but readdress's token may not ask a server; give it node:read",
			ErrNotBack, a.place.address)
	}
	isUncovered := a.name != launch.Consul || a.consul.cover.Since.IsZero() && !a.consul.cover.HasBarriers
	hasWaited := !a.place.hasPeers && a.ArrivingFor(a.now) > firstResults
	return !a.IsArriving && isUncovered || hasWaited, nil
}
