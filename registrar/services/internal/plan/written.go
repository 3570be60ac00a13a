package plan

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/consul/stored"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// An Attempt is how the write of a Decision went.
type Attempt struct {
	At  time.Time
	Err error
	// Revived holds the files of what an owner removed an instant before the write brought it back.
	Revived []stored.Stamp
	// Superseded says that newer bindings or settings have come since. They get a write without delay.
	Superseded bool
	// Random is from 0 to 1.
	Random float64
}

// AfterWrite returns what is remembered of the service after an attempt, given what is now.
func (d Decision) AfterWrite(m Memory, attempt Attempt) (_ Memory, keep bool) {
	s, a := d.service, d.action
	if !attempt.Superseded {
		m.Retry = m.Retry.attempted(attempt.At, attempt.Random)
	}
	switch err := attempt.Err; {
	case errors.Is(err, consul.ErrOvertaken):
		return m, true
	case consul.IsUnavailable(err):
		m.Record.Unsure = true
		return m, true
	case err != nil:
		m.Record.Unsure = true
		m.Retry.Failure, m.Retry.Denied = s.whyRefused(d.Write, err), consul.IsDenied(err)
		m.Statuses = s.statuses(m.Retry.Failure, a.changes)
		return m, true
	case d.RemovesService():
		return Memory{}, false
	}
	m.Record = s.outcome(m.Record, a)
	m.Registered, m.Retry.Failure, m.Retry.Denied = true, verdict{}, false
	m.Revived, m.WrittenAt, m.DeletedBy = attempt.Revived, attempt.At, time.Time{}
	m.StartsBy = later(m.StartsBy, attempt.At.Add(startsAfterMove))
	if d.Write.Register { // the next round has the last word; until then, this shows a long move's progress
		s.memory = m
		shown := a.verdict
		if shown.state == Pending {
			shown = d.in.atRest(s, a.guard)
		}
		m.Statuses = s.statuses(shown, nil)
		if len(m.Statuses) > 0 {
			m.Statuses[0].Address = cmp.Or(a.want.Address(), m.Statuses[0].Address)
		}
	}
	return m, true
}

// OnlyTimesChecks reports a write that is sent only to run checks early, to give them their own interval back, or to keep their service.
func (d Decision) OnlyTimesChecks() bool {
	return d.action.keeps || d.action.state != Pending && len(d.Write.SentChecks()) > 0
}

// RemovesService reports a write that removes the whole service.
func (d Decision) RemovesService() bool { return d.service.leftovers.service }

// A Move is a change of a service's address.
type Move struct {
	From, To netip.Addr
	// Back says that the guard sends it back to where it answers.
	Back bool
	// Silent is a port on which nothing answers at To, if there is one.
	Silent netip.AddrPort
}

// Move returns the first field that the write changes, for a service that the agent already had.
func (d Decision) Move() (Move, bool) {
	s, guard := d.service, d.action.guard
	after := s.fields.Ties(guard.Placement)
	for _, f := range s.fields {
		if to := after[f.Path].At; to != f.At && s.exists && d.Write.Register {
			return Move{f.At, to, guard.Held(), guard.Silent}, true
		}
	}
	return Move{}, false
}

// intent returns the record to store before a write.
func (s service) intent(a action) Record {
	record := s.memory.Record
	if !a.write.Register {
		return record
	}
	for _, c := range a.want.AllChecks() {
		if s.declared != nil {
			record.Made = with(record.Made, c.ID, s.checkFiles[c.ID])
		}
	}
	for _, c := range a.write.SentChecks() {
		if file, isCopy := s.checkFiles[c.ID]; isCopy {
			record.Made = with(record.Made, c.ID, file)
		}
	}
	record.Declared = s.declared != nil
	if s.source == fromFile && !record.Declared {
		record.CopyOf, record.Definition = s.file, new(s.have)
	}
	return record
}

// outcome returns the record to store after a write, given the intent.
func (s service) outcome(record Record, a action) Record {
	record.Made = maps.Clone(record.Made)
	for _, dropped := range a.write.DropChecks {
		delete(record.Made, dropped.ID)
	}
	if a.write.Register {
		if s.excluded == "" || s.declared != nil {
			record.Ties = s.fields.Ties(a.guard.Placement)
		}
		restored := slices.DeleteFunc(a.write.SentChecks(), func(c definition.Check) bool { return c.Interval() == earlyInterval })
		record.Unsure, record.Checks = false, afterEarlyRuns(record.Checks, restored)
		record.SidecarHadTCP = record.SidecarHadTCP && len(a.write.Retyped) == 0
		if record.Declared || record.Definition != nil || len(record.Made) > 0 {
			record.Definition = new(a.want)
		}
	}
	return record
}
