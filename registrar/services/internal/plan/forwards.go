package plan

import (
	"fmt"
	"maps"
	"slices"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/forward"
	"github.com/readdress/readdress/registrar/services/follow"
)

// Forwardable returns what the forwarder must know of each service that follows.
func (r Round) Forwardable() (services []forward.Service) {
	seen := map[Key]bool{}
	for _, s := range r.services {
		seen[s.key] = true
		if len(s.fields) > 0 && !s.memory.Record.Doubted.IsValid() {
			services = append(services, r.in.forwardable(s))
		}
	}
	for k, m := range r.in.Memory {
		if !seen[k] && m.Record.IsLive() && (r.in.Busy[k.Family()] || !r.in.decideMissing(k, m).isGone()) {
			services = append(services, forward.Service{ID: string(k), Unseen: true})
		}
	}
	return services
}

func (d Decision) isGone() bool { return d.Forget || !d.Memory.Record.IsLive() }

func (in *Input) forwardable(s service) forward.Service {
	f := forward.Service{ID: string(s.key), Name: s.key.ID(), Keeps: AllocationOf(s.key.ID()) != ""}
	if pattern, found := firstMatch(in.Settings.ForwardExclude, s.key.ID(), s.name()); found {
		f.Barred = fmt.Sprintf("forward.exclude has %q", pattern)
	}
	isContested := s.owner.contests && !in.DryRun // a plan looks ahead to when the owner uses the proxy
	if isContested || s.source == nowhere && s.declared == nil {
		f.Stays = "it can't be moved"
	}
	if keeper := s.rivalry.keeper; keeper.ID != "" {
		f.Stays = "that port belongs to the service " + keeper.Name
	} else {
		f.Reclaims = len(s.rivalry.ports) > 0 && !s.memory.Record.isStranded()
	}
	for _, field := range s.fields {
		if field.Rebinds { // a forward would lead to the listener that it is about to close
			continue
		}
		if field.Conflict != "" {
			f.Stays = "that port belongs to the service " + field.Conflict
		}
		for _, port := range field.Ports() {
			f.Needs = append(f.Needs, forward.Need{Protocols: field.Protocols, Port: port, At: field.At, Origin: definition.ParseAddr(field.Origin), Goal: field.Goal})
		}
	}
	return f
}

// WithForwards takes the forwarder's answer to Forwardable. It must come before Questions.
func (r Round) WithForwards(state *forward.State) Round {
	r.forwarding, r.services = *state, slices.Clone(r.services)
	for i := range r.services {
		s := &r.services[i]
		outcome := state.Outcomes[string(s.key)]
		s.memory.Record.Answered = s.memory.Record.answeredAfter(outcome.Memory)
		s.memory.Record.Forwarding, s.takenPorts = outcome.Memory, state.Taken
		s.notForwarded = whyNotForwarded(outcome, state.Err)
		if outcome.IsImpossible {
			s.unforwardable = outcome.Refusal
		}
	}
	return r
}

// answeredAfter returns r.Answered once the service has these forwards. If one has ended, the guard
// is to find out whether its workload has died: that could not listen on a lost address again.
func (r Record) answeredAfter(next forward.Memory) follow.Answered {
	for _, f := range r.Forwarding.Forwards {
		goesOn := slices.ContainsFunc(next.Forwards, func(n follow.Forward) bool { return n.Home == f.Home && n.Protocol == f.Protocol })
		if f.Answers && !goesOn && !r.Answered.Lost {
			return follow.Answered{On: f.Home}
		}
	}
	return r.Answered
}

// whyNotForwarded is empty unless the forwarder has met an obstacle.
func whyNotForwarded(outcome forward.Outcome, err error) string {
	silent := slices.IndexFunc(outcome.Forwards, func(f follow.Forward) bool { return !f.Answers })
	switch {
	case outcome.Refusal != "":
		return outcome.Refusal
	case err != nil:
		return err.Error()
	case silent >= 0:
		f := outcome.Forwards[silent]
		return fmt.Sprintf("the forward from %s to %s does not answer, as happens when a firewall drops it", f.From, f.To)
	}
	return ""
}

func (s service) forwarding() follow.Forwarding {
	forwarding := s.memory.Record.Forwarding.ForGuard(s.takenPorts)
	forwarding.Shared = s.rivalry.shared(s.memory.Record, s.fields)
	return forwarding
}

// forwards returns those that carry the traffic of a service in this state: its own, and its sidecar's.
func (s service) forwards(state State) (own, sidecars []Forward) {
	for _, f := range s.memory.Record.Forwarding.Forwards {
		at := slices.IndexFunc(s.fields, func(field follow.TrackedField) bool {
			isThere := field.At == f.From.Addr() || field.Goal == f.From.Addr() && state != Held
			return isThere && slices.Contains(field.Ports(), f.From.Port())
		})
		switch shown := (Forward{f.Protocol, f.From, f.To, f.Home}); {
		case at < 0 || !f.Answers:
		case s.fields[at].InSidecar() && s.live.Sidecar != nil:
			sidecars = append(sidecars, shown)
		default:
			own = append(own, shown)
		}
	}
	return own, sidecars
}

// awaitingForward keeps a service in place that the guard would send back to its old address. Its workload may have
// started an instant after the forwarder looked, and the next round would then have to move it once more.
func (in *Input) awaitingForward(fields follow.TrackedFields, guard follow.GuardResult) (_ follow.GuardResult, awaits bool) {
	inPlace := fields.InPlace()
	if !in.Settings.Forwards || in.DryRun || !guard.Held() || guard.Hold.Certificate || maps.Equal(guard.Placement, inPlace) {
		return guard, false
	}
	guard.Placement, guard.Hold.Unknown = inPlace, true
	return guard, true
}
