package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/follow"
)

// A service that goes is usually its owner's business. This file finds those that a change has cost.

// deletedBy returns from when on Consul may delete a service because of a change. It is zero if that can't happen.
func (in *Input) deletedBy(s service, u urgency) time.Time {
	var harmed []definition.Check
	for _, id := range s.memory.Record.harmedChecks() {
		if c, isDefined := s.have.Check(id); isDefined {
			harmed = append(harmed, c)
		}
	}
	switch after := shortestDeadline(harmed); {
	case after > 0:
		return cmp.Or(s.memory.DeletedBy, later(in.ChangedAt(), s.memory.WrittenAt).Add(after))
	case u.cutOff && u.deletedAfter > 0:
		return cmp.Or(s.memory.DeletedBy, in.Now.Add(u.deletedAfter))
	}
	return time.Time{}
}

// awaitsAddressInHealth reports a service that would be served if only it had an address.
func (in *Input) awaitsAddressInHealth(s service) bool {
	isStranded := func(f follow.TrackedField) bool { return !f.Goal.IsValid() && !in.Host.Network.Works(f.At) }
	for _, live := range s.listed {
		if _, wasHealthy := s.memory.Record.Checks[live.CheckID]; !wasHealthy {
			return false
		}
	}
	return !s.key.IsCheck() && s.declared == nil && slices.ContainsFunc(s.fields, isStranded)
}

// vanishedStatuses returns what is said of a service that is no longer listed: nothing, unless a change has cost it.
func (in *Input) vanishedStatuses(m Memory) []Status {
	if len(m.Statuses) == 0 {
		return nil
	}
	status, v := m.Statuses[0], verdict{state: Failed, cure: "have its owner register it again"}
	switch {
	case !m.DeletedBy.IsZero() && !cmp.Or(m.MissingSince, in.Now).Before(m.DeletedBy):
		v.why = "Consul has deleted it, since a change of address left its check failing for all of deregister_critical_service_after"
	case m.AwaitsAddress && !in.listsNamed(status.Name): // an owner that makes its ID from the address comes back under another
		v.why = "it vanished from the agent while it waited for an address"
	default:
		return nil
	}
	status.Changes = nil
	return []Status{status.with(v)}
}

func (in *Input) listsNamed(name string) bool {
	for _, s := range in.Agent.Services {
		if s.Name() == name {
			return true
		}
	}
	return false
}

// HasVanished reports a service that a change has cost, for as long as the operator is told of that.
func (m Memory) HasVanished() bool { return !m.MissingSince.IsZero() && len(m.Statuses) > 0 }
