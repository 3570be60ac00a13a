// Package deadconn closes the TCP connections of an address that is lost. The kernel would let their
// owners wait for minutes, and a Nomad client loses its allocations long before that.
package deadconn

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/cluster"
	"github.com/readdress/readdress/registrar/poke"
	"github.com/readdress/readdress/registrar/problem"
)

// again is how often an address is looked at whose connections may not all be closed.
const again = 5 * time.Second

// Options connects a Closer to the daemon.
type Options struct {
	Log     *zap.Logger
	Watcher *cluster.Watcher
	// Spare returns the local ports whose connections work all the same.
	Spare func(netip.Addr) []uint16
}

// A Closer is safe for concurrent use.
type Closer struct {
	opts  Options
	poked poke.Chan

	mu     sync.Mutex // guards config and host
	config *config.Config
	host   binder.Host
}

// New returns a Closer that needs an Update before anything else.
func New(opts Options) *Closer { return &Closer{opts: opts, poked: poke.New()} }

// Update does not block.
func (c *Closer) Update(cfg *config.Config, host binder.Host) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.config, c.host = cfg, host
	c.Poke()
}

// Poke says that the Watcher may know of another lost address.
func (c *Closer) Poke() { c.poked.Poke() }

func (c *Closer) current() (*config.Config, binder.Host) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.config, c.host
}

// An absence is one time that an address is out.
type absence struct {
	addr  netip.Addr
	since time.Time
}

// Run closes what is dead until ctx ends.
func (c *Closer) Run(ctx context.Context) {
	// dueAt is when each absence is to be looked at. It is zero once nothing more can come of that, and stays
	// so through later changes: a look lists all connections, and a host can have many former addresses.
	dueAt := map[absence]time.Time{}
	for wake := (<-chan time.Time)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-c.poked:
		case <-wake:
		}
		_, host := c.current()
		last, times := dueAt, []time.Time{}
		dueAt, wake = map[absence]time.Time{}, nil
		for _, d := range c.opts.Watcher.Departures(host) {
			a := absence{d.From, d.OutSince}
			at, isSeen := last[a]
			switch {
			case isSeen && at.IsZero():
			case d.LostAt().IsZero():
				continue
			case !d.IsLost(time.Now()):
				times = append(times, d.LostAt())
				continue
			case !time.Now().Before(at):
				at = c.giveUp(ctx, d)
			}
			if dueAt[a] = at; !at.IsZero() {
				times = append(times, at)
			}
		}
		if len(times) > 0 {
			wake = time.After(time.Until(slices.MinFunc(times, time.Time.Compare)))
		}
	}
}

// giveUp closes the connections of a lost address, and returns when to do so again.
func (c *Closer) giveUp(ctx context.Context, d binder.Departure) time.Time {
	known, _ := c.opts.Watcher.Known()
	if !d.ToNewcomer && len(known.Servers()) > 0 && !known.ServerAnswers(ctx, d.To) {
		return time.Now().Add(time.Second) // they could not be opened again, and the old address may yet come back
	}
	// Programs can still connect from an address on a link without carrier.
	if _, host := c.current(); !c.Close(ctx, d) || host.Network.Has(d.From) {
		return time.Now().Add(again)
	}
	return time.Time{}
}

// Close closes the connections of a lost address now, unless that is turned off. It reports that none should be left.
func (c *Closer) Close(ctx context.Context, d binder.Departure) (ok bool) {
	cfg, _ := c.current()
	spare := c.opts.Spare(d.From)
	isDead := func(conn netwatch.Connection) bool {
		return conn.Local.Addr() == d.From && !slices.Contains(spare, conn.Local.Port())
	}
	if !cfg.CloseDeadConnections {
		return true
	}
	if open, err := netwatch.Connections(0); err == nil && !slices.ContainsFunc(open, isDead) {
		return true
	}

	answer, err := admin.Admin{}.Do(ctx, admin.Request{Action: admin.Close, Lost: d.From, OutFor: time.Since(d.OutSince), Spare: spare})
	if answer.Closed > 0 {
		c.opts.Log.Info("dead connections closed", zap.Stringer("address", d.From), zap.Int("connections", answer.Closed))
	}
	if err != nil { // a lasting cause is a warning already, and otherwise the address has just come back
		c.opts.Log.Debug("dead connections not closed", zap.Stringer("address", d.From), zap.Error(err))
	}
	return err == nil
}

// Problem says why dead connections would stay open, on a host where that would do harm.
func Problem(cfg *config.Config, can admin.Abilities, hasNomad, isNeeded bool) problem.Problem {
	switch {
	case !cfg.CloseDeadConnections && hasNomad:
		return problem.ClosingOff.With()
	case !cfg.CloseDeadConnections || can.NoClose == "" || !hasNomad && !isNeeded && !cfg.AsksToClose:
		return problem.Problem{}
	case can.IsUnprivileged:
		return problem.ClosingDenied.With()
	default:
		return problem.ClosingUnsupported.With(can.NoClose)
	}
}
