// Package cover keeps the clients of a node's services from noticing a restart of its Consul agent.
//
// The goodbye deletes the node from the catalog, and the new agent puts it back piece by piece. A placeholder node has a
// copy of each healthy service meanwhile, and a barrier keeps each that is in maintenance from coming back without that.
// Each call compares the catalog with the agent, and keeps no memory, so that any daemon can go on from any other.
package cover

import (
	"context"
	"net/netip"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// writesAtOnce lets the servers commit several writes together.
const writesAtOnce = 16

// An API is the agent, and through it the catalog. *consul.Client is one.
type API interface {
	NodeAtLeader(ctx context.Context, name string) (consul.Node, error)
	RegisterPlaceholder(context.Context, consul.Placeholder) error
	PutInCatalog(ctx context.Context, node string, at netip.Addr, s definition.Service, checks []consul.Check) error
	PutCopy(context.Context, consul.Placeholder, definition.Service, consul.Check) error
	DropFromCatalog(ctx context.Context, node string, service consul.Removal) error
	AddBarrier(ctx context.Context, barrier consul.Check, token string) error
	RemoveBarrier(context.Context, consul.Removal) error
}

// A Node is the real one.
type Node struct {
	API API
	// Placeholder is as it should be. It has the node's name, and the address that the node is going to.
	Placeholder consul.Placeholder
	Agent       consul.Instances
	// Catalog is the node as the leader has it. It is zero while the agent is about to go, or gossip has yet to take
	// it, since the leader may then drop the node at any moment.
	Catalog consul.Node
	// IsTakenForSynced stands in for a Catalog that can't be read.
	IsTakenForSynced bool
	// MayFailLate says that a check's request to the lost address may be in flight. Its failure would overwrite a newer result.
	MayFailLate bool
}

// Restore writes some services to the catalog as the agent has them. The agent takes them for synced after a move that has
// failed, and when the leader has dropped the node late. And if its first sync fails, it tries again only after 15 to 30 s.
func (n Node) Restore(ctx context.Context, ids map[string]bool) error {
	// Only the agent may write the node's checks, and without one that is critical a service would pass.
	hidesFailure := slices.ContainsFunc(n.Agent.NodeChecks, func(c consul.Check) bool {
		return isCritical(c) && n.Catalog.Checks[c.CheckID].IsHealthy()
	})
	due := slices.DeleteFunc(slices.Clone(n.Agent.List), func(in consul.Instance) bool {
		wouldPass := hidesFailure && !slices.ContainsFunc(in.Checks, isCritical)
		return !ids[in.ID] || !in.IsMoved || in.IsOnLostAddress || wouldPass || n.Catalog.HealthIndex == 0
	})
	return each(due, func(in consul.Instance) error {
		return n.API.PutInCatalog(ctx, n.Placeholder.For, n.Catalog.Address, in.Service, in.Checks)
	})
}

func isCritical(c consul.Check) bool { return !c.IsHealthy() }

// each makes all the writes, though some fail, and returns one of the errors.
func each[T any](items []T, write func(T) error) error {
	var writes errgroup.Group
	writes.SetLimit(writesAtOnce)
	for _, item := range items {
		writes.Go(func() error { return write(item) })
	}
	return writes.Wait()
}
