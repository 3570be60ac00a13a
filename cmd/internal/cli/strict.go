package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/registrar/etcd"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

func (a *app) strictFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&a.strict, "strict", false, "exit 2 unless everything moves")
}

// planIsIncomplete reports that a plan, once carried out, would still need a look.
func planIsIncomplete(plan control.Status) bool {
	isDue := func(s services.Service) bool { return s.State == services.Pending && len(s.Changes) > 0 }
	plan.Services = slices.DeleteFunc(slices.Clone(plan.Services), isDue)
	plan.Checks = slices.DeleteFunc(slices.Clone(plan.Checks), isDue)
	plan.Keys = slices.DeleteFunc(slices.Clone(plan.Keys), func(k etcd.Status) bool { return k.State == etcd.Pending && len(k.Changes) > 0 })
	return moveIsIncomplete(plan)
}

// moveIsIncomplete is stricter than `status`, to which these are warnings: an allocation on an address that still
// works, and a new address that reaches no server. But it lets a service wait for the agent, whose move is the next step.
func moveIsIncomplete(status control.Status) bool {
	waitsForAgent := func(s services.Service) bool { return s.WaitsForAgent && len(s.Changes) == 0 }
	if slices.ContainsFunc(status.Services, waitsForAgent) && !slices.ContainsFunc(status.Warnings, hasCodeOf(problem.AgentWouldStick)) {
		status.Services = slices.DeleteFunc(slices.Clone(status.Services), waitsForAgent)
		status.Problems = slices.DeleteFunc(slices.Clone(status.Problems), hasCodeOf(problem.Inherited))
	}
	return status.NeedsLook() || slices.ContainsFunc(status.Warnings, hasCodeOf(problem.AllocationFixed, problem.WrongNetwork))
}

func hasCodeOf(kinds ...problem.Kind) func(problem.Problem) bool {
	return func(p problem.Problem) bool { return slices.ContainsFunc(kinds, p.HasCodeOf) }
}
