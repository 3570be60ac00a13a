package plan

import (
	"cmp"
	"slices"
	"time"
)

// Services take turns to have their checks run early. With thousands at once, the workloads would be flooded
// with probes, and the agent would be too busy to take the writes that give the checks their own intervals back.

const (
	// earlyOnAnyHost is how many checks may run early at once, however rare probes usually are. That stays under 100 a second.
	earlyOnAnyHost = 64
	// earlyPerUsualProbe allows more where probes are frequent anyway. That stays under five times their usual rate.
	earlyPerUsualProbe = 3
	// promptWrites is how many writes a busy agent takes in half of earlyFor.
	promptWrites = 256
)

// A proposal is a service, and what would be done about it but for early runs and earlier writes.
type proposal struct {
	service service
	action  action
}

// earlyTurns returns the services whose checks may run early in this round. All checks of a service go together,
// since it takes them all to be healthy.
func (in *Input) earlyTurns(all []proposal) map[Key]bool {
	type candidate struct {
		key     Key
		checks  int
		longest time.Duration
		// hasFailed says that one of them has run since the change, so that it may well use up its whole turn.
		hasFailed bool
	}
	var waiting []candidate
	var running, writes int
	var usualRate float64
	turns := map[Key]bool{}
	for _, p := range all {
		s, next := p.service, candidate{key: p.service.key}
		for _, c := range s.have.AllChecks() {
			if c.Interval() > 0 {
				usualRate += 1 / max(c.Interval(), earlyInterval).Seconds()
			}
			if live, _ := s.listing(c.ID); p.action.mayWrite && in.wantsEarlyRun(s, c) && !s.hurried[c.ID] {
				next.checks, next.longest = next.checks+1, max(next.longest, c.Interval())
				next.hasFailed = next.hasFailed || in.hasRun(live)
			}
		}
		if !p.action.write.IsEmpty() && s.memory.Retry.Failure.why == "" {
			writes++
		}
		running += len(s.hurried)
		if len(s.hurried) > 0 {
			turns[s.key] = true
		} else if next.checks > 0 {
			waiting = append(waiting, next)
		}
	}

	prompt := in.Settings.promptWrites()
	if writes > prompt { // no check would get its interval back before they are all done
		return nil
	}
	limit := min(prompt, max(earlyOnAnyHost, int(earlyPerUsualProbe*usualRate)))
	slices.SortFunc(waiting, func(a, b candidate) int {
		return cmp.Or(trueFirst(!a.hasFailed, !b.hasFailed), cmp.Compare(b.longest, a.longest), cmp.Compare(a.key, b.key))
	})
	for _, next := range waiting {
		if running < limit {
			turns[next.key], running = true, running+next.checks
		}
	}
	return turns
}

// promptWrites returns how many writes take no more than half of earlyFor.
func (s Settings) promptWrites() int {
	if s.WritesPerSecond == 0 {
		return promptWrites
	}
	return int(min(promptWrites, s.WritesPerSecond*earlyFor.Seconds()/2))
}
