package plan

import (
	"fmt"
	"slices"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/follow"
	"github.com/readdress/readdress/registrar/internal/forward"
)

// The codes of what a round finds out about forwarding. The registrar exports them.
const (
	Forwarding     = "forward"
	BoundToAddress = "bound_to_address"
)

// Forwardable returns what the forwarder must know of each service that follows.
func (r *Round) Forwardable() (services []forward.Service) {
	seen := map[Key]bool{}
	for _, s := range r.services {
		if seen[s.key] = true; len(s.fields) > 0 {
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

func (in *Input) forwardable(s *service) forward.Service {
	f := forward.Service{ID: string(s.key), Name: s.key.ID()}
	if pattern, found := firstMatch(in.Settings.ForwardExclude, s.key.ID(), s.name()); found {
		f.Barred = fmt.Sprintf("forward.exclude has %q", pattern)
	}
	isContested := s.owner.contests != "" && (!in.DryRun || !IsNomads(s.key.ID())) // a plan looks ahead to when Nomad uses the proxy
	if isContested || s.seen.source == nowhere && s.declared == nil {
		f.Stays = "it can't be moved"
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

// Forwarded takes the forwarder's answer to Forwardable. It must come before Questions.
func (r *Round) Forwarded(state *forward.State) {
	r.forwarding = *state
	for _, s := range r.services {
		outcome := state.Outcomes[string(s.key)]
		s.memory.Record.Forwarding, s.takenPorts = outcome.Memory, state.Taken
		s.notForwarded = whyNotForwarded(outcome, state.Err)
	}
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

// forwardNote ends the reason of a held service with what forwarding could do for it, or why it does not.
func (in *Input) forwardNote(s *service, hold follow.Hold) string {
	switch {
	case hold.Conflict != "":
		return ""
	case !in.Settings.Forwards:
		return "; or add a forward block, and the kernel passes the port on"
	case s.notForwarded != "":
		return "; it is not forwarded: " + s.notForwarded
	}
	return ""
}

func (s *service) forwarding() follow.Forwarding {
	return s.memory.Record.Forwarding.ForGuard(s.takenPorts)
}

// forwards returns those that carry the traffic of a service in this state: its own, and its sidecar's.
func (s *service) forwards(state State) (own, sidecars []follow.Forward) {
	for _, f := range s.memory.Record.Forwarding.Forwards {
		at := slices.IndexFunc(s.fields, func(field follow.TrackedField) bool {
			isThere := field.At == f.From.Addr() || field.Goal == f.From.Addr() && state != Held
			return isThere && slices.Contains(field.Ports(), f.From.Port())
		})
		switch {
		case at < 0 || !f.Answers:
		case s.fields[at].InSidecar() && s.seen.live.Sidecar != nil:
			sidecars = append(sidecars, f)
		default:
			own = append(own, f)
		}
	}
	return own, sidecars
}

const forwardCure = "grant CAP_NET_ADMIN with the drop-in /usr/share/readdress/net-admin.conf and restart readdress, on Linux 5.2 or later with nftables"

func (r *Round) diagnoseForwarding(d *Diagnosis) {
	switch state, enabled := r.forwarding, r.in.Settings.Forwards; {
	case state.Stranded:
		d.problem(Forwarding, forwardCure+"; or remove them with `sudo readdress unforward`", "the kernel has forwards that readdress can neither keep right nor remove: %v", state.Err)
	case state.Err != nil && len(state.Taken) > 0:
		d.problem(Forwarding, "see that no other program uses the link readdress0 or forward.route_table, and that the kernel has NAT in nftables; readdress keeps trying",
			"the forwards can't be put right: %v", state.Err)
	case state.Err != nil:
		d.warning(Forwarding, forwardCure, "nothing can be forwarded: %v", state.Err)
	case enabled:
		d.finding(Forwarding, "on, for workloads that listen on an old address alone")
	}
}

// diagnoseBound says beforehand what a change of address would cost without a forward block.
func (*Round) diagnoseBound(d *Diagnosis, decisions []Decision) {
	var bound []string
	for _, decision := range decisions {
		if at := decision.action.guard.Bound; at.IsValid() {
			bound = append(bound, fmt.Sprintf("%s (on %s)", decision.Key.ID(), at))
		}
	}
	if len(bound) > 0 {
		d.warning(BoundToAddress, "have them listen on all addresses (for Envoy: bind_address in proxy.config), or add a forward block",
			"these services listen on one address alone, so clients would lose them if it changed: %s", some(bound))
	}
}
