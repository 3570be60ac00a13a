// Package cluster finds out how the rest of the Consul cluster sees this node.
package cluster

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/consul"
)

const (
	// peersLast is how long a list of servers is trusted that only a server could give.
	peersLast = 10 * time.Minute
	// mostMembers is enough for one of them to be up. Gossip brings the rest.
	mostMembers = 8
)

// Known is what was last seen. It stands in for an agent that hangs or is stopped, and holds no token.
type Known struct {
	Agent consul.Info `json:"agent,omitzero"`
	// Instance is the start of the agent that said so, as launch.Listener gives it.
	Instance uint32 `json:"instance,omitempty"`
	// Local is the agent's address once that has been seen on this host. One behind NAT never is.
	Local netip.Addr `json:"local,omitzero"`
	// DeniesLeave says that our token may not make the agent say goodbye.
	DeniesLeave bool `json:"denies_leave,omitempty"`
	// HealthIndex and JoinIndex are the node's last that were not zero.
	HealthIndex uint64 `json:"health_index,omitempty"`
	JoinIndex   uint64 `json:"join_index,omitempty"`

	// The rest is kept from before a loss of the address: a cluster that has shrunk since is not a small one.

	// Members holds the other servers, or for a lone server some of its clients.
	Members []consul.Member `json:"members,omitempty"`
	IsLone  bool            `json:"is_lone,omitempty"`
	// Raft is read only for a server that has peers and may be moved. RaftError is why that has failed.
	Raft      consul.Raft `json:"raft,omitzero"`
	RaftError string      `json:"raft_error,omitempty"`

	// peersAt is when Members came from a server, for a token that may not see other nodes.
	peersAt time.Time
}

// HasPeers reports a server that is not lone.
func (k Known) HasPeers() bool { return k.Agent.IsServer && !k.IsLone }

// Servers returns the other servers.
func (k Known) Servers() []consul.Member {
	return slices.DeleteFunc(slices.Clone(k.Members), func(m consul.Member) bool { return !m.RPC.IsValid() })
}

// Stranded returns an address that the agent gossips on and that does not work, or zero.
func (k Known) Stranded(host binder.Host) netip.Addr {
	advertised, bound := k.Agent.Address, k.Agent.AddressOf(consul.SerfLAN)
	switch {
	case (advertised == k.Local || host.Follows(advertised)) && advertised.IsGlobalUnicast() && !host.Network.Works(advertised):
		return advertised
	case bound.IsGlobalUnicast() && !host.Network.Works(bound):
		return bound
	}
	return netip.Addr{}
}

// withMembers asks the agent, which costs the servers nothing. It keeps the members that it has while the agent
// knows of no live one: that is when they are needed. MayReadNode is false if an ACL hides even the agent itself.
func (k Known) withMembers(ctx context.Context, in Input) (_ Known, mayReadNode bool) {
	all, err := in.Client.Servers(ctx, k.Agent.Node)
	if k.Agent.IsServer && !k.Agent.HasPeers && err == nil {
		all, err = in.Client.Members(ctx)
	}
	if err != nil {
		return k, !consul.IsDenied(err)
	}
	others := slices.DeleteFunc(slices.Clone(all), func(m consul.Member) bool { return m.Name == k.Agent.Node })
	mayReadNode = len(others) < len(all)
	if k.Stranded(in.Host).IsValid() && (len(k.Members) > 0 || k.IsLone) {
		return k, mayReadNode
	}

	isServer := func(m consul.Member) bool { return m.RPC.IsValid() && m.Status != consul.Left }
	k.IsLone = k.Agent.IsServer && !k.Agent.HasPeers && !slices.ContainsFunc(others, isServer)
	others = slices.DeleteFunc(others, func(m consul.Member) bool { return m.Status != consul.Alive || !k.IsLone && !isServer(m) })
	switch {
	case len(others) > 0:
		k.Members = others[:min(len(others), mostMembers)]
	case !k.IsLone && (len(k.Members) == 0 || time.Since(k.peersAt) > peersLast):
		k = k.withPeers(ctx, in.Client)
	}
	return k, mayReadNode
}

// withPeers asks a server. The others' gossip port is taken to be the agent's.
func (k Known) withPeers(ctx context.Context, client *consul.Client) Known {
	peers, _ := client.Peers(ctx) // the next read meets the same failure
	var servers []consul.Member
	for _, rpc := range peers {
		if !k.Agent.IsServer || rpc.Addr() != k.Agent.Address {
			servers = append(servers, consul.Member{Gossip: netip.AddrPortFrom(rpc.Addr(), k.Agent.GossipPort), RPC: rpc})
		}
	}
	if len(servers) > 0 {
		k.Members, k.peersAt = servers, time.Now()
	}
	return k
}

// withRaft is for a server that has peers.
func (k Known) withRaft(ctx context.Context, in Input) Known {
	if !k.HasPeers() || !in.AllowServer {
		k.Raft, k.RaftError = consul.Raft{}, ""
		return k
	}
	if k.Stranded(in.Host).IsValid() {
		return k
	}
	switch raft, err := in.Client.Raft(ctx); {
	case err == nil:
		k.Raft, k.RaftError = raft, ""
	case consul.Status(err) != 0: // a call that is cut off by the loss of our address says nothing of the cluster
		k.RaftError = explain(err)
	}
	return k
}
