package cover

import (
	"context"
	"slices"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// A new agent syncs a service before the node's maintenance, and before its own if another token has set that.
// A barrier has the service's token, and so goes in the same request.

func barrierID(service string) string { return definition.BarrierPrefix + "maintenance:" + service }

func hasBarrier(in consul.Instance) bool {
	return slices.ContainsFunc(in.Checks, func(c consul.Check) bool { return c.CheckID == barrierID(in.ID) })
}

// Maintenance returns the IDs of those of the checks that are one, in order.
func Maintenance(checks []consul.Check) (ids []string) {
	for _, c := range checks {
		if definition.IsMaintenance(c.CheckID) {
			ids = append(ids, c.CheckID)
		}
	}
	slices.Sort(ids)
	return ids
}

// maintenanceOf returns the IDs of the checks that keep a service in maintenance.
func (n Node) maintenanceOf(in consul.Instance) []string {
	return Maintenance(slices.Concat(n.Agent.NodeChecks, in.Checks))
}

// Maintenance returns the IDs of the node's, and of its services'.
func (n Node) Maintenance() []string {
	checks := slices.Clone(n.Agent.NodeChecks)
	for _, in := range n.Agent.List {
		checks = append(checks, in.Checks...)
	}
	return Maintenance(checks)
}

// RaiseBarriers gives a fresh one to each service that is in maintenance, and that the catalog does not have so for sure.
func (n Node) RaiseBarriers(ctx context.Context) error {
	drained := slices.DeleteFunc(slices.Clone(n.Agent.List), func(in consul.Instance) bool { return !n.needsBarrier(in) })
	return each(drained, func(in consul.Instance) error {
		barrier := consul.Check{CheckID: barrierID(in.ID), ServiceID: in.ID, Name: "In maintenance while readdress restarts the agent"}
		return n.API.AddBarrier(ctx, barrier, in.Token)
	})
}

// LowerBarriers removes those that are no longer needed, and reports whether any may be left.
func (n Node) LowerBarriers(ctx context.Context) (someStay bool, err error) {
	var needless []consul.Removal
	for _, in := range n.Agent.List {
		switch {
		case !hasBarrier(in):
		case n.needsBarrier(in):
			someStay = true
		default:
			needless = append(needless, consul.Removal{ID: barrierID(in.ID), Token: in.Token})
		}
	}
	err = each(needless, func(barrier consul.Removal) error { return n.API.RemoveBarrier(ctx, barrier) })
	return someStay || err != nil, err
}

func (n Node) needsBarrier(in consul.Instance) bool {
	isMissing := func(id string) bool { return n.Catalog.Checks[id].IsHealthy() }
	return !n.IsTakenForSynced && slices.ContainsFunc(n.maintenanceOf(in), isMissing)
}
