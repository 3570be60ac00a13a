package plan

import (
	"maps"

	"github.com/readdress/readdress/registrar/internal/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// A Decision is what is to become of one key.
type Decision struct {
	Key Key
	// Memory is to be remembered, and stored before the write: what we make must be known as ours after a crash.
	// It holds the state and the reason.
	Memory Memory
	// Forget says that nothing is to be remembered.
	Forget bool
	// Write is empty unless it is due now. It may be sent only if GuardAgrees at that moment.
	Write consul.Write

	// wantsWrite is also true for a write that is put off.
	wantsWrite bool
	look       nextLook
	urgency    urgency

	// These are for AfterWrite.
	in      *Input
	service *service
	action  action
}

// An action is what would be done about a service, and why, if earlier writes had no bearing on it.
type action struct {
	state   State
	reason  string
	changes []Change
	guard   follow.GuardResult
	write   consul.Write
	// want is the definition to remember after the write.
	want definition.Service
	// unreadable says that a move is due, and that there is no definition to write.
	unreadable bool
}

// decide gives a service its state for this round, and its write unless that must wait for a retry or a repair.
func (in *Input) decide(s *service, answers Answers) Decision {
	a := in.act(s, answers.Guard[s.key])
	if s.resend && a.write.IsEmpty() && a.want.Body != nil {
		a.write = consul.Write{Register: true, Service: a.want, KeepTags: a.want.TagsAreExternal()} // with no check, so all stay as they are
	}
	m := s.memory
	d := Decision{Key: s.key, wantsWrite: !a.write.IsEmpty(), look: s.look, in: in, service: s, action: a}
	d.urgency = in.urgency(s, a)
	m.DeletedBy = d.urgency.deletedBy(m.DeletedBy, in.Now)
	switch {
	case !d.wantsWrite:
		m.Retry = Retry{}
	case s.owner.nextRepair.After(in.Now):
		d.look.finishBy(s.owner.nextRepair)
	case m.Retry.At.After(in.Now):
		m.Retry.schedule(&d.look, in.Now)
	default:
		d.Write, m.Record = a.write, s.withMovedChecks(s.intent(a), a, in.Now)
		d.Write.Expect = s.expectation(a)
		d.look.finishBy(in.Now) // to see that the write did what it should
	}

	state, reason := a.state, a.reason
	switch {
	case a.unreadable && !m.Unreadable && !in.DryRun:
		state, reason = Pending, "its definition is to be read again"
		d.look.finishBy(in.Now)
	case m.Retry.Failure != "":
		state, reason = Failed, m.Retry.Failure
	case a.guard.Hold.Unknown && answers.Err != nil:
		state, reason = Held, whyUnknown(a.guard.Hold, answers.Err)
	case a.guard.Hold.Unknown:
		state, reason = Pending, "its ports are being looked at"
	}
	m.Statuses = s.statuses(state, reason, a.changes)
	m.Unreadable, m.Silent, m.Record.Answered = a.unreadable, a.guard.Silent.IsValid(), a.guard.Answered
	m.View = m.View.hiding(s.owner.usesProxy && (a.unreadable || m.Retry.Denied), in.Now)
	m.Record.Rebind = in.rebindAfter(s, a.guard)
	m.Watch = watchOf(s.question(), a.guard)
	d.Memory = m
	return d
}

func (in *Input) act(s *service, guard follow.GuardResult) action {
	switch {
	case s.declared != nil:
		return in.actOnDeclared(s, guard)
	case s.leftovers.any():
		return s.removeLeftovers()
	case s.excluded != "":
		return action{state: Ignored, reason: s.excluded}
	case len(s.fields) == 0:
		state, reason := in.whyNotFollowing(s)
		return action{state: state, reason: reason}
	default:
		return in.move(s, guard)
	}
}

// GuardAgrees reports whether the guard would still place the service as the write does. Workloads may have opened or closed ports since.
func (d Decision) GuardAgrees(probe follow.Probe) bool {
	if !d.Write.Register {
		return true
	}
	now := follow.Place(d.service.fields, d.service.forwarding().Over(probe))
	return maps.Equal(now.Placement, d.action.guard.Placement)
}
