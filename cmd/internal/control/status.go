// Package control is the protocol between the daemon and the commands that ask
// it things: HTTP and JSON, on a socket in state_dir that only its owner can use.
package control

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/cmd/internal/history"
	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/etcd"
	"github.com/readdress/readdress/registrar/services"
)

// Status is what `status` and `plan` show.
type Status struct {
	Version  string    `json:"version"`
	Bindings []Binding `json:"bindings"`
	services.Report
	// Keys holds those in etcd that are ours, or that name a lost address.
	Keys []etcd.Status `json:"etcd_keys,omitempty"`
	// WithoutConsul says that there is no Consul agent, and that the config asks for none.
	WithoutConsul bool `json:"without_consul,omitempty"`
	// Launch says how the Consul agent was started.
	Launch     agents.Launch   `json:"agent_launch,omitzero"`
	LastChange *history.Change `json:"last_change,omitempty"`
}

// A Binding is a binder.Binding as it is shown.
type Binding struct {
	Name      string       `json:"name"`
	Interface string       `json:"interface"`
	Selector  string       `json:"selector"`
	Addresses []netip.Addr `json:"addresses"`
	Reason    string       `json:"reason"`
}

// NewStatus puts the parts together. No list is nil, so none is null in JSON.
func NewStatus(version string, bindings []binder.Binding, report services.Report) Status {
	report.Services, report.Checks = orEmpty(report.Services), orEmpty(report.Checks)
	report.Problems, report.Warnings = orEmpty(report.Problems), orEmpty(report.Warnings)
	report.RecentMoves = orEmpty(report.RecentMoves)
	s := Status{Version: version, Bindings: []Binding{}, Report: report}
	var findings []services.Finding
	if s.Agent.Reachable {
		findings = append(findings, services.Finding{Topic: "agent", Detail: describe(s.Agent)})
	}
	for _, b := range bindings {
		s.Bindings = append(s.Bindings, NewBinding(b))
		if b.Interface != "" {
			findings = append(findings, services.Finding{Topic: InterfaceTopic, Detail: b.Interface + " is up, and has an address for the binding " + b.Name})
		}
	}
	s.Setup = append(orEmpty(findings), report.Setup...)
	return s
}

// InterfaceTopic is that of the findings which repeat Bindings.
const InterfaceTopic = "interface"

func describe(agent services.Agent) string {
	text := agent.Address
	if agent.Node != "" {
		text += fmt.Sprintf(", Consul %s, node %s", agent.Version, agent.Node)
	}
	if agent.NodeAddress.IsValid() {
		text += " at " + agent.NodeAddress.String()
	}
	return text
}

// NewBinding converts b.
func NewBinding(b binder.Binding) Binding {
	return Binding{b.Name, b.Interface, b.Selector, b.Addresses(), b.Reason}
}

func orEmpty[E any](list []E) []E {
	if list == nil {
		return []E{}
	}
	return list
}

// Unbound returns the bindings that resolve to nothing.
func (s Status) Unbound() []Binding {
	return slices.DeleteFunc(slices.Clone(s.Bindings), func(b Binding) bool { return len(b.Addresses) > 0 })
}

// NeedsLook reports that `status` exits 2, and that /healthz fails.
func (s Status) NeedsLook() bool {
	return s.Report.NeedsLook() || len(s.Unbound()) > 0 || slices.ContainsFunc(s.Keys, func(k etcd.Status) bool { return k.State.NeedsLook() })
}

// KeyRows returns the keys as services, for the code that shows and counts both alike.
func (s Status) KeyRows() (rows []services.Service) {
	for _, k := range s.Keys {
		row := services.Service{
			ID: k.ID, Name: k.Name, Kind: services.Kind(k.Kind), Address: k.Address,
			State: services.State(k.State), Reason: k.Reason, Why: k.Why, Cure: k.Cure,
		}
		for _, c := range k.Changes {
			row.Changes = append(row.Changes, services.Change(c))
		}
		rows = append(rows, row)
	}
	return rows
}

// Count returns how many of a list are in this state.
func Count(list []services.Service, state services.State) (n int) {
	for _, service := range list {
		if service.State == state {
			n++
		}
	}
	return n
}
