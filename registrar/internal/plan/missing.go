package plan

import (
	"cmp"
	"time"

	"github.com/readdress/readdress/registrar/consul/stored"
)

// longGrace is the grace for a service that the agent may yet load again, as at the end of a slow reload.
const longGrace = 10 * time.Minute

// decideMissing is for a key that is remembered, and that the agent does not list.
func (in *Input) decideMissing(k Key, m Memory) Decision {
	m.Statuses, m.Watch = in.deletedStatuses(m), nil
	d := Decision{Key: k, Memory: m}
	switch hidden := in.Agent.Hidden; {
	case !m.Record.GoneSince.IsZero():
		d.Forget = in.pinsHaveExpired(m.Record)
	case !m.Record.IsLive():
		d.Forget = true
	case hidden.Unchecked:
	case hidden.Services[k.ID()] || k.IsCheck() && hidden.Node:
		d.Memory.MissingSince = time.Time{}
	default:
		d.Memory.MissingSince = cmp.Or(m.MissingSince, in.Now)
		if due := d.Memory.MissingSince.Add(in.graceFor(k, m)); in.Now.Before(due) {
			d.look = d.look.by(due)
		} else {
			var keep bool
			d.Memory, keep = m.Gone(in.Now)
			d.Forget = !keep
		}
	}
	return d
}

// graceFor is short only if the agent's files show too that k is gone.
func (in *Input) graceFor(k Key, m Memory) time.Duration {
	if m.Statuses != nil {
		return longGrace // for the operator to see what has become of it
	}
	for _, files := range []stored.Definitions{in.Agent.Persisted, in.Agent.Files} {
		_, hasService := files.Services[k.ID()]
		_, hasCheck := files.Checks[k.ID()]
		if k.IsCheck() && hasCheck || !k.IsCheck() && hasService {
			return longGrace
		}
	}
	if in.Agent.Persisted.Err != nil {
		return longGrace
	}
	return grace
}

// Gone returns what is kept of a service that is gone: its pins, which must outlast its restart.
func (m Memory) Gone(now time.Time) (_ Memory, keep bool) {
	pins := m.Record.Ties.Pins()
	return Memory{Record: Record{Ties: pins, GoneSince: now}}, len(pins) > 0
}

// pinsHaveExpired reports the record of a service that has been gone for follow.forget_after.
func (in *Input) pinsHaveExpired(r Record) bool {
	return !r.GoneSince.IsZero() && in.Now.Sub(r.GoneSince) > in.Settings.ForgetAfter
}

// deletedStatuses returns what is said of a service that is no longer listed: nothing, unless it went while it waited past its deadline.
func (in *Input) deletedStatuses(m Memory) []Status {
	if m.DeletedBy.IsZero() || len(m.Statuses) == 0 || cmp.Or(m.MissingSince, in.Now).Before(m.DeletedBy) {
		return nil
	}
	status := m.Statuses[0].with(verdict{Failed,
		"Consul has deleted it, since its check failed on the old address for all of deregister_critical_service_after before it could be moved",
		"have its owner register it again"})
	status.Changes = nil
	return []Status{status}
}
