package agents

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

// servedTimeout keeps a call on a connection that has died from hiding the end of an outage.
const servedTimeout = 1500 * time.Millisecond

var errServersHidden = errors.New("readdress's token may not ask how the Consul servers see this node")

// AgentAddress returns the address that the Consul agent last said it had.
func (n *Node) AgentAddress() netip.Addr {
	known, _ := n.watcher.Known()
	return known.Agent.Address
}

// IsServed reports that a server has the node alive, its services on addresses that work, and no check critical that was
// healthy. Unlike the watcher's look it changes nothing and starts no sync, so it may be asked several times a second.
func (n *Node) IsServed(ctx context.Context, host binder.Host) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, servedTimeout)
	defer cancel()
	isServed, err := n.isServed(ctx, host)
	if consul.IsDenied(err) {
		return false, errServersHidden
	}
	return isServed, nil
}

func (n *Node) isServed(ctx context.Context, host binder.Host) (bool, error) {
	client, state := n.input.Load().Consul, n.consul.Memory().State
	// The catalog takes a new agent's word even while gossip refuses it, and fails the node some seconds later.
	mayBeRefused := state.Phase == restart.Refused || state.Phase == restart.Joining && !state.Move.HasPeers
	if client == nil || state.Phase == restart.Leaving || state.Phase == restart.Starting || mayBeRefused {
		return false, nil
	}
	isLost := func(address string) bool {
		addr, _ := netip.ParseAddr(address)
		return host.Follows(addr) && !host.Network.Works(addr)
	}
	followed := slices.DeleteFunc(n.opts.Registrar.Report().Services, func(s services.Service) bool { return s.State == services.Ignored })
	isDue := func(s services.Service) bool { return s.State == services.Pending && isLost(s.Address) }
	isCutOff := func(p problem.Problem) bool { return p.HasCodeOf(problem.NotServed) }
	if slices.ContainsFunc(followed, isDue) || slices.ContainsFunc(n.opts.Registrar.Problems(), isCutOff) {
		return false, nil
	}

	known, _ := n.watcher.Known()
	agent, err := client.Self(ctx)
	known.Agent = agent
	// For some seconds the servers still take a stranded agent for alive.
	if err != nil || agent.Status > consul.Alive || known.Stranded(host).IsValid() {
		return false, err
	}

	listing, _ := n.opts.Registrar.Listing()
	checks, err := client.Checks(ctx)
	if err != nil {
		return false, err
	}
	for id, check := range checks {
		if listing.Healthy[id] && !check.IsHealthy() { // the catalog may have yet to hear of it
			return false, nil
		}
	}
	node, err := client.Node(ctx, agent.Node)
	if err != nil || !node.IsAliveOn(agent.Address) || slices.ContainsFunc(node.Critical, func(id string) bool { return listing.Healthy[id] }) {
		return false, err
	}
	isOut := func(s services.Service) bool {
		_, isOnAgent := listing.Addresses[s.ID]
		address, isInCatalog := node.Services[s.ID]
		return isOnAgent && (!isInCatalog || isLost(address))
	}
	return !slices.ContainsFunc(followed, isOut), nil
}
