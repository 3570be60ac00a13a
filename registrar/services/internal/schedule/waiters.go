package schedule

import (
	"context"
	"maps"
)

// maxRounds bounds how many rounds anybody waits for. A move takes two to four.
const maxRounds = 8

// A backlog is the work that the first round of a wait left unfinished. Work
// that comes up later does not join it, so a stream of new services starves nobody.
type backlog struct {
	left   map[string]bool
	rounds int
}

// after notes a round, and reports whether the wait is over.
func (b *backlog) after(unfinished map[string]bool) (isOver bool) {
	if b.rounds++; b.rounds == 1 || b.left[Everything] {
		b.left = maps.Clone(unfinished)
	} else if !unfinished[Everything] {
		maps.DeleteFunc(b.left, func(name string, _ bool) bool { return !unfinished[name] })
	}
	return len(b.left) == 0 || b.rounds >= maxRounds
}

// Everything is the name of unfinished work for a round that could not tell all that there is to do.
const Everything = ""

type waiter struct {
	backlog
	gaveUp <-chan struct{}
	done   chan struct{}
}

// Wait asks for a round, and returns a channel that is closed once that and the
// work that it found are done, or at once during a pause. Ending ctx gives up the wait.
func (s *Schedule) Wait(ctx context.Context) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := &waiter{gaveUp: ctx.Done(), done: make(chan struct{})}
	s.waiters = append(s.waiters, w)
	s.Now()
	return w.done
}

// finish tells those who wait that the work is done, if theirs is.
func (s *Schedule) finish(r Round, waiters []*waiter, outcome Outcome) {
	s.mu.Lock()
	counts := r.Current.Err() == nil && outcome.Passed != nil
	passed := counts && s.pass.after(outcome.Unfinished)
	if passed {
		s.pass = backlog{}
	}
	var answered []*waiter
	for _, w := range waiters {
		select {
		case <-w.gaveUp:
			continue
		default:
		}
		if counts && w.after(outcome.Unfinished) {
			answered = append(answered, w)
		} else {
			s.waiters = append(s.waiters, w)
		}
	}
	s.mu.Unlock()

	if passed {
		outcome.Passed()
	}
	release(answered)
}

func release(waiters []*waiter) {
	for _, w := range waiters {
		close(w.done)
	}
}
