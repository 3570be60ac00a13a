package plan

import (
	"time"

	"github.com/readdress/readdress/registrar/internal/follow"
)

// How long a service that does not answer is expected to start: after its
// owner has registered it, as Nomad does before the task, and after a move.
const (
	startsAfterRegistration = 5 * time.Minute
	startsAfterMove         = 10 * time.Second
)

// A Watch is a result of the guard's that a workload could overturn, by opening or closing a port.
type Watch struct {
	Question follow.Question
	Hold     follow.Hold
}

func watchOf(q follow.Question, guard follow.GuardResult) *Watch {
	if !guard.Watch {
		return nil
	}
	q.WasSilent, q.Answered = false, guard.Answered
	return &Watch{q, guard.Hold}
}

// IsOverturnedBy reports that the guard now says something else, which calls for a round.
func (w *Watch) IsOverturnedBy(now follow.GuardResult) bool {
	return now.Hold != w.Hold && !now.Hold.Unknown || !now.Watch
}

// IsWatchedClosely is false for a service that may well stay down. That is
// looked for less often, and between syncs in the socket table only.
func (m Memory) IsWatchedClosely(now time.Time) bool {
	return m.Watch.Hold != follow.Hold{} || now.Before(m.StartsBy)
}
