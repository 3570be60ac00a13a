package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/readdress/readdress/registrar/internal/follow"
)

// A move that Consul has taken can still leave clients without their service. This file finds where it has.

// The codes of the problems that a move leaves behind. The registrar exports them.
const (
	NotServed     = "not_served"
	CheckCritical = "check_critical"
)

const (
	critical = "critical"
	// firstRunLook is how soon after a move its checks are looked at. The pause doubles from there, until lastRunLook.
	firstRunLook, lastRunLook = 5 * time.Second, 2 * time.Minute
	// passesBy is when a check that is not critical counts as passed, if its output does not say where it ran.
	passesBy = 10 * time.Minute
)

// checkField returns the tracked field that is a check's target.
func (s *service) checkField(id string) (follow.TrackedField, bool) {
	at := slices.IndexFunc(s.fields, func(f follow.TrackedField) bool { return strings.Contains(f.Path, "Check["+id+"].") })
	if at < 0 {
		return follow.TrackedField{}, false
	}
	return s.fields[at], true
}

// judgeChecks notes which checks are healthy, and how those that were moved have fared.
func (in *Input) judgeChecks(s *service) {
	var healthy []string
	var moved map[string]time.Time
	for _, c := range s.seen.checks {
		field, follows := s.checkField(c.CheckID)
		if !follows {
			continue
		}
		// A check that fails because its address is gone, or has not run since the agent started, keeps its good name.
		works := in.Host.Network.Works(field.At)
		isHealthy := c.Status != critical && c.Output != "" // an initial status says nothing
		if isHealthy || (!works || c.Output == "") && slices.Contains(s.memory.HealthyChecks, c.CheckID) {
			healthy = append(healthy, c.CheckID)
		}
		since, wasMoved := s.memory.Record.MovedChecks[c.CheckID]
		target, age := targetIn(c.Output), in.Now.Sub(since)
		switch {
		case !wasMoved:
			continue
		case c.Status == critical:
			if c.Output != "" && cmp.Or(target, field.At) == field.At && field.At == field.Goal {
				s.criticalChecks = append(s.criticalChecks, c.CheckID)
			}
		case target == field.At || !target.IsValid() && age > passesBy:
			continue
		}
		if moved = with(moved, c.CheckID, since); age < lastRunLook {
			s.look.by(in.Now.Add(max(age, firstRunLook)))
		}
	}
	s.memory.HealthyChecks, s.memory.Record.MovedChecks = healthy, moved
}

// withMovedChecks adds the healthy checks that a write takes to another address.
func (s *service) withMovedChecks(record Record, a action, now time.Time) Record {
	after := s.fields.Ties(a.guard.Placement)
	for _, id := range s.memory.HealthyChecks {
		if field, _ := s.checkField(id); a.write.Register && after[field.Path].At != field.At {
			record.MovedChecks = with(record.MovedChecks, id, now)
		}
	}
	return record
}

func (*Round) diagnoseHarm(d *Diagnosis, decisions []Decision) {
	var unserved, failing []string
	for _, decision := range decisions {
		s := decision.service
		if s == nil || decision.wantsWrite {
			continue
		}
		if was := decision.Memory.Record.Answered; was.Lost && decision.action.guard.Silent.IsValid() {
			unserved = append(unserved, fmt.Sprintf("%s (was on %s)", s.key.ID(), was.On))
		}
		for _, id := range s.criticalChecks {
			field, _ := s.checkField(id)
			failing = append(failing, fmt.Sprintf("%s of %s (on %s)", id, s.key.ID(), field.At))
		}
	}
	if len(unserved) > 0 {
		d.problem(NotServed, "restart each workload, or replace its Nomad allocation, so that it listens on the new address or on all (for Envoy: bind_address in proxy.config); or put the old address back; a forward block reaches one that is still bound to the old",
			"these services answered before they were moved, and do not answer on their new address: %s", some(unserved))
	}
	if len(failing) > 0 {
		d.problem(CheckCritical, "see each check's output in Consul, and make the service reachable from this host on that address; or select the old one again",
			"these checks were not critical before they were moved, and are on their new address: %s", some(failing))
	}
}
