package services

import (
	"context"
	"maps"
	"time"

	"github.com/readdress/readdress/registrar/internal/probe"
	"github.com/readdress/readdress/registrar/services/follow"
	"github.com/readdress/readdress/registrar/services/internal/plan"
)

// watchPorts asks the guard again about the services that a workload could free or strand by opening
// a port, during a long move too. It asks the kernel alone, so it costs the agent nothing.
func (r *Registrar) watchPorts(ctx context.Context) {
	for tick := 1; ctx.Err() == nil; tick++ {
		if watched, more := r.store.Watched(); len(watched) == 0 {
			select {
			case <-ctx.Done():
			case <-more:
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
			if r.findOverturned(ctx, tick%3 == 0) {
				r.schedule.Replan()
			}
		}
	}
}

// findOverturned reports whether the guard now says something else of a watched service, and ends that watch.
// Unless all is set, it skips the services that are not expected to start soon.
func (r *Registrar) findOverturned(ctx context.Context, all bool) (found bool) {
	watched, _ := r.store.Watched()
	closely, loosely := map[plan.Key]follow.Question{}, map[plan.Key]follow.Question{}
	for k, m := range watched {
		if m.IsWatchedClosely(time.Now()) {
			closely[k] = m.Watch.Question
		} else if all {
			loosely[k] = m.Watch.Question
		}
	}
	p := probe.New(ctx, r.store.Host().Network)
	results := probe.Guard(p.WithoutConnecting(), loosely)
	maps.Copy(results, probe.Guard(p, closely))
	for k, result := range results {
		if watch := watched[k].Watch; watch.IsOverturnedBy(result) {
			r.store.EndWatch(k, watch)
			found = true
		}
	}
	return found
}
