package services

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services/internal/diagnose"
	"github.com/readdress/readdress/registrar/services/internal/health"
	"github.com/readdress/readdress/registrar/services/internal/plan"
	"github.com/readdress/readdress/registrar/services/internal/store"
)

// A Report is what the registrar knows, and what it makes of it.
type Report struct {
	Agent    Agent     `json:"agent"`
	Services []Service `json:"services"`
	// Checks holds the checks of the node that name an address of this host.
	Checks []Service `json:"checks"`
	// Problems and Warnings are left to the caller, which has other parts to ask too.
	Problems []problem.Problem `json:"problems"`
	// Warnings do not make NeedsLook true.
	Warnings []problem.Problem `json:"warnings"`
	// Setup holds what was looked at and found in order. The rest is in Problems.
	Setup []Finding `json:"setup"`
	// RecentMoves is oldest first, and is kept across restarts.
	RecentMoves []Move `json:"recent_moves"`
	// FormerAddresses are those that a binding had earlier, and that none has now.
	FormerAddresses []netip.Addr `json:"former_addresses,omitempty"`
	Totals          Totals       `json:"-"`
}

// Agent is the Consul agent as it was last seen.
type Agent struct {
	Address     string     `json:"address"`
	Reachable   bool       `json:"reachable"`
	Version     string     `json:"version,omitempty"`
	Node        string     `json:"node,omitempty"`
	NodeAddress netip.Addr `json:"node_address,omitzero"`
	DataDir     string     `json:"data_dir,omitempty"`
}

// These are the parts of a Report.
type (
	// A Service is the status of one service, or of one check of the node.
	Service = plan.Status
	// A State sums up a service.
	State = plan.State
	// A Kind says who registered it.
	Kind = plan.Kind
	// A Change is one field of a move.
	Change = plan.Change
	// A Finding is a part of the set-up that is in order.
	Finding = diagnose.Finding
	// A Move is one service's change of address.
	Move = store.Move
	// Totals counts since the start.
	Totals = health.Totals
)

// The states of a service.
const (
	Current   = plan.Current
	Pending   = plan.Pending
	Held      = plan.Held
	Contested = plan.Contested
	Failed    = plan.Failed
	Ignored   = plan.Ignored
)

// The kinds of service whose owners need readdress, or may be misled by it.
const (
	Proxied  = plan.KindProxied
	FromFile = plan.KindFile
)

// NeedsLook reports a problem, or a service that is neither current nor ignored.
func (r Report) NeedsLook() bool {
	needsLook := func(s Service) bool { return s.State.NeedsLook() }
	return len(r.Problems) > 0 || slices.ContainsFunc(r.Services, needsLook) || slices.ContainsFunc(r.Checks, needsLook)
}

// Report says how things stand now, in the middle of a move too. No list is nil, so none is null in JSON.
func (r *Registrar) Report() Report {
	state, setup, host := r.health.State(), r.current().setup, r.store.Host()
	report := Report{
		Services: []Service{}, Checks: []Service{}, Problems: []problem.Problem{}, Warnings: []problem.Problem{}, Setup: []Finding{},
		RecentMoves: append([]Move{}, r.store.Moves()...), FormerAddresses: host.Former(), Totals: state.Totals,
	}
	if setup == nil {
		return report
	}
	reachable := state.Answered && state.Outage(setup.agent) == nil
	report.Agent = Agent{setup.agent.Address, reachable, state.Info.Version, state.Info.Node, state.Info.Address, state.DataDir}
	if reachable {
		report.Setup = append(report.Setup, state.Diagnosis.Findings...)
	}
	report.Services, report.Checks = plan.Statuses(setup.plan, host, r.store.All())
	return report
}

// Problems returns all that is wrong with the agent's API, the bindings and the services.
func (r *Registrar) Problems() []problem.Problem {
	target := r.current()
	if target.setup == nil {
		return nil
	}
	list := r.health.State().Problems(target.setup.agent, target.host.Bindings)
	if err := r.store.SaveErr(); err != nil {
		list = append(list, problem.StateUnsaved.With(err))
	}
	return list
}

// A Listing is what the catalog should have of this node.
type Listing struct {
	// Addresses holds that of each service which the agent has listed, by ID.
	Addresses map[string]string
	// Healthy holds the IDs of the checks that are healthy, or were until a change.
	Healthy map[string]bool
	// Followed holds the IDs of the services that follow a binding.
	Followed map[string]bool
	// IsSettled says that no write is to come.
	IsSettled bool
	// IsCutOff says that a service is still on a lost address, or does not answer on its new one.
	IsCutOff bool
	// Vanished holds the IDs of the services that the agent has lost during a change. The catalog rightly
	// lacks them, but clients do not get all that they got before.
	Vanished []string
}

// Listing is known only while the agent answers.
func (r *Registrar) Listing() (_ Listing, known bool) {
	state, report := r.health.State(), r.Report()
	listing := Listing{Addresses: map[string]string{}, Healthy: map[string]bool{}, Followed: map[string]bool{}, IsSettled: true}
	listing.IsCutOff = slices.ContainsFunc(r.Problems(), func(p problem.Problem) bool { return p.HasCodeOf(problem.NotServed) })
	host := r.store.Host()
	for _, s := range report.Services {
		listing.Followed[s.ID] = s.State != Ignored
		if s.State == Pending {
			listing.IsSettled, listing.IsCutOff = false, listing.IsCutOff || host.IsLost(definition.ParseAddr(s.Address))
		}
	}
	for id, s := range state.Listed {
		listing.Addresses[id] = s.Address()
	}
	for k, m := range r.store.All() {
		if m.HasVanished() {
			listing.Vanished = append(listing.Vanished, k.ID())
			continue
		}
		for id := range m.Record.Checks {
			listing.Healthy[id] = true
		}
	}
	return listing, report.Agent.Reachable
}

// HasNomadClient reports that the agent has a service of a Nomad client or of one of its tasks.
func (r *Registrar) HasNomadClient() bool {
	for id := range r.health.State().Listed {
		if strings.HasPrefix(id, "_nomad-") && !strings.HasPrefix(id, "_nomad-server-") {
			return true
		}
	}
	return false
}
