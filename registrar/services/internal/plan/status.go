package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/follow"
)

// A State sums up a service.
type State string

// The states of a service. All but Current and Ignored need a look.
const (
	Current   State = "current"   // it follows, and is on the current address
	Pending   State = "pending"   // it is about to be written, or waits for an address or the agent
	Held      State = "held"      // it answers only on another address that still works
	Contested State = "contested" // its owner would undo a move
	Failed    State = "failed"    // it can't be written
	Ignored   State = "ignored"   // it follows no binding
)

// NeedsLook is false for Current and Ignored.
func (s State) NeedsLook() bool { return s != Current && s != Ignored }

// IsTrouble reports a state that does not end by itself.
func (s State) IsTrouble() bool { return s == Held || s == Contested || s == Failed }

// A Kind says where a service's definition comes from.
type Kind string

// The kinds of service.
const (
	KindDeclared Kind = "declared" // our configuration
	KindAdopted  Kind = "adopted"  // the agent's data_dir
	KindProxied  Kind = "proxied"  // its owner's request to the proxy
	KindFile     Kind = "file"     // the agent's configuration files
)

// A Status is what `status` and `plan` show of one service, or of one check of the node.
type Status struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Kind    Kind   `json:"kind"`
	Address string `json:"address"`
	State   State  `json:"state"`
	// Reason says why, and for a state that needs a look, what to do. Where it says both, Why and Cure are its halves.
	Reason string `json:"reason"`
	Why    string `json:"why,omitempty"`
	Cure   string `json:"cure,omitempty"`
	// OwnerAddress is the address that the proxy shows the owner, where that is not the registered one.
	OwnerAddress string `json:"owner_address,omitempty"`
	// PinnedTo is the interface that the service was put on on purpose.
	PinnedTo string `json:"pinned_to,omitempty"`
	// Allocation is the ID of the Nomad allocation that the service belongs to.
	Allocation string `json:"allocation,omitempty"`
	// Job is that allocation's job. The registrar leaves it to a caller that can ask Nomad.
	Job string `json:"job,omitempty"`
	// WaitsForAgent says that it has no address of its own, and moves when the agent leaves one that still works.
	WaitsForAgent bool `json:"waits_for_agent,omitempty"`
	// Changes is what a move would rewrite, or would if it were not held back.
	Changes []Change `json:"changes,omitempty"`
	// Forwards holds the ports that the kernel passes on to it, or would after a move that is pending.
	Forwards []Forward `json:"forwards,omitempty"`
}

func (s Status) with(v verdict) Status {
	s.State, s.Reason, s.Why, s.Cure = v.state, v.why, "", ""
	if v.cure != "" {
		s.Reason, s.Why, s.Cure = v.why+"; "+v.cure, v.why, v.cure
	}
	return s
}

// Label names the service for a person.
func (s Status) Label() string { return ServiceLabel(s.ID, s.Name) }

// ServiceLabel names a service for a person. The ID that Nomad gives one is too long to read.
func ServiceLabel(id, name string) string {
	if allocation := AllocationOf(id); allocation != "" && name != "" {
		return fmt.Sprintf("%s in allocation %.8s", name, allocation)
	}
	return id
}

// WouldFailToMove reports a service that is well where it is, and that the next change of address would strand.
func (s Status) WouldFailToMove() bool { return s.State == Current && s.Cure != "" }

// A Change is one field of a move. From is empty for a field that is new, and To for one that goes.
type Change struct {
	Field string `json:"field"`
	From  string `json:"from"`
	To    string `json:"to"`
}

// A Forward is a port that the kernel passes on to a workload which does not listen there.
type Forward struct {
	Protocol netwatch.Protocol `json:"protocol"`
	// From is on the service's address, and To is the workload's socket or its container.
	From netip.AddrPort `json:"from"`
	To   netip.AddrPort `json:"to"`
	// Replaces is the port on the old address, which the workload is bound to or was published on.
	Replaces netip.AddrPort `json:"replaces"`
}

// statuses returns the status of s, and that of its sidecar. A check of the node that follows nothing has none.
func (s service) statuses(v verdict, changes []Change) []Status {
	live, ties := s.live, s.memory.Record.Ties
	if s.key.IsCheck() && len(ties) == 0 && v.state == Ignored {
		return nil
	}
	status := Status{ID: s.key.ID(), Name: s.name(), Kind: s.kind, Address: live.Address(), Allocation: AllocationOf(s.key.ID()), Changes: changes}.with(v)
	status.WaitsForAgent = s.inherited.waitsForAgent()
	if s.key.IsCheck() {
		for _, f := range s.addressFields {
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
	var sidecars []Forward
	status.Forwards, sidecars = s.forwards(v.state)
	if live.Sidecar == nil {
		return []Status{status}
	}
	v.why = fmt.Sprintf("sidecar of %s: %s", live.ID, v.why)
	sidecar := status.with(v)
	sidecar.ID, sidecar.Name, sidecar.Address, sidecar.Changes = live.Sidecar.ID, live.Sidecar.Name(), live.Sidecar.Address(), nil
	sidecar.Forwards = sidecars
	return []Status{status, sidecar}
}

func (s tracked) name() string {
	switch {
	case s.declared != nil:
		return s.declared.block.Service.Name()
	case s.key.IsCheck() && len(s.listed) > 0:
		return s.listed[0].Name
	default:
		return s.live.Name()
	}
}

// Statuses returns the last decisions, sorted by ID, for a host and settings that may have changed since.
func Statuses(settings Settings, host follow.Host, memory map[Key]Memory) (services, checks []Status) {
	services, checks = []Status{}, []Status{}
	for k, m := range memory {
		for _, status := range m.Statuses {
			if status.State == Current && !host.Arrived(m.Record.Ties) {
				status = status.with(verdict{state: Pending, why: "to be moved as soon as Consul answers"})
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
