package registrar

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	// ownerDelay gathers the writes of an owner, which come in bursts, into one round.
	ownerDelay = time.Second
	// longestOutageDelay bounds the wait between attempts to reach the agent, or to save.
	longestOutageDelay = 2 * time.Second
)

// Run does the work until ctx ends, and then returns promptly.
func (r *Registrar) Run(ctx context.Context) {
	outage := newBackoff(longestOutageDelay)
	var last round
	for r.await(ctx, last) {
		ctx, abort := context.WithCancel(ctx)
		rd := r.begin(ctx, abort)
		if rd == nil {
			last = round{}
			outage.Reset()
			continue
		}
		if err := r.work(ctx, rd); err != nil {
			rd.next = time.Now().Add(outage.NextBackOff())
		} else if !rd.unfinished {
			outage.Reset()
		}
		if ctx.Err() == nil {
			r.finish(rd)
		}
		last = round{next: rd.next, watched: rd.watched}
	}
	_ = r.save() // spares the next start some doubt; a failure loses nothing
}

// await returns when a round is due, or false when ctx has ended.
func (r *Registrar) await(ctx context.Context, last round) bool {
	var due, watch <-chan time.Time
	if !last.next.IsZero() {
		due = time.After(time.Until(last.next))
	}
	for soon := r.soon; ctx.Err() == nil; {
		if len(last.watched) > 0 {
			watch = time.After(watchInterval(last.watched))
		}
		select {
		case <-ctx.Done():
		case <-r.now:
			return true
		case <-due:
			return true
		case <-soon:
			if soon = nil; time.Until(last.next) > ownerDelay {
				due = time.After(ownerDelay)
			}
		case <-watch:
			if r.rulingChanged(ctx, last.watched) {
				return true
			}
		}
	}
	return false
}

// jittered keeps the hosts of a fleet from falling into step.
func jittered(interval time.Duration) time.Duration {
	return interval*9/10 + rand.N(interval/5+1)
}
