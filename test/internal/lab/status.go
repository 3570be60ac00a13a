package lab

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
)

// The states of a service.
const (
	Current   = "current"
	Pending   = "pending"
	Held      = "held"
	Contested = "contested"
	Failed    = "failed"
	Ignored   = "ignored"
)

// Status is what `readdress status --json` and `plan --json` print. It is
// spelled out here, not imported, so that a change to the format fails a test.
type Status struct {
	Exit int `json:"-"`

	Version string
	Agent   struct {
		Address, Version, Node string
		Reachable              bool
		NodeAddress            string `json:"node_address"`
		DataDir                string `json:"data_dir"`
	}
	Bindings    []Binding
	Services    []Service
	Checks      []Service
	Problems    []Problem
	Warnings    []Problem
	Setup       []struct{ Topic, Detail string }
	RecentMoves []Move `json:"recent_moves"`
}

// A Binding is a selector and what it resolves to.
type Binding struct {
	Name, Interface, Selector, Reason string
	Addresses                         []string
}

// A Service is the verdict on a service or a node-level check.
type Service struct {
	ID, Name, Kind, Address, State, Reason string
	Allocation, Job                        string

	OwnerAddress string `json:"owner_address"`
	PinnedTo     string `json:"pinned_to"`
	Changes      []Change
	Forwards     []Forward
}

// A Change is one field that a move rewrites.
type Change struct{ Field, From, To string }

// A Forward is a port that the kernel passes on.
type Forward struct{ Protocol, From, To, Replaces string }

// A Problem is something for the operator to look at.
type Problem struct{ Code, Message, Cure string }

// A Move is a service's change of address.
type Move struct {
	Time                time.Time
	ID, From, To, Cause string
	TookSeconds         float64 `json:"took_seconds"`
}

// Service returns the service with this ID, or the zero value.
func (s Status) Service(id string) Service {
	return find(s.Services, func(service Service) bool { return service.ID == id })
}

// Check returns the node-level check with this ID, or the zero value.
func (s Status) Check(id string) Service {
	return find(s.Checks, func(check Service) bool { return check.ID == id })
}

// Binding returns the binding with this name, or the zero value.
func (s Status) Binding(name string) Binding {
	return find(s.Bindings, func(binding Binding) bool { return binding.Name == name })
}

// Problem returns the first problem with this code, or the zero value.
func (s Status) Problem(code string) Problem {
	return find(s.Problems, func(problem Problem) bool { return problem.Code == code })
}

// Warning returns the first warning with this code, or the zero value.
func (s Status) Warning(code string) Problem {
	return find(s.Warnings, func(warning Problem) bool { return warning.Code == code })
}

func find[E any](list []E, matches func(E) bool) (found E) {
	if i := slices.IndexFunc(list, matches); i >= 0 {
		return list[i]
	}
	return found
}

// Status runs `readdress status`. That causes a sync, so to show that an event
// alone causes a move, wait on Consul instead.
func (d *Daemon) Status() Status {
	d.host.Helper()
	return d.report("status")
}

// Plan runs `readdress plan`.
func (d *Daemon) Plan(args ...string) Status {
	d.host.Helper()
	return d.report("plan", args...)
}

func (d *Daemon) report(command string, args ...string) Status {
	d.host.Helper()
	result := d.CLI(command, append(args, "--json")...)
	status := Status{Exit: result.Exit}
	require.NoError(d.host, json.Unmarshal([]byte(result.Stdout), &status), "%s printed: %s", command, result.Output())
	return status
}

// WaitStatus waits for a status that passes check, and returns it.
func (d *Daemon) WaitStatus(check func(t require.TestingT, status Status)) (status Status) {
	d.host.Helper()
	d.host.Eventually(func(t require.TestingT) {
		status = d.Status()
		check(t, status)
	})
	return status
}

// WaitState waits until status gives a service this state.
func (d *Daemon) WaitState(id, state string) Service {
	d.host.Helper()
	return d.WaitStatus(func(t require.TestingT, status Status) {
		require.Equal(t, state, status.Service(id).State, "the state of %q in %+v", id, status)
	}).Service(id)
}

// WaitProblem waits until status reports a problem with this code.
func (d *Daemon) WaitProblem(code string) Problem {
	d.host.Helper()
	return d.WaitStatus(func(t require.TestingT, status Status) {
		require.NotZero(t, status.Problem(code), "no problem %q in %+v", code, status)
	}).Problem(code)
}

// WaitWarning waits until status reports a warning with this code.
func (d *Daemon) WaitWarning(code string) Problem {
	d.host.Helper()
	return d.WaitStatus(func(t require.TestingT, status Status) {
		require.NotZero(t, status.Warning(code), "no warning %q in %+v", code, status)
	}).Warning(code)
}

// WaitHealthy waits until status exits 0.
func (d *Daemon) WaitHealthy() Status {
	d.host.Helper()
	return d.WaitStatus(func(t require.TestingT, status Status) {
		require.Zero(t, status.Exit, "the exit status with %+v", status)
	})
}
