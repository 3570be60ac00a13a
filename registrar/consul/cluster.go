package consul

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// A Member is an agent as gossip knows it.
type Member struct {
	Name   string         `json:"name"`
	Gossip netip.AddrPort `json:"gossip"`
	// RPC is zero for a client.
	RPC                 netip.AddrPort `json:"rpc,omitzero"`
	Status              MemberStatus   `json:"-"`
	Datacenter, Version string         `json:"-"`
}

// Members asks the agent, which costs the servers nothing. An ACL filters the answer in silence.
func (c *Client) Members(ctx context.Context) ([]Member, error) { return c.members(ctx, "") }

// Servers is Members for the servers and for one further node. An agent before 1.16 lists all.
func (c *Client) Servers(ctx context.Context, node string) ([]Member, error) {
	return c.members(ctx, `Tags.role == "consul" or Name == `+quote(node))
}

// WANMembers is Members for the servers of all datacenters. Only a server knows them.
func (c *Client) WANMembers(ctx context.Context) ([]Member, error) {
	return c.members(inWANPool(ctx), "")
}

func (c *Client) members(ctx context.Context, filter string) ([]Member, error) {
	var listed []api.AgentMember
	options := api.QueryOptions{AllowStale: true, Filter: filter}
	if _, err := c.query(ctx, readTimeout, "/v1/agent/members", options, &listed); err != nil {
		return nil, err
	}
	members := make([]Member, len(listed))
	for i, m := range listed {
		addr := definition.ParseAddr(m.Addr)
		version, _, _ := strings.Cut(m.Tags["build"], ":")
		members[i] = Member{Name: m.Name, Gossip: netip.AddrPortFrom(addr, m.Port), Status: MemberStatus(m.Status), Datacenter: m.Tags["dc"], Version: version}
		if port, err := strconv.ParseUint(m.Tags["port"], 10, 16); err == nil && m.IsConsulServer() {
			members[i].RPC = netip.AddrPortFrom(addr, uint16(port))
		}
	}
	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	return members, nil
}

// Peers asks a server for the RPC addresses of the voters. It needs no token.
func (c *Client) Peers(ctx context.Context) (peers []netip.AddrPort, err error) {
	var listed []string
	_, err = c.query(ctx, readTimeout, "/v1/status/peers", api.QueryOptions{AllowStale: true}, &listed)
	for _, peer := range listed {
		if rpc, err := netip.ParseAddrPort(peer); err == nil {
			peers = append(peers, rpc)
		}
	}
	slices.SortFunc(peers, netip.AddrPort.Compare)
	return peers, err
}

// A Node is a node as a server has it. The zero value is one that the catalog lacks.
type Node struct {
	Address netip.Addr
	// Failed says that the servers' gossip has given the node up.
	Failed bool
	// HealthIndex changes whenever gossip has the node join, leave or fail. It is 0 while gossip does not know it.
	HealthIndex uint64
	// JoinIndex changes only when it joins after it has left.
	JoinIndex uint64
	// Critical holds the IDs of the checks that are, but for maintenance.
	Critical []string
	// Services holds each service's address, by ID.
	Services map[string]string
	// Checks holds them all, by ID, and Meta is the node's own.
	Checks map[string]Check
	Meta   map[string]string
}

// IsAliveOn reports that gossip has the node alive, and the catalog has it on addr.
func (n Node) IsAliveOn(addr netip.Addr) bool {
	return n.HealthIndex != 0 && !n.Failed && n.Address == addr
}

// Node is one stale read.
func (c *Client) Node(ctx context.Context, name string) (Node, error) {
	return c.node(ctx, name, api.QueryOptions{AllowStale: true})
}

// NodeAtLeader is for when it matters that a server which has just started has an outdated catalog.
func (c *Client) NodeAtLeader(ctx context.Context, name string) (Node, error) {
	return c.node(ctx, name, api.QueryOptions{})
}

// IsConsistent reports that there is a leader, and that it has applied its whole log. It asks by reading a node.
func (c *Client) IsConsistent(ctx context.Context, node string) bool {
	_, err := c.node(ctx, node, api.QueryOptions{RequireConsistent: true})
	return err == nil
}

// node takes the route of Consul's own UI, which is the only one that has both health and services.
func (c *Client) node(ctx context.Context, name string, options api.QueryOptions) (Node, error) {
	var info struct {
		Address  string
		Meta     map[string]string
		Services []struct{ ID, Address string }
		Checks   []struct {
			Check
			CreateIndex, ModifyIndex uint64
		}
	}
	route := "/v1/internal/ui/node/" + name
	_, err := c.query(ctx, readTimeout, route, options, &info)
	if Status(err) == http.StatusInternalServerError { // its connection to the server may just have been closed as dead
		_, err = c.query(ctx, readTimeout, route, options, &info)
	}
	if Status(err) == http.StatusNotFound {
		return Node{}, nil
	}

	node := Node{Address: definition.ParseAddr(info.Address), Meta: info.Meta}
	node.Services, node.Checks = map[string]string{}, map[string]Check{}
	for _, s := range info.Services {
		node.Services[s.ID] = s.Address
	}
	for _, check := range info.Checks {
		node.Checks[check.CheckID] = check.Check
		switch {
		case check.CheckID == gossipCheck:
			node.Failed, node.HealthIndex, node.JoinIndex = !check.IsHealthy(), check.ModifyIndex, check.CreateIndex
		case !check.IsHealthy() && definition.IsDefined(check.CheckID):
			node.Critical = append(node.Critical, check.CheckID)
		}
	}
	return node, err
}

// gossipCheck is the ID of the check in which the leader records what gossip says of a node.
const gossipCheck = "serfHealth"

// catalogTimeout allows for a list of a whole fleet.
const catalogTimeout = 30 * time.Second

// Catalog reads a route that any server of a datacenter may answer. An empty datacenter is the agent's own.
func (c *Client) Catalog(ctx context.Context, datacenter, route, filter string, answer any) (*api.QueryMeta, error) {
	return c.query(ctx, catalogTimeout, route, api.QueryOptions{AllowStale: true, Datacenter: datacenter, Filter: filter}, answer)
}

// Join has the agent exchange its whole state with a member. It needs agent:write.
func (c *Client) Join(ctx context.Context, member netip.AddrPort) error {
	return c.write(ctx, "/v1/agent/join/"+member.String(), nil)
}

// JoinWAN is Join for a server of another datacenter.
func (c *Client) JoinWAN(ctx context.Context, member netip.AddrPort) error {
	return c.Join(inWANPool(ctx), member)
}

// Leave has the agent say goodbye to the cluster, and then stop. It returns only seconds after the goodbye. It needs agent:write.
func (c *Client) Leave(ctx context.Context) error { return c.write(ctx, "/v1/agent/leave", nil) }

// DeniesLeave reports that the token lacks agent:write. It sets a kind of token that does not exist, which the agent refuses either way.
func (c *Client) DeniesLeave(ctx context.Context) bool {
	return IsDenied(c.write(ctx, "/v1/agent/token/readdress-permission-probe", api.AgentToken{}))
}
