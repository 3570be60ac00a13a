package cluster

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/problem"
)

// Paths is what is known of the way to the servers from addresses that have been left, but look as if they worked.
type Paths struct {
	// CutOffSince has each from which no server answers, while one does from its successor.
	CutOffSince map[netip.Addr]time.Time
	Problems    []problem.Problem
}

// Next looks at them again.
func (p Paths) Next(ctx context.Context, network Network, host binder.Host, known Known) Paths {
	next, servers := Paths{CutOffSince: map[netip.Addr]time.Time{}}, known.Servers()
	for _, server := range servers {
		if dead := network.DeadRoute(host.Network, server.RPC.Addr()); dead.Exists() && !slices.Contains(next.Problems, dead) {
			next.Problems = append(next.Problems, dead)
		}
	}
	for _, d := range host.Departures() {
		if !d.Works() || !d.To.IsValid() || ctx.Err() != nil {
			continue
		}
		began, fromOld := time.Now(), make(chan bool, 1)
		go func() { fromOld <- Reach{Network: network, From: d.From}.Any(ctx, servers) }()
		isNewReached := Reach{Network: network, From: d.To}.Any(ctx, servers)
		switch isOldReached := <-fromOld; {
		case isOldReached && !isNewReached:
			next.Problems = append(next.Problems, problem.WrongNetwork.With(d.From, d.To))
		case isNewReached && !isOldReached:
			if since, isKnown := p.CutOffSince[d.From]; isKnown {
				began = since
			}
			next.CutOffSince[d.From] = began
		}
	}
	return next
}

// Departures completes a host's. An address that has long reached no server, while its successor does, is out
// though the kernel sees nothing wrong with it. So it is with an IPv6 prefix that the router has given up.
func (p Paths) Departures(host binder.Host, departures []binder.Departure, known Known, now time.Time) []binder.Departure {
	departures = slices.Clone(departures)
	for i, d := range departures {
		if since := p.CutOffSince[d.From]; d.Works() && !since.IsZero() && now.Sub(since) >= binder.Grace {
			departures[i].OutSince = since
		}
		if d.Works() || d.ToNewcomer || d.StoodIn || !d.To.IsValid() {
			continue
		}
		// After a planned move, nobody waits for the old address to come back.
		to := host.Entry(d.To)
		isPlanned := !to.StandsInFor.IsValid() && to.TakenAt.Before(d.OutSince)
		departures[i].ToNewcomer = isPlanned && !host.Network.Has(d.From) && len(known.Agent.KeysOf(d.From)) == 0
	}
	return departures
}
