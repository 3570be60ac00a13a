package follow

import (
	"cmp"
	"net/netip"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// An Answer is what a Probe found. Unknown is never taken for No.
type Answer int

// The answers.
const (
	No Answer = iota
	Yes
	Unknown
)

// YesIf returns Yes or No.
func YesIf(is bool) Answer {
	if is {
		return Yes
	}
	return No
}

// A Probe tells where workloads answer.
type Probe interface {
	// Usable reports that addr is on this host, and can be reached.
	Usable(addr netip.Addr) bool
	Serves(protocol netwatch.Protocol, at netip.AddrPort) Answer
	// IsBound asks for a socket on exactly this address, rather than on all.
	IsBound(protocol netwatch.Protocol, at netip.AddrPort) Answer
	// ServedElsewhere asks whether another machine takes a TCP connection on an address that has left this host.
	ServedElsewhere(at netip.AddrPort) Answer
	// LosesCertificate asks whether the TLS certificate at old is valid for that address, and the one for next would not be.
	LosesCertificate(old, next netip.AddrPort) Answer
}

// A Question asks the guard where one service may go.
type Question struct {
	Fields TrackedFields
	// AsksGoal asks to look at the goal, even if no other place is left.
	AsksGoal bool
	// Answered is that of the last result.
	Answered Answered
	// Forwarding tells a forwarded port from one that the workload serves.
	Forwarding Forwarding
	// AsksBound asks for GuardResult.Bound.
	AsksBound bool
	// AsksStillListens asks for GuardResult.StillListens.
	AsksStillListens bool
	// Doubted is an address that has left this host, on which the service may belong to the next holder.
	Doubted netip.Addr
}

// A GuardResult is the guard's word on a service.
type GuardResult struct {
	// Placement has each field that is to differ from the definition that the question was made from.
	Placement definition.Placement
	// Hold is zero unless the service is held.
	Hold Hold
	// Doubted says that nothing shows the service to be this host's, so that it stays.
	Doubted bool
	// Silent is a port on which nothing answers, at the place where the service is going.
	Silent netip.AddrPort
	// MayBeSilent is also set for a port that there was no time to ask.
	MayBeSilent bool
	// Answered is where the service answers while it is held, and where it did once that is lost.
	Answered Answered
	// Bound is a port on which it listens at its goal alone, so that the next move would cut it off.
	Bound netip.AddrPort
	// StillListens says, by path, whether the workload of a field that waits for an address has its port open.
	StillListens map[string]bool
	// Watch says that a workload's opening or closing a port could change the result.
	Watch bool
}

// A Hold is a port that a move would cut off.
type Hold struct {
	Protocol netwatch.Protocol
	Answers  netip.AddrPort
	Goal     netip.Addr
	// Conflict is the service that answers on Goal in its place, if one does.
	Conflict string
	// Certificate says that it answers on Goal too, but that a check would refuse its certificate there.
	Certificate bool
	// Unknown says that the probe could not tell whether the port would be cut off.
	Unknown bool
}

// Held reports whether the service must not be where it belongs.
func (r GuardResult) Held() bool { return r.Hold != Hold{} }

// Guard is Place, and also finds a port on which nothing answers where the service is going.
func Guard(q Question, probe Probe) GuardResult {
	probe = q.Forwarding.Over(probe)
	if here, elsewhere := q.whoAnswers(probe); q.Doubted.IsValid() && (here != Yes || elsewhere != No) {
		return GuardResult{Doubted: true, Watch: here != Yes}
	}
	result := Place(q.Fields, probe)
	if result.Held() {
		result.Answered = Answered{On: result.Hold.Answers}
		if result.Hold.Unknown {
			result.Answered = q.Answered
		}
		return result
	}
	if q.AsksBound {
		result.Bound = q.Fields.boundAtGoal(probe)
	}
	if q.AsksStillListens {
		result.StillListens = q.Fields.stillListens(probe)
	}
	origin := refuge(probe, TrackedField.origin)
	for _, field := range q.Fields {
		canReturn := origin(field) != field.Goal
		if !field.Goal.IsValid() {
			result.Answered = cmp.Or(result.Answered, q.Answered) // nothing can be learned between two leases
			continue
		}
		if field.At == field.Goal && !canReturn && !q.AsksGoal && !q.Answered.On.IsValid() {
			continue
		}
		for _, port := range field.Ports() {
			at := netip.AddrPortFrom(field.Goal, port)
			answer := ServesAny(probe, field.Protocols, at)
			if answer == No {
				result.Silent = at
			}
			if answer != Yes {
				result.MayBeSilent = true
				result.Answered = cmp.Or(result.Answered, q.lostPort(field, port, answer, probe))
				result.Watch = result.Watch || canReturn || result.Answered.Lost
			}
		}
	}
	return result
}

// whoAnswers looks for a workload on a doubted service's port: on this host, and if there is one, on the address's next holder.
func (q Question) whoAnswers(probe Probe) (here, elsewhere Answer) {
	for _, field := range q.Fields {
		if field.At != q.Doubted || field.Port == 0 || !field.Goal.IsValid() {
			continue
		}
		old := netip.AddrPortFrom(field.At, field.Port)
		if ServesAny(probe, field.Protocols, netip.AddrPortFrom(field.Goal, field.Port)) != Yes && probe.IsBound(netwatch.TCP, old) != Yes {
			break
		}
		return Yes, probe.ServedElsewhere(old)
	}
	return No, Unknown
}

// Place sends fields to their goals, unless that would cut the service off. Then
// it stays where it is, or goes back to where its owner put it.
func Place(fields TrackedFields, probe Probe) GuardResult {
	here := refuge(probe, func(field TrackedField) netip.Addr { return field.At })
	origin := refuge(probe, TrackedField.origin)
	if hold, held := cutOff(fields, here, goal, probe); held {
		gain, gains := cutOff(fields, origin, here, probe)
		if _, loses := cutOff(fields, here, origin, probe); !gains || gain.Unknown || loses {
			return hold.at(fields.place(here))
		}
	}
	switch hold, held := cutOff(fields, origin, goal, probe); {
	case hold.Unknown:
		return hold.at(fields.place(here))
	case held:
		return hold.at(fields.place(origin))
	}
	return GuardResult{Placement: fields.ToGoals()}
}

// at holds a service in a place. A new certificate is left to the next sync, which spares the workload a handshake each second.
func (h Hold) at(place definition.Placement) GuardResult {
	return GuardResult{Hold: h, Watch: !h.Certificate, Placement: place}
}

// refuge is where fields wait out a hold. One whose place there is gone moves regardless.
func refuge(probe Probe, old spot) spot {
	return func(field TrackedField) netip.Addr {
		if probe.Usable(old(field)) {
			return old(field)
		}
		return field.Goal
	}
}

// cutOff finds a port that a field serves at from, and would not at to. It prefers one that it is sure of.
func cutOff(fields TrackedFields, from, to spot, probe Probe) (hold Hold, found bool) {
	for _, field := range fields {
		if !field.Goal.IsValid() || from(field) == to(field) || field.Rebinds {
			continue
		}
		for _, port := range field.Ports() {
			old, next := netip.AddrPortFrom(from(field), port), netip.AddrPortFrom(to(field), port)
			for _, p := range field.Protocols {
				this := Hold{Protocol: p, Answers: old, Goal: field.Goal}
				lost := isLost(probe, p, old, next)
				if lost == No && field.Conflict != "" && to(field) == field.Goal {
					lost, this.Conflict = probe.IsBound(p, old), field.Conflict
				}
				if lost == No && field.NeedsCertificate {
					lost, this.Certificate = probe.LosesCertificate(old, next), true
				}
				if lost == Yes {
					return this, true
				}
				if lost == Unknown && !found {
					hold, found = Hold{Protocol: p, Answers: old, Goal: field.Goal, Unknown: true}, true
				}
			}
		}
	}
	return hold, found
}

// isLost says whether old is served and next is not.
func isLost(probe Probe, protocol netwatch.Protocol, old, next netip.AddrPort) Answer {
	after := probe.Serves(protocol, next)
	if after == Yes {
		return No
	}
	before := probe.Serves(protocol, old)
	if before == Yes && after == Unknown {
		return Unknown
	}
	return before
}

// ServesAny asks for a port whose protocol is not known for sure.
func ServesAny(probe Probe, protocols []netwatch.Protocol, at netip.AddrPort) Answer {
	answer := No
	for _, p := range protocols {
		switch probe.Serves(p, at) {
		case Yes:
			return Yes
		case Unknown:
			answer = Unknown
		default:
		}
	}
	return answer
}
