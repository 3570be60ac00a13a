package registrar

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/internal/follow"
)

// How long a service that does not answer is expected to start: after its
// owner has registered it, as Nomad does before the task, and after a move.
const (
	startsAfterRegistration = 5 * time.Minute
	startsAfterMove         = 10 * time.Second
)

// A watch is a ruling of the guard that a workload could overturn.
type watch struct {
	legs   follow.Legs
	ruling follow.Ruling
	// expectedUntil is when the service stops being expected to start.
	expectedUntil time.Time
}

// isClose is false for a service that may well stay down. That is looked for
// less often, and between syncs in the socket table only.
func (w watch) isClose() bool { return w.ruling.Held() || time.Now().Before(w.expectedUntil) }

func watchInterval(watched []watch) time.Duration {
	if slices.ContainsFunc(watched, watch.isClose) {
		return time.Second
	}
	return 3 * time.Second
}

// rulingChanged asks the kernel alone, so it costs the agent nothing.
func (r *Registrar) rulingChanged(ctx context.Context, watched []watch) bool {
	r.mu.Lock()
	thorough := newProbe(ctx, r.host.Network)
	r.mu.Unlock()
	quick := thorough
	quick.connects = func(netip.AddrPort) bool { return false }
	return slices.ContainsFunc(watched, func(w watch) bool {
		probe := quick
		if w.isClose() {
			probe = thorough
		}
		now := follow.Guard(w.legs, probe, false)
		return now.Hold != w.ruling.Hold || now.Watch != w.ruling.Watch
	})
}

func (e *entry) expect(within time.Duration) {
	if until := time.Now().Add(within); until.After(e.expectedUntil) {
		e.expectedUntil = until
	}
}
