// Package cluster finds out how the rest of the Consul cluster sees this node.
package cluster

import (
	"context"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-version"

	"github.com/readdress/readdress/cmd/internal/addressfile"
)

// An Agent is what the local agent says of itself.
type Agent struct {
	Node     string `json:"node"`
	IsServer bool   `json:"is_server,omitempty"`
	// Addresses are those in effect, wherever they were set.
	Addresses  addressfile.File `json:"addresses"`
	GossipPort uint16           `json:"gossip_port"`
	// SaysGoodbye is leave_on_terminate.
	SaysGoodbye bool `json:"says_goodbye"`
	// ForgetsTokens says that ACLs are on, and that a token which was set through the API would not outlast a restart.
	ForgetsTokens bool `json:"forgets_tokens,omitempty"`
	// Leaving says that it is shutting down.
	Leaving bool `json:"-"`
}

// Address returns the one that the agent advertises.
func (a Agent) Address() netip.Addr { return a.Addresses.Advertise }

// IsBound reports an agent that can gossip only from the address that it advertises.
func (a Agent) IsBound() bool { return a.Addresses.Gossip == a.Address() }

// memberAlive is serf's first status. The later ones are leaving, left and failed.
const memberAlive = 1

// knowsWANIPv6 is the first Consul that surely takes advertise_addr_wan_ipv6. Before, advertise_addr_ipv6 set that too.
var knowsWANIPv6 = version.Must(version.NewVersion("1.9.5"))

func readAgent(ctx context.Context, client *api.Client) (Agent, error) {
	var self struct {
		Config struct {
			Server  bool
			Version string
		}
		Member      api.AgentMember
		DebugConfig struct {
			BindAddr, SerfBindAddrLAN, AdvertiseAddrWAN                           string
			TaggedAddresses                                                       map[string]string
			ClientAddrs, DNSAddrs, HTTPAddrs, HTTPSAddrs, GRPCAddrs, GRPCTLSAddrs []string
			LeaveOnTerm, ACLsEnabled                                              bool
			ACLEnableTokenPersistence                                             bool // up to Consul 1.8
			ACLTokens                                                             struct{ EnablePersistence bool }
		}
	}
	if _, err := client.Raw().Query("/v1/agent/self", &self, new(api.QueryOptions).WithContext(ctx)); err != nil {
		return Agent{}, err
	}
	config, tagged := self.DebugConfig, self.DebugConfig.TaggedAddresses
	if running, err := version.NewVersion(self.Config.Version); err == nil && running.Core().LessThan(knowsWANIPv6) {
		delete(tagged, "wan_ipv6")
	}
	clients := parseList(config.ClientAddrs)
	apart := func(listeners []string) addressfile.List {
		if list := parseList(listeners); !slices.Equal(list, clients) {
			return list
		}
		return nil
	}
	return Agent{
		Node: self.Member.Name, IsServer: self.Config.Server, GossipPort: self.Member.Port, Leaving: self.Member.Status > memberAlive,
		SaysGoodbye:   config.LeaveOnTerm,
		ForgetsTokens: config.ACLsEnabled && !config.ACLEnableTokenPersistence && !config.ACLTokens.EnablePersistence,
		Addresses: addressfile.File{
			Advertise: parse(self.Member.Addr), AdvertiseIPv4: parse(tagged["lan_ipv4"]), AdvertiseIPv6: parse(tagged["lan_ipv6"]),
			AdvertiseWAN: parse(config.AdvertiseAddrWAN), AdvertiseWANIPv4: parse(tagged["wan_ipv4"]), AdvertiseWANIPv6: parse(tagged["wan_ipv6"]),
			Bind: parse(config.BindAddr), Gossip: parse(config.SerfBindAddrLAN), Client: clients,
			Listeners: addressfile.Listeners{
				DNS: apart(config.DNSAddrs), HTTP: apart(config.HTTPAddrs), HTTPS: apart(config.HTTPSAddrs),
				GRPC: apart(config.GRPCAddrs), GRPCTLS: apart(config.GRPCTLSAddrs),
			},
		},
	}, nil
}

// parse reads "10.0.0.1" and "tcp://10.0.0.1:8500" alike. It gives zero for anything else, such as a unix socket.
func parse(text string) netip.Addr {
	if _, endpoint, isURL := strings.Cut(text, "://"); isURL {
		at, _ := netip.ParseAddrPort(endpoint)
		return at.Addr().Unmap()
	}
	addr, _ := netip.ParseAddr(text)
	return addr.Unmap()
}

// parseList returns nil if there is a unix socket among listeners, which a list of addresses would drop.
func parseList(listeners []string) (list addressfile.List) {
	for _, listener := range listeners {
		if addr := parse(listener); !addr.IsValid() {
			return nil
		} else if !slices.Contains(list, addr) { // DNS is listed for TCP and for UDP
			list = append(list, addr)
		}
	}
	return list
}

// A Server is one of the cluster's other servers.
type Server struct {
	Gossip netip.AddrPort `json:"gossip"`
	RPC    netip.AddrPort `json:"rpc"`
}

// readServers asks the agent, which costs the servers nothing. An ACL filters the answer in silence:
// mayReadNode is false if it lacks even the agent itself.
func readServers(ctx context.Context, client *api.Client, agent Agent) (servers []Server, mayReadNode bool, err error) {
	var members []api.AgentMember
	// An agent before 1.16 ignores the filter, and a later one can't compare a member's Addr.
	options := &api.QueryOptions{Filter: `Tags.role == "consul" or Name == ` + strconv.Quote(agent.Node)}
	if _, err := client.Raw().Query("/v1/agent/members", &members, options.WithContext(ctx)); err != nil {
		return nil, false, err
	}
	for _, m := range members {
		rpcPort, _ := strconv.ParseUint(m.Tags["port"], 10, 16)
		switch {
		case m.Name == agent.Node:
			mayReadNode = true
		case m.IsConsulServer() && m.Status == memberAlive:
			servers = append(servers, Server{netip.AddrPortFrom(parse(m.Addr), m.Port), netip.AddrPortFrom(parse(m.Addr), uint16(rpcPort))})
		}
	}
	return sorted(servers), mayReadNode, nil
}

// readPeers asks a server, for a token that may not see other nodes. Their gossip port is taken to be the agent's.
func readPeers(ctx context.Context, client *api.Client, agent Agent) (servers []Server, err error) {
	peers, err := client.Status().PeersWithQueryOptions((&api.QueryOptions{AllowStale: true}).WithContext(ctx))
	for _, peer := range peers {
		if rpc, err := netip.ParseAddrPort(peer); err == nil {
			servers = append(servers, Server{netip.AddrPortFrom(rpc.Addr(), agent.GossipPort), rpc})
		}
	}
	return sorted(servers), err
}

func sorted(servers []Server) []Server {
	slices.SortFunc(servers, func(a, b Server) int { return a.RPC.Compare(b.RPC) })
	return servers
}
