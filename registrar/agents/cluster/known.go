// Package cluster finds out how the rest of the Consul cluster sees this node, and which servers this host reaches.
// It keeps no state: each look takes what the last one has found.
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

// An API is the agent. *consul.Client is one.
type API interface {
	Members(context.Context) ([]consul.Member, error)
	Servers(ctx context.Context, node string) ([]consul.Member, error)
	WANMembers(context.Context) ([]consul.Member, error)
	Peers(context.Context) ([]netip.AddrPort, error)
	Raft(context.Context) (consul.Raft, error)
	Checks(context.Context) (map[string]consul.Check, error)
	Node(ctx context.Context, name string) (consul.Node, error)
	NodeAtLeader(ctx context.Context, name string) (consul.Node, error)
}

// Known is what was last seen. It stands in for an agent that hangs or is stopped, and holds no token.
type Known struct {
	Agent consul.Info `json:"agent,omitzero"`
	// Instance is the start of the agent that said so, as launch.Listener gives it.
	Instance uint32 `json:"instance,omitempty"`
	// Local is the agent's address once that has been seen on this host. One behind NAT never is.
	Local netip.Addr `json:"local,omitzero"`

	Rights
	Others
}

// Rights is what ACLs would keep from a restart.
type Rights struct {
	// DeniesLeave says that our token may not make the agent say goodbye, or join.
	DeniesLeave       bool             `json:"denies_leave,omitempty"`
	DeniesPlaceholder bool             `json:"denies_placeholder,omitempty"`
	TokenLoss         consul.TokenLoss `json:"token_loss,omitzero"`
}

// Others is the rest of the cluster. It is kept from before a loss of the address: a cluster that has shrunk since is not a small one.
type Others struct {
	// Members holds the other servers, or for a lone server some of its clients.
	Members []consul.Member `json:"members,omitempty"`
	IsLone  bool            `json:"is_lone,omitempty"`
	// WAN holds some servers of other datacenters, for a server.
	WAN []consul.Member `json:"wan,omitempty"`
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

// IsVoter reports that Raft has the server where it is now. A leader puts it there only on the word of gossip.
func (k Known) IsVoter() bool {
	return slices.ContainsFunc(k.Raft.Voters, func(m consul.Member) bool {
		return m.Name == k.Agent.Node && m.RPC.Addr() == k.Agent.Address
	})
}

// Stranded returns an address that the agent gossips on and that does not work, or zero. An agent on another machine has none.
func (k Known) Stranded(host binder.Host) netip.Addr {
	advertised, bound := k.Agent.Address, k.Agent.AddressOf(consul.SerfLAN)
	isOut := func(addr netip.Addr) bool { return addr.IsGlobalUnicast() && !host.Network.Works(addr) }
	switch {
	case isOut(advertised) && (advertised == k.Local || host.Follows(advertised)):
		return advertised
	case isOut(bound) && (k.Instance != 0 || host.Follows(bound)):
		return bound
	}
	return netip.Addr{}
}

// lookAtMembers asks the agent, which costs the servers nothing. It keeps the members that it has while the
// agent knows of no live one: that is when they are needed. It reports false if an ACL hides even the agent itself.
func (l *Look) lookAtMembers(ctx context.Context, view *View) (mayReadNode bool) {
	k := &l.Known
	all, err := l.API.Servers(ctx, k.Agent.Node)
	if k.Agent.IsServer && !k.Agent.HasPeers && err == nil {
		all, err = l.API.Members(ctx)
	}
	if err != nil {
		return !consul.IsDenied(err)
	}
	others := slices.DeleteFunc(slices.Clone(all), func(m consul.Member) bool { return m.Name == k.Agent.Node })
	mayReadNode = len(others) < len(all)
	if k.Stranded(l.Host).IsValid() && (len(k.Members) > 0 || k.IsLone) {
		return mayReadNode
	}

	isServer := func(m consul.Member) bool { return m.RPC.IsValid() && m.Status != consul.Left }
	k.IsLone = k.Agent.IsServer && !k.Agent.HasPeers && !slices.ContainsFunc(others, isServer)
	others = slices.DeleteFunc(others, func(m consul.Member) bool {
		return m.Status != consul.Alive || !k.IsLone && !isServer(m)
	})
	switch {
	case len(others) > 0:
		k.Members = others[:min(len(others), mostMembers)]
	case k.IsLone:
		view.LacksClients = len(k.Members) > 0
	case len(k.Members) == 0 || time.Since(k.peersAt) > peersLast:
		l.lookAtPeers(ctx)
	}
	return mayReadNode
}

// lookAtPeers asks a server. The others' gossip port is taken to be the agent's.
func (l *Look) lookAtPeers(ctx context.Context) {
	agent := l.Known.Agent
	peers, _ := l.API.Peers(ctx) // the next read meets the same failure
	var servers []consul.Member
	for _, rpc := range peers {
		if !agent.IsServer || rpc.Addr() != agent.Address {
			servers = append(servers, consul.Member{Gossip: netip.AddrPortFrom(rpc.Addr(), agent.GossipPort), RPC: rpc})
		}
	}
	if len(servers) > 0 {
		l.Known.Members, l.Known.peersAt = servers, time.Now()
	}
}

// lookAtWAN keeps the members that it has while they may be needed, as lookAtMembers does.
func (l *Look) lookAtWAN(ctx context.Context, view *View) {
	k := &l.Known
	if k.Agent.WANMembers <= 1 && len(k.WAN) == 0 || k.Stranded(l.Host).IsValid() {
		return
	}
	all, err := l.API.WANMembers(ctx)
	abroad := slices.DeleteFunc(all, func(m consul.Member) bool {
		return m.Datacenter == k.Agent.Datacenter || m.Status != consul.Alive
	})
	switch {
	case err != nil:
	case len(abroad) == 0 && l.IsUnsettled:
		view.LacksWAN = len(k.WAN) > 0
	default:
		k.WAN = abroad[:min(len(abroad), mostMembers)]
	}
}

// lookAtRaft is for a server that has peers.
func (l *Look) lookAtRaft(ctx context.Context) {
	k := &l.Known
	if !k.HasPeers() || !l.AllowServer {
		k.Raft, k.RaftError = consul.Raft{}, ""
		return
	}
	if k.Stranded(l.Host).IsValid() {
		return
	}
	switch raft, err := l.API.Raft(ctx); {
	case err == nil:
		k.Raft, k.RaftError = raft, ""
	case consul.Status(err) != 0: // a call that is cut off by the loss of our address says nothing of the cluster
		k.RaftError = explain(err)
	}
}
