package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// Consul deletes a service whose check has deregister_critical_service_after, and stays on a dead address for that long.

// TooSlow is the code of the warning that a paced move would let Consul delete services. The registrar exports it.
const TooSlow = "too_slow"

// shortestDeadline returns the least deregister_critical_service_after of checks, or 0 if none has one.
func shortestDeadline(checks []definition.Check) (shortest time.Duration) {
	for _, c := range checks {
		if after := c.DeregistersAfter(); after > 0 && (shortest == 0 || after < shortest) {
			shortest = after
		}
	}
	return shortest
}

// deletedBy returns from when on Consul may have deleted a service that waits for its write. It is zero if that can't happen.
func (u urgency) deletedBy(known, now time.Time) time.Time {
	if !u.cutOff || u.deletedAfter == 0 {
		return time.Time{}
	}
	return cmp.Or(known, now.Add(u.deletedAfter))
}

// deletedStatuses returns what is said of a service that is no longer listed: nothing, unless it went while it waited past its deadline.
func (in *Input) deletedStatuses(m Memory) []Status {
	if m.DeletedBy.IsZero() || len(m.Statuses) == 0 || cmp.Or(m.MissingSince, in.Now).Before(m.DeletedBy) {
		return nil
	}
	status := m.Statuses[0]
	status.State, status.Changes = Failed, nil
	status.Reason = "Consul has deleted it, since its check failed on the old address for all of deregister_critical_service_after before it could be moved; have its owner register it again"
	return []Status{status}
}

func (r *Round) diagnosePace(d *Diagnosis) {
	pace := r.in.Settings.WritesPerSecond
	if pace == 0 {
		return
	}
	deadlines := map[string]time.Duration{}
	for _, s := range r.services {
		following := slices.DeleteFunc(slices.Clone(s.seen.have.AllChecks()), func(c definition.Check) bool {
			_, follows := s.checkField(c.ID)
			return !follows
		})
		if after := shortestDeadline(following); after > 0 {
			deadlines[s.key.ID()] = after
		}
	}
	var late int
	var needed float64
	for ahead, after := range slices.Sorted(maps.Values(deadlines)) {
		if least := float64(ahead+1) / after.Seconds(); float64(ahead)/pace >= after.Seconds() {
			late, needed = late+1, max(needed, least)
		}
	}
	if late > 0 {
		d.warning(TooSlow, fmt.Sprintf("raise consul.max_writes_per_second to %.2f or more, or raise deregister_critical_service_after", needed+0.005),
			"if the address goes without notice, Consul may delete %d of these services before their turn comes at %g writes a second: %s", late, pace, some(slices.Collect(maps.Keys(deadlines))))
	}
}
