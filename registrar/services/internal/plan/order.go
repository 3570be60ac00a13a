package plan

import (
	"cmp"
	"hash/crc32"
	"time"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// An urgency says how much harm it does when a write has to wait.
type urgency struct {
	// ranEarly says that a check has our interval, which it must not keep through a long round.
	ranEarly bool
	// cutOff says that clients can't reach the service where it is registered.
	cutOff bool
	// deletedAfter is for how long its moved checks may fail before Consul deletes it, or 0 for ever.
	deletedAfter time.Duration
}

func (in *Input) urgency(s service, a action) urgency {
	u := urgency{ranEarly: len(s.hurried) > 0, cutOff: !s.exists || a.guard.Held(), deletedAfter: shortestDeadline(a.write.SentChecks())}
	for _, f := range s.fields {
		if _, moves := a.guard.Placement[f.Path]; moves || s.declared != nil {
			u.cutOff = u.cutOff || !in.Host.Network.Works(f.At)
		}
	}
	return u
}

// byUrgency puts writes first, and of those the most endangered. The rest are in an order
// that is always the same, but out of step with an owner that is working through its services.
func byUrgency(a, b Decision) int {
	return cmp.Or(
		trueFirst(!a.Write.IsEmpty(), !b.Write.IsEmpty()),
		trueFirst(a.urgency.ranEarly, b.urgency.ranEarly),
		trueFirst(a.urgency.cutOff, b.urgency.cutOff),
		trueFirst(a.urgency.deletedAfter > 0, b.urgency.deletedAfter > 0),
		cmp.Compare(a.urgency.deletedAfter, b.urgency.deletedAfter),
		cmp.Compare(crc32.ChecksumIEEE([]byte(a.Key)), crc32.ChecksumIEEE([]byte(b.Key))),
		cmp.Compare(a.Key, b.Key),
	)
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

// shortestDeadline returns the least deregister_critical_service_after of checks, or 0 if none has one.
// Consul deletes a service that stays on a dead address for that long.
func shortestDeadline(checks []definition.Check) (shortest time.Duration) {
	for _, c := range checks {
		if after := c.DeregistersAfter(); after > 0 && (shortest == 0 || after < shortest) {
			shortest = after
		}
	}
	return shortest
}
