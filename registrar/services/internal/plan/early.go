package plan

import (
	"time"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// The agent first runs a check at a random point of its interval, and nothing but registering it again brings that forward.
// So a check that a change has made critical is given the shortest interval for a moment.

const (
	earlyInterval = time.Second
	// earlyFor is how long a check that does not pass keeps that interval.
	earlyFor = 10 * time.Second
)

// An EarlyRun is stored before the check is sent, so that it gets its own interval back after a crash too.
type EarlyRun struct {
	// Own is the check's interval while it may have ours, and otherwise 0.
	Own time.Duration `json:"own,omitempty"`
	// Since is when it was last given ours.
	Since time.Time `json:"since"`
}

// withOwnIntervals shows the checks that have our interval as their owners defined them. One that has any other has been changed since.
func (o observed) withOwnIntervals(record Record) observed {
	o.have = o.have.WithChecks(func(c definition.Check) definition.Check {
		own := record.Checks[c.ID].Early.Own
		_, hasFile := o.stamps[CheckKey(c.ID)]
		if own == 0 || hasFile && c.Interval() != earlyInterval {
			return c
		}
		o.hurried = with(o.hurried, c.ID, true)
		return c.WithInterval(own)
	})
	return o
}

// wantsEarlyRun reports a check that is to have our interval now, if its service has a turn.
func (in *Input) wantsEarlyRun(s service, c definition.Check) bool {
	record := s.memory.Record.Checks[c.ID]
	if live, _ := s.listing(c.ID); !record.Harmed || live.Status != critical {
		return false
	}
	isPlaced := in.awaited(s.tracked) == "" && s.excluded == ""
	hasTimeLeft := record.Early.Since.Before(in.ChangedAt()) || in.Now.Before(record.Early.Since.Add(earlyFor))
	return isPlaced && hasTimeLeft && c.CanRunEarly() && c.Interval() > earlyInterval
}

// withEarlyRuns adds to an action the checks whose interval is to change. It returns the records to store before the write.
func (in *Input) withEarlyRuns(s service, a action, hasTurn bool) (action, map[string]CheckRecord) {
	records := s.memory.Record.Checks
	if !a.mayWrite {
		return a, records
	}
	early := map[string]bool{}
	for _, c := range a.want.AllChecks() {
		record, isRecorded := records[c.ID]
		early[c.ID] = hasTurn && in.wantsEarlyRun(s, c)
		if early[c.ID] != s.hurried[c.ID] {
			a = a.sending(c)
		}
		switch {
		case early[c.ID] && record.Early.Since.Before(in.ChangedAt()):
			record.Early = EarlyRun{c.Interval(), in.Now}
		case early[c.ID]:
			record.Early.Own = c.Interval()
		case !s.hurried[c.ID]:
			record.Early.Own = 0
		}
		if isRecorded {
			records = with(records, c.ID, record)
		}
		a.runsEarly = a.runsEarly || early[c.ID]
	}
	if a.runsEarly && a.write.Register {
		a.write.Service = a.write.Service.WithChecks(func(c definition.Check) definition.Check {
			if early[c.ID] {
				return c.WithInterval(earlyInterval)
			}
			return c
		})
	}
	return a, records
}

// afterEarlyRuns returns the records once the agent has taken these checks with their own intervals, from us or from their owner.
func afterEarlyRuns(records map[string]CheckRecord, sent []definition.Check) map[string]CheckRecord {
	for _, c := range sent {
		if record := records[c.ID]; record.Early.Own != 0 {
			record.Early.Own = 0
			records = with(records, c.ID, record)
		}
	}
	return records
}
