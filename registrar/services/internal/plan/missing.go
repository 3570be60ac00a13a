package plan

import (
	"cmp"
	"time"

	"github.com/readdress/readdress/registrar/consul/stored"
	"github.com/readdress/readdress/registrar/internal/forward"
)

// longGrace is the grace for a service that the agent may yet load again, as at the end of a slow reload.
const longGrace = 10 * time.Minute

// decideMissing is for a key that is remembered, and that the agent does not list.
func (in *Input) decideMissing(k Key, m Memory) Decision {
	m.Statuses, m.Watch = in.vanishedStatuses(m), nil
	d := Decision{Key: k, Memory: m}
	switch hidden := in.Agent.Hidden; {
	case !m.Record.GoneSince.IsZero():
		d.Forget = in.pinsHaveExpired(m.Record) || !m.Record.outlastsService()
		if by := m.Record.restartsBy(k); in.Now.Before(by) {
			d.look = d.look.by(by)
		}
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
			d.Memory, keep = m.Gone(k, in.Now)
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

// Gone returns what is kept of a service that is gone, and must outlast its restart: its pins, and for one of
// Nomad's that was forwarded or cut off, the old address. A task that is restarted is given that address again.
// The claim of one that was moved stays too, while its task is being stopped.
func (m Memory) Gone(k Key, now time.Time) (_ Memory, keep bool) {
	kept := Record{Ties: m.Record.Ties.Pins(), Claim: m.Record.claimWhenGone(), GoneSince: now}
	if AllocationOf(k.ID()) != "" && (len(m.Record.Forwarding.Forwards) > 0 || m.Record.Answered.Lost) {
		kept.Answered = m.Record.answeredAfter(forward.Memory{})
	}
	return Memory{Record: kept}, kept.outlastsService()
}

func (r Record) outlastsService() bool {
	return len(r.Ties) > 0 || r.Answered.On.IsValid() || r.Claim.LastAt.IsValid()
}

// taskRestartPause is ample for Nomad's default pause between two starts of a task, which is 15 to 19 s.
const taskRestartPause = 30 * time.Second

// restartsBy returns until when a service that is gone counts as cut off, or zero if it does not. Nomad
// registers a task's own service only while the task runs, so one that keeps crashing is hardly ever listed.
func (r Record) restartsBy(k Key) time.Time {
	if r.GoneSince.IsZero() || !r.Answered.Lost || isGroups(k) {
		return time.Time{}
	}
	return r.GoneSince.Add(taskRestartPause)
}

// pinsHaveExpired reports the record of a service that has been gone for follow.forget_after.
func (in *Input) pinsHaveExpired(r Record) bool {
	return !r.GoneSince.IsZero() && in.Now.Sub(r.GoneSince) > in.Settings.ForgetAfter
}
