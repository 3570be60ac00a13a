package agents

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/cluster"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/event"
	"github.com/readdress/readdress/registrar/problem"
)

// This file closes the TCP connections of an address that is lost. The kernel would let their owners
// wait for minutes, and a Nomad client loses its allocations long before that.

// closeAgain is how often an address is looked at whose connections may not all be closed.
const closeAgain = 5 * time.Second

// An absence is one time that an address is out.
type absence struct {
	addr  netip.Addr
	since time.Time
}

// closeDeadConnections looks at an absence no more once that is done with: a
// look lists all connections, and a host can have many former addresses.
func (l *Loop) closeDeadConnections(ctx context.Context) {
	s := &l.state
	var due []binder.Departure
	for _, d := range s.departures {
		at, isSeen := s.closeAt[absence{d.From, d.OutSince}]
		if isDone := isSeen && at.IsZero(); !isDone && !d.LostAt().IsZero() && l.isTime(latest(at, d.LostAt())) {
			due = append(due, d)
		}
	}
	// The agent's connections through a shadow look just like the dead ones.
	usesShadow := s.consul.Doing == restart.Cover || s.consul.Doing == restart.Leave
	if len(due) == 0 || usesShadow || l.jobs.connections.isRunning() {
		return
	}
	l.start(ctx, &l.jobs.connections, func(ctx context.Context, s *state) {
		next := maps.Clone(s.closeAt)
		maps.DeleteFunc(next, func(a absence, _ time.Time) bool { return !s.departure(a.addr).OutSince.Equal(a.since) })
		if next == nil {
			next = map[absence]time.Time{}
		}
		for _, d := range due {
			next[absence{d.From, d.OutSince}] = s.giveUp(ctx, d)
		}
		s.record(func(s *state) { s.closeAt = next })
	})
}

// giveUp closes the connections of a lost address, and returns when to do so again.
func (s *state) giveUp(ctx context.Context, d binder.Departure) time.Time {
	servers, reach := s.consul.known.Servers(), cluster.Reach{Network: s.System, From: d.To}
	if !d.ToNewcomer && len(servers) > 0 && !reach.Any(ctx, servers) {
		return time.Now().Add(time.Second) // they could not be opened again, and the old address may yet come back
	}
	// Programs can still connect from an address on a link without carrier.
	if !s.closeConnections(ctx, d) || s.Host.Network.Has(d.From) {
		return time.Now().Add(closeAgain)
	}
	return time.Time{}
}

// closeConnections closes those of a lost address now, unless that is turned off. It reports that none should be left.
func (s *state) closeConnections(ctx context.Context, d binder.Departure) (ok bool) {
	spare := s.Services.ForwardedPorts(d.From)
	if !s.Settings.ClosesConnections || !s.System.MayHaveConnections(d.From, spare) {
		return true
	}
	request := admin.Request{Action: admin.Close, Lost: d.From, OutFor: time.Since(d.OutSince), Spare: spare}
	answer, err := s.System.Do(ctx, admin.Admin{}, request)
	if answer.Closed > 0 {
		closed := event.Event{Kind: event.ConnectionsClosed, Address: d.From, Reason: fmt.Sprint("connections=", answer.Closed)}
		s.Log.Info("dead connections closed", closed.Unlogged(), zap.Stringer("address", d.From), zap.Int("connections", answer.Closed))
	}
	if err != nil { // a lasting cause is a warning already, and otherwise the address has just come back
		s.Log.Debug("dead connections not closed", zap.Stringer("address", d.From), zap.Error(err))
	}
	return err == nil
}

// closeConnectionsOfLost is closeConnections for each of the addresses that does not work.
func (s *state) closeConnectionsOfLost(ctx context.Context, addrs iter.Seq[netip.Addr]) {
	for addr := range addrs {
		if d := s.departure(addr); !d.Works() {
			s.closeConnections(ctx, d)
		}
	}
}

// closingProblem says why dead connections would stay open, on a host where that would do harm.
func (s *state) closingProblem(hasNomadClient bool) problem.Problem {
	isNeeded := hasNomadClient || s.Settings.NeedsClosing || s.movesConsul()
	switch {
	case !s.Settings.ClosesConnections && hasNomadClient:
		return problem.ClosingOff.With()
	case !s.Settings.ClosesConnections || s.abilities.NoClose == "" || !isNeeded:
		return problem.Problem{}
	case s.abilities.IsUnprivileged:
		return problem.ClosingDenied.With()
	default:
		return problem.ClosingUnsupported.With(s.abilities.NoClose)
	}
}

func (s *state) movesConsul() bool {
	return s.consul.isEnabled && s.follows(s.consul.place.address)
}
