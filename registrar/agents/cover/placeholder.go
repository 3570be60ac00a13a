package cover

import (
	"context"
	"errors"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// ErrNameTaken says that a node with the placeholder's name is somebody else's. It is never written or deleted.
var ErrNameTaken = errors.New("another node has the placeholder's name")

// ReadPlaceholder returns the placeholder as the catalog has it, or zero.
func ReadPlaceholder(ctx context.Context, agent API, node string) (consul.Node, error) {
	found, err := agent.NodeAtLeader(ctx, consul.PlaceholderName(node))
	if err == nil && found.Address.IsValid() && found.Meta[consul.PlaceholderMark] != node {
		return consul.Node{}, ErrNameTaken
	}
	return found, err
}

// RemovePlaceholder takes what ReadPlaceholder has returned.
func (n Node) RemovePlaceholder(ctx context.Context, present consul.Node) error {
	if !present.Address.IsValid() {
		return nil
	}
	return n.API.DropFromCatalog(ctx, consul.PlaceholderName(n.Placeholder.For), consul.Removal{})
}

// Copy brings the placeholder up to date, given what ReadPlaceholder has returned. It gets a copy of each service that
// clients should have, and that the catalog does not give them by itself. Copy reports whether there is any.
func (n Node) Copy(ctx context.Context, present consul.Node) (stands bool, err error) {
	name := consul.PlaceholderName(n.Placeholder.For)
	var lacking []consul.Instance
	var surplus []consul.Removal
	isWanted, passes := map[string]bool{}, n.passing()
	for _, in := range n.Agent.List {
		address, isThere := present.Services[in.ID]
		isWanted[in.ID] = n.shouldPass(in) && (!passes[in.ID] || isThere && (n.MayFailLate || in.MayFailLate))
		switch {
		case isWanted[in.ID] && (address != in.Address() || present.Checks[copyCheck(in).CheckID].Status != in.Health):
			lacking = append(lacking, in)
		case !isWanted[in.ID] && isThere:
			surplus = append(surplus, consul.Removal{ID: in.ID, Token: in.Token})
		}
		stands = stands || isWanted[in.ID]
	}
	if !stands {
		return false, n.RemovePlaceholder(ctx, present)
	}
	for id := range present.Services {
		if _, isOnAgent := isWanted[id]; !isOnAgent {
			surplus = append(surplus, consul.Removal{ID: id})
		}
	}

	dropErr := each(surplus, func(gone consul.Removal) error { return n.API.DropFromCatalog(ctx, name, gone) })
	if present.Address != n.Placeholder.Address || n.Placeholder.IsSwept && present.HealthIndex == 0 {
		if err := n.API.RegisterPlaceholder(ctx, n.Placeholder); err != nil {
			return true, err
		}
	}
	return true, errors.Join(dropErr, each(lacking, func(in consul.Instance) error { return n.copyOne(ctx, in) }))
}

func (n Node) copyOne(ctx context.Context, in consul.Instance) error {
	err := n.API.PutCopy(ctx, n.Placeholder, in.Service, copyCheck(in))
	if err != nil || !in.IsOnLostAddress {
		return err
	}
	// Clients would be sent to the lost address too, until the goodbye.
	return n.API.DropFromCatalog(ctx, n.Placeholder.For, consul.Removal{ID: in.ID, Token: in.Token})
}

// copyCheck sums up a service's checks, and the node's.
func copyCheck(in consul.Instance) consul.Check {
	return consul.Check{
		CheckID: definition.BarrierPrefix + "copy:" + in.ID, ServiceID: in.ID, Status: in.Health,
		Name: "Health before readdress restarted the agent",
	}
}

// shouldPass reports a service that clients are to be sent to.
func (n Node) shouldPass(in consul.Instance) bool {
	isBarred := slices.ContainsFunc(in.Checks, func(c consul.Check) bool { return definition.IsBarrier(c.CheckID) })
	return in.Health != api.HealthCritical && !in.IsCutOff && len(n.maintenanceOf(in)) == 0 && !isBarred
}

// passing returns the services that the catalog has as healthy where they belong, if the agent is not about to say otherwise.
func (n Node) passing() map[string]bool {
	fails := func(c consul.Check) bool { return !c.IsHealthy() || !n.Catalog.Checks[c.CheckID].IsHealthy() }
	if !n.Catalog.IsAliveOn(n.Placeholder.Address) || slices.ContainsFunc(n.Agent.NodeChecks, fails) {
		return nil
	}
	passes := map[string]bool{}
	for _, in := range n.Agent.List {
		address, isListed := n.Catalog.Services[in.ID]
		passes[in.ID] = isListed && address == in.Address() && !slices.ContainsFunc(in.Checks, fails)
	}
	for _, id := range n.Catalog.Critical { // the agent may not list such a check, while its service is registered again
		delete(passes, n.Catalog.Checks[id].ServiceID)
	}
	return passes
}
