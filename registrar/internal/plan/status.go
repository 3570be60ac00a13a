package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// A State sums up a service. The registrar's own State documents each.
type State string

// The states.
const (
	Current   State = "current"
	Pending   State = "pending"
	Held      State = "held"
	Contested State = "contested"
	Failed    State = "failed"
	Ignored   State = "ignored"
)

// IsTrouble reports a state that does not end by itself.
func (s State) IsTrouble() bool { return s == Held || s == Contested || s == Failed }

// A Kind says where a service's definition comes from.
type Kind string

// The kinds.
const (
	KindDeclared Kind = "declared"
	KindAdopted  Kind = "adopted"
	KindProxied  Kind = "proxied"
	KindFile     Kind = "file"
)

// A Status is what `status` and `plan` show of a service. The registrar's Service documents the fields.
type Status struct {
	ID, Name               string
	Kind                   Kind
	Address                string
	State                  State
	Reason                 string
	OwnerAddress, PinnedTo string
	Changes                []Change
	Forwards               []follow.Forward
}

// A Change is one field of a move.
type Change struct{ Field, From, To string }

// statuses returns the status of s, and that of its sidecar. A check of the node that follows nothing has none.
func (s *service) statuses(state State, reason string, changes []Change) []Status {
	live, ties := s.seen.live, s.memory.Record.Ties
	if s.key.IsCheck() && len(ties) == 0 && state == Ignored {
		return nil
	}
	status := Status{ID: s.key.ID(), Name: s.name(), Kind: s.kind, Address: live.Address(), State: state, Reason: reason, Changes: changes}
	if s.key.IsCheck() {
		for _, f := range s.seen.fields {
			status.Address = f.Host
		}
	}
	for _, path := range ties.Paths() {
		t := ties[path]
		status.PinnedTo = cmp.Or(status.PinnedTo, t.Pin)
		if s.owner.usesProxy && t.Displaced() {
			status.OwnerAddress = cmp.Or(status.OwnerAddress, t.Origin, "(none)")
		}
	}
	var sidecars []follow.Forward
	status.Forwards, sidecars = s.forwards(state)
	if live.Sidecar == nil {
		return []Status{status}
	}
	sidecar := status
	sidecar.ID, sidecar.Name, sidecar.Address, sidecar.Changes = live.Sidecar.ID, live.Sidecar.Name(), live.Sidecar.Address(), nil
	sidecar.Forwards = sidecars
	sidecar.Reason = fmt.Sprintf("sidecar of %s: %s", live.ID, reason)
	return []Status{status, sidecar}
}

func (s *service) name() string {
	switch {
	case s.declared != nil:
		return s.declared.block.Service.Name()
	case s.key.IsCheck() && len(s.seen.checks) > 0:
		return s.seen.checks[0].Name
	default:
		return s.seen.live.Name()
	}
}

// Statuses returns the last decisions, sorted by ID, for a host and settings that may have changed since.
func Statuses(settings Settings, host follow.Host, memory map[Key]Memory) (services, checks []Status) {
	for k, m := range memory {
		for _, status := range m.Statuses {
			if status.State == Current && !host.Arrived(m.Record.Ties) {
				status.State, status.Reason = Pending, "to be moved as soon as Consul answers"
			}
			if k.IsCheck() {
				checks = append(checks, status)
			} else {
				services = append(services, status)
			}
		}
	}
	for id, d := range settings.Declared {
		if memory[ServiceKey(id)].Statuses == nil {
			services = append(services, Status{ID: id, Name: d.Service.Name(), Kind: KindDeclared, State: Pending, Reason: "to be registered as soon as Consul answers"})
		}
	}
	for _, list := range [][]Status{services, checks} {
		slices.SortFunc(list, func(a, b Status) int { return cmp.Compare(a.ID, b.ID) })
	}
	return services, checks
}

// changes lists the address fields in which from and to differ.
func changes(from []definition.Field, to definition.Service) (list []Change) {
	was := map[string]string{}
	for _, f := range from {
		was[f.Path] = f.Shown()
	}
	for _, f := range to.Fields() {
		if f.Shown() != was[f.Path] {
			list = append(list, Change{f.Path, was[f.Path], f.Shown()})
		}
	}
	return list
}
