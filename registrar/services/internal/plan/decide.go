package plan

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/follow"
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

	// These are for AfterWrite and Findings. They are zero for a service that the agent does not list.
	in      *Input
	service service
	action  action
	// keeper is the rival that answers on its port, if there is one.
	keeper Rival
}

// An action is what would be done about a service, and why, if earlier writes had no bearing on it.
type action struct {
	verdict
	changes []Change
	guard   follow.GuardResult
	write   consul.Write
	// want is the definition to remember after the write. MayWrite says that it is whole, and that its owner lets us send it.
	want     definition.Service
	mayWrite bool
	// unreadable says that a move is due, and that there is no definition to write.
	unreadable bool
	// runsEarly says that a check has our short interval, or is to get it.
	runsEarly bool
	// keeps says that the write is sent only so that Consul does not delete the service.
	keeps bool
}

// sending returns a with one more check in its write.
func (a action) sending(c definition.Check) action {
	w := &a.write
	if !w.Register {
		w.Register, w.Service, w.KeepTags = true, a.want, a.want.TagsAreExternal()
	}
	w.Send = with(w.Send, c.ID, true)
	w.WithSidecar = w.WithSidecar || c.ServiceID != w.Service.ID && w.Service.Sidecar != nil
	return a
}

// propose says what would be done about a service, if no other had a bearing on it.
func (in *Input) propose(s service, answers Answers) proposal {
	guard := answers.Guard[s.key]
	wasSeenBefore := guard.Hold == s.memory.Hold
	s.memory.Hold = guard.Hold
	if inPlace, awaits := in.awaitingForward(s.fields, guard); awaits && !wasSeenBefore {
		guard, s.look = inPlace, s.look.finishBy(in.Now)
	}
	a := in.act(s, guard)
	a, look := in.withKeeping(s, in.withSidecarSettled(s, a))
	s.look = s.look.by(look.at)
	return proposal{s, a}
}

// decide gives a service its state for this round, and its write unless that must wait for a retry or a repair.
func (in *Input) decide(p proposal, answers Answers, mayRunEarly bool) Decision {
	s, a := p.service, p.action
	a, s.memory.Record.Checks = in.withEarlyRuns(s, a, mayRunEarly)

	d := Decision{Key: s.key, wantsWrite: !a.write.IsEmpty(), urgency: in.urgency(s, a), in: in, service: s, action: a}
	m, look := s.memory, s.look.by(s.checks.look.at)
	switch {
	case !d.wantsWrite:
		m.Retry = Retry{}
	case s.owner.nextRepair.After(in.Now):
		look = look.finishBy(s.owner.nextRepair)
	case m.Retry.At.After(in.Now):
		look = m.Retry.scheduled(look, in.Now)
	default:
		d.Write, m.Record = a.write, s.intent(a)
		d.Write.Expect = s.expectation(a)
		look = look.finishBy(in.Now) // to see that the write did what it should
	}
	if a.runsEarly {
		look = look.by(in.Now.Add(earlyInterval / 2))
	}

	d.action.verdict, m.SlowSince, look = in.withPatience(s, a, answers, look)
	shown := d.action.verdict
	switch {
	case a.unreadable && !m.Unreadable && !in.DryRun:
		shown, look = verdict{state: Pending, why: "its definition is to be read again"}, look.finishBy(in.Now)
	case m.Retry.Failure.why != "":
		shown = m.Retry.Failure
	case a.guard.Hold.Unknown && answers.Err != nil:
		shown = whyUnknown(a.guard.Hold, answers.Err)
	case a.guard.Hold.Unknown:
		shown = verdict{state: Pending, why: "its ports are being looked at"}
	}

	m.Statuses = s.statuses(shown, a.changes)
	m.DeletedBy, m.AwaitsAddress = in.deletedBy(s, d.urgency), in.awaitsAddressInHealth(s)
	m.Unreadable, m.MayBeSilent, m.Record.Answered = a.unreadable, a.guard.MayBeSilent, a.guard.Answered
	m.View = m.View.hiding(s.owner.usesProxy && (a.unreadable || m.Retry.Denied), in.Now)
	m.Record.Rebind = in.rebindAfter(s.tracked, a.guard)
	m.Watch = watchOf(s.question(), a.guard)
	if !a.guard.Doubted {
		m.Record.Doubted = netip.Addr{}
	}
	d.Memory, d.look = m, look
	return d
}

func (in *Input) act(s service, guard follow.GuardResult) action {
	// Consul takes 0.0.0.0 as a service's address from a file, but not through its API.
	isWhole := s.source != nowhere && s.source != fromAPI && !definition.ParseAddr(s.have.Address()).IsUnspecified()
	unmoved := action{want: s.have, mayWrite: isWhole && !s.owner.contests}
	switch {
	case s.declared != nil:
		a := in.actOnDeclared(s, guard)
		a.mayWrite = a.want.Body != nil
		return a
	case s.leftovers.any():
		return s.removeLeftovers()
	case s.excluded != "":
		unmoved.verdict = verdict{state: Ignored, why: s.excluded}
		return unmoved
	case guard.Doubted:
		return action{verdict: whyDoubted(s.memory.Record.Doubted), guard: guard}
	case len(s.fields) == 0:
		unmoved.verdict = in.whyNotFollowing(s)
		return unmoved
	default:
		a := in.move(s, guard)
		a.mayWrite = unmoved.mayWrite
		return a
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

// Tokens returns those that the write would register with.
func (d Decision) Tokens() (tokens []string) {
	if w := d.Write; w.Register {
		for _, call := range w.Service.Calls(w.WithSidecar, func(c definition.Check) bool { return w.Send[c.ID] }) {
			tokens = append(tokens, call.Token)
		}
		if w.WithSidecar && w.Service.Sidecar != nil {
			tokens = append(tokens, w.Service.Sidecar.Token)
		}
	}
	return slices.DeleteFunc(tokens, func(token string) bool { return token == "" })
}

// WithRevokedToken returns what `readdress plan` is to show of a write that has a token which Consul does not know.
func (d Decision) WithRevokedToken() Memory {
	shown := verdict{Failed, "the token that it was registered with has been revoked or has expired, so Consul would deny the move",
		"have its owner register it again, with a valid token"}
	if d.service.declared != nil {
		shown = verdict{Failed, "its token has been revoked or has expired, so Consul would deny the write", "put a valid one in its block"}
	}
	m := d.Memory
	m.Statuses = d.service.statuses(shown, d.action.changes)
	return m
}
