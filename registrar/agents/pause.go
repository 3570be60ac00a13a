package agents

import (
	"time"

	"github.com/readdress/readdress/registrar/agents/restart"
)

// longestPause is how long a restart can keep services from moving on an agent that answers.
const longestPause = 10 * time.Second

// A pause keeps the registrar away from an agent that is about to be restarted: its calls would hang, and hold up the goodbye.
type pause struct {
	// since is zero unless one is wanted. resume is nil unless it is in force.
	since  time.Time
	resume func()
}

func (s *state) wantsPause() bool {
	a, _ := s.situations()
	switch {
	case s.input == nil:
		return false
	case s.mayBeCopy():
		return true
	case a.Debt != restart.NoDebt:
		return !a.Failure.Exists() && a.HeldUntil.IsZero()
	case a.Doing != restart.None:
		return !a.Obstacle.Exists()
	}
	dueAt := a.DueAt(a.seen)
	return !dueAt.IsZero() && !a.now.Before(dueAt) && a.instance != 0 && !a.Obstacle.Exists() && !a.lacksMeans().Exists()
}

// tellRegistrar passes on what it needs to know of the agents.
func (l *Loop) tellRegistrar() {
	s, p := &l.state, &l.pause
	if survey := s.consul.survey; survey != nil {
		s.Services.FoundConfigDirs(survey.Launch.Places)
	}
	s.Services.NomadCalls(Report{s}.NomadCalls())

	switch {
	case !s.wantsPause():
		p.since = time.Time{}
	case p.since.IsZero():
		p.since = s.now
	}
	// A copy's services would replace its original's in the catalog.
	isInForce := !p.since.IsZero() && (s.original().IsValid() || !l.isTime(p.since.Add(longestPause)))
	switch {
	case isInForce && p.resume == nil:
		p.resume = s.Services.Pause()
	case !isInForce && p.resume != nil:
		p.resume()
		p.resume = nil
	}
}
