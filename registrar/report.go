package registrar

import (
	"net/netip"
	"time"

	"github.com/readdress/readdress/registrar/internal/health"
	"github.com/readdress/readdress/registrar/internal/plan"
	"github.com/readdress/readdress/registrar/internal/store"
)

// A Report is what the registrar knows, and what it makes of it.
type Report struct {
	Agent    Agent     `json:"agent"`
	Services []Service `json:"services"`
	// Checks holds the checks of the node that name an address of this host.
	Checks   []Service `json:"checks"`
	Problems []Problem `json:"problems"`
	// Warnings is harm that a change would bring, or something untidy. Unlike Problems, they do not make NeedsLook true.
	Warnings []Problem `json:"warnings"`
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

// A Kind says where a service's definition comes from.
type Kind string

// The kinds of service.
const (
	KindDeclared Kind = "declared" // our configuration
	KindAdopted  Kind = "adopted"  // the agent's data_dir
	KindProxied  Kind = "proxied"  // its owner's request to the proxy
	KindFile     Kind = "file"     // the agent's configuration files
)

// A Service is the status of one service, or of one check of the node.
type Service struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Kind    Kind   `json:"kind"`
	Address string `json:"address"`
	State   State  `json:"state"`
	// Reason says why, and for a state that needs a look, what to do.
	Reason string `json:"reason"`
	// OwnerAddress is the address that the proxy shows the owner, where that is not the registered one.
	OwnerAddress string `json:"owner_address,omitempty"`
	// PinnedTo is the interface that the service was put on on purpose.
	PinnedTo string `json:"pinned_to,omitempty"`
	// Allocation is the ID of the Nomad allocation that the service belongs to.
	Allocation string `json:"allocation,omitempty"`
	// Job is that allocation's job. The registrar leaves it to a caller that can ask Nomad.
	Job string `json:"job,omitempty"`
	// Changes is what a move would rewrite, or would if it were not held back.
	Changes []Change `json:"changes,omitempty"`
	// Forwards holds the ports that the kernel passes on to it, or would after a move that is pending.
	Forwards []Forward `json:"forwards,omitempty"`
}

// A Change is one field of a move. From is empty for a field that is new, and To for one that goes.
type Change struct {
	Field string `json:"field"`
	From  string `json:"from"`
	To    string `json:"to"`
}

// A Problem is something beside a service's state that needs a look.
type Problem struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	Cure    string `json:"cure"`
}

// The codes of the registrar's problems, in the order in which a Report has them.
const (
	AgentAddressGone = health.AgentAddressGone
	AgentUnreachable = health.AgentUnreachable
	NoAddress        = health.NoAddress
	StateUnsaved     = health.StateUnsaved
	NotServed        = plan.NotServed
	CheckCritical    = plan.CheckCritical
	CheckStale       = plan.CheckStale
	AddressGone      = plan.AddressGone
	ACL              = plan.ACL
	DataDir          = plan.DataDir
	ConfigDirs       = plan.ConfigDirs
	Inherited        = plan.Inherited
	NomadDirect      = plan.NomadDirect
	// NotForwarding is a warning while no forward is at stake.
	NotForwarding = plan.Forwarding
)

// The codes of the registrar's warnings.
const (
	TooSlow        = plan.TooSlow
	BoundToAddress = plan.BoundToAddress
	StaleFile      = plan.StaleFile
	Reverting      = plan.Reverting
	Duplicate      = plan.Duplicate
	Unwatched      = health.Unwatched
)

// A Finding is a part of the set-up that is in order.
type Finding struct {
	Topic  string `json:"topic"`
	Detail string `json:"detail"`
}

// A Move is one service's change of address.
type Move struct {
	Time  time.Time `json:"time"`
	ID    string    `json:"id"`
	From  string    `json:"from"`
	To    string    `json:"to"`
	Cause string    `json:"cause"`
	// TookSeconds runs from the cause to the agent's answer.
	TookSeconds float64 `json:"took_seconds"`
}

// Totals counts since the start.
type Totals struct {
	Moves, AgentErrors, WriteErrors int
	// LastSync is when the agent was last compared in full. It is zero before the first time.
	LastSync time.Time
}

// NeedsLook reports a problem, or a service that is neither current nor ignored.
func (r Report) NeedsLook() bool {
	for _, list := range [][]Service{r.Services, r.Checks} {
		for _, s := range list {
			if s.State != Current && s.State != Ignored {
				return true
			}
		}
	}
	return len(r.Problems) > 0
}

// Report says how things stand now, in the middle of a move too.
func (r *Registrar) Report() Report {
	state := r.health.State()
	report := Report{Services: []Service{}, Checks: []Service{}, Problems: []Problem{}, Warnings: []Problem{}, Setup: []Finding{}, Totals: Totals(state.Totals)}
	report.RecentMoves = convert(r.store.Moves(), func(m store.Move) Move { return Move(m) })
	setup, host := r.current().setup, r.store.Host()
	if setup == nil {
		return report
	}
	reachable := state.Answered && state.Outage(setup.agent) == nil
	report.Agent = Agent{setup.agent.Address, reachable, state.Info.Version, state.Info.Node, state.Info.Address, state.DataDir}
	report.FormerAddresses = host.Former()
	asProblem := func(p plan.Problem) Problem { return Problem(p) }
	report.Problems = convert(state.Problems(setup.agent, host, r.store.SaveErr()), asProblem)
	report.Warnings = convert(state.Warnings(), asProblem)
	if reachable {
		report.Setup = convert(state.Diagnosis.Findings, func(f plan.Finding) Finding { return Finding(f) })
	}
	services, checks := plan.Statuses(setup.plan, host, r.store.All())
	report.Services, report.Checks = convert(services, asService), convert(checks, asService)
	return report
}

func asService(s plan.Status) Service {
	service := Service{
		ID: s.ID, Name: s.Name, Kind: Kind(s.Kind), Address: s.Address, State: State(s.State), Reason: s.Reason,
		OwnerAddress: s.OwnerAddress, PinnedTo: s.PinnedTo, Allocation: plan.AllocationOf(s.ID),
	}
	for _, c := range s.Changes {
		service.Changes = append(service.Changes, Change(c))
	}
	for _, f := range s.Forwards {
		service.Forwards = append(service.Forwards, asForward(f))
	}
	return service
}

// convert never returns nil, so that JSON has an empty list.
func convert[From, To any](list []From, one func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = one(item)
	}
	return converted
}
