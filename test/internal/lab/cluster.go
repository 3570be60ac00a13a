package lab

import (
	"fmt"
	"slices"
	"sync"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
)

// The addresses of a [Cluster]. Each subnet is a /24 or a /64, and ends in 1 at the router.
const (
	OnEth0     = "10.1.0.10" // the first lease
	OnEth1     = "10.2.0.10"
	OnEth0IPv6 = "fd00:1::10"

	ServerAddress     = "10.9.0.2"
	ServerAddressIPv6 = "fd00:9::2"
	FarAddress        = "10.9.0.3"
	farAddressIPv6    = "fd00:9::3"
)

// A Cluster is a host as it stands in a real network:
//
//	host ─ eth0, by DHCP ─┐         ┌─ server: a Consul server
//	                      ├ router ─┤
//	     ─ eth1 ──────────┘         └─ far: a Consul client, where the observer is
//
// The host has a default route over each link, and prefers eth0.
type Cluster struct {
	*Site
	Eth1 *Link
	DHCP *DHCP
	// Agent is the host's own, once it is started.
	Agent *Agent

	Router, ServerHost, FarHost *Host
	Server, Far                 *Consul

	// IPv6 says that the agents talk to each other by it. Set it before [Cluster.Start].
	IPv6      bool
	options   []ConsulOption
	federated bool
}

// StartCluster starts all but the host's own agent: see [Cluster.StartAgent]. The options are for every agent.
func (h *Host) StartCluster(options ...ConsulOption) *Cluster {
	h.Helper()
	c := h.NewCluster(options...)
	c.Start()
	return c
}

// NewCluster lays out the network. A lab can hold several clusters, on hosts of different names.
func (h *Host) NewCluster(options ...ConsulOption) *Cluster {
	h.Helper()
	c := &Cluster{Site: &Site{Host: h, NetAdmin: true, bits: 24}, Router: h.NewHost(h.Name + "-router"), options: options}
	c.Router.Sysctl("net/ipv4/ip_forward", "1")
	c.Router.Sysctl("net/ipv6/conf/all/forwarding", "1")
	for _, host := range []*Host{h, c.Router} { // The host may send over one link from the other's address.
		host.Sysctl("net/ipv4/conf/all/rp_filter", "0")
		host.Sysctl("net/ipv4/conf/default/rp_filter", "0")
	}
	c.Router.Sysctl("net/ipv6/conf/default/accept_dad", "0") // It finds no neighbour while its link-local address is tentative.
	for _, subnet := range []int{1, 2, 9} {
		c.Router.AddLink(fmt.Sprint("net", subnet), fmt.Sprintf("10.%d.0.1/24", subnet), fmt.Sprintf("fd00:%d::1/64", subnet)).Plug(c.Segment(subnet))
	}
	c.ServerHost = c.AddHost("server", ServerAddress+"/24", ServerAddressIPv6+"/64")
	c.FarHost = c.AddHost("far", FarAddress+"/24", farAddressIPv6+"/64")

	c.Eth0, c.Eth1 = h.AddLink("eth0").Plug(c.Segment(1)), h.AddLink("eth1", OnEth1+"/24").Plug(c.Segment(2))
	require.NoError(h, h.Netlink.RouteAdd(c.Eth1.DefaultRoute("10.2.0.1", 200)))
	c.DHCP = startDHCP(c.Router, c.Eth0, OnEth0)
	return c
}

// Segment names the wire of the subnet 10.n.0.0/24, for [Link.Plug].
func (c *Cluster) Segment(n int) string { return fmt.Sprintf("%.12s-%d", c.Name, n) }

// AddHost adds a host beside the server, with addresses in 10.9.0.0/24 and fd00:9::/64.
func (c *Cluster) AddHost(name string, prefixes ...string) *Host {
	c.Helper()
	h := c.NewHost(c.Name + "-" + name)
	link := h.AddLink("eth0", prefixes...).Plug(c.Segment(9))
	require.NoError(c, h.Netlink.RouteAdd(link.DefaultRoute("10.9.0.1", 100)))
	if len(prefixes) > 1 {
		require.NoError(c, h.Netlink.RouteAdd(link.DefaultRoute("fd00:9::1", 100)))
	}
	return h
}

// Start starts the server and the far client.
func (c *Cluster) Start() {
	c.Helper()
	server, far := ServerAddress, FarAddress
	if c.IPv6 {
		server, far = ServerAddressIPv6, farAddressIPv6
		c.Eth0.Add(OnEth0IPv6 + "/64")
		require.NoError(c, c.Netlink.RouteAdd(c.Eth0.DefaultRoute("fd00:1::1", 100)))
	}
	c.Server = c.ServerHost.StartConsul(append(c.options, WithBind(server))...)
	c.startFar(far)
}

func (c *Cluster) startFar(address string) {
	c.Helper()
	c.Far = c.StartClient(c.FarHost, address)
	if c.Far.RootToken != "" { // DNS goes by the agent's default token.
		_, err := c.Far.API.Agent().UpdateDefaultACLToken(c.Far.RootToken, nil)
		require.NoError(c, err)
	}
}

// StartClient starts a further agent of the cluster, bound to address.
func (c *Cluster) StartClient(h *Host, address string) *Consul {
	c.Helper()
	return h.StartConsul(append(slices.Clip(c.options), WithBind(address), WithServer(c.joinAddress()))...)
}

// StartBystanders starts further clients beside the server. A paused one is a member that gossip can't reach.
func (c *Cluster) StartBystanders(n int) []*Consul {
	c.Helper()
	bystanders := make([]*Consul, n)
	var starts sync.WaitGroup
	for i := range bystanders {
		address, ipv6 := fmt.Sprint("10.9.0.", 5+i), fmt.Sprint("fd00:9::", 5+i)
		h := c.AddHost(fmt.Sprint(5+i), address+"/24", ipv6+"/64")
		if c.IPv6 {
			address = ipv6
		}
		starts.Go(func() { bystanders[i] = c.StartClient(h, address) })
	}
	starts.Wait()
	return bystanders
}

// WaitAllAlive waits until the host's agent has that many members, and takes each for alive.
func (c *Cluster) WaitAllAlive(members int) {
	c.Helper()
	c.Eventually(func(t require.TestingT) {
		known, err := c.Agent.API.Agent().Members(false)
		require.NoError(t, err)
		require.Len(t, slices.DeleteFunc(known, func(m *api.AgentMember) bool { return m.Status != alive }), members)
	})
}

func (c *Cluster) joinAddress() string {
	if c.IPv6 {
		return "[" + ServerAddressIPv6 + "]:8301"
	}
	return ServerAddress
}
