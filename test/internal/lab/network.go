package lab

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
)

// A Network is a whole site: servers and clients on one wire, who know the servers by name alone. Each has an instance
// of the service "web". They begin in 10.1.0.0/24, and the router also serves each subnet that one is moved to.
type Network struct {
	T
	Names            *Names
	Servers, Clients []*Machine

	router *Host
	wire   *Link // the router's
	layout Layout
}

// A Layout describes a [Network].
type Layout struct {
	Servers, Clients int
	// Settings is [BoundTo] or [Wildcard].
	Settings func(address string) string
	// OneName gives all servers the same name. Otherwise retry_join has one for each.
	OneName bool
}

// StartNetwork starts every agent, and waits until all is served. A lab can hold several, on hosts of different names.
func (h *Host) StartNetwork(layout Layout) *Network {
	h.Helper()
	n := &Network{T: h.T, router: h.NewHost(h.Name + "-router"), layout: layout}
	n.router.Sysctl("net/ipv4/ip_forward", "1")
	n.wire = n.router.AddLink("lan", nameServer+"/32").Plug(n.segment())
	n.Names = startNames(n.router)
	for i := range layout.Servers {
		m := n.addMachine(fmt.Sprintf("%s-server-%d", h.Name, i+1))
		m.dnsName = fmt.Sprintf("consul-%d.lab.test", i+1)
		if layout.OneName {
			m.dnsName = "consul.lab.test"
		}
		m.SetAddress(fmt.Sprint("10.1.0.", 11+i))
		n.Servers = append(n.Servers, m)
	}
	for i := range layout.Clients {
		m := n.addMachine(fmt.Sprintf("%s-client-%d", h.Name, i+1))
		m.SetAddress(fmt.Sprint("10.1.0.", 21+i))
		n.Clients = append(n.Clients, m)
	}

	for _, m := range n.Machines() {
		m.Agent = m.NewAgent(m.role(), layout.Settings(m.Address))
	}
	for _, group := range [][]*Machine{n.Servers, n.Clients} { // A join that fails is tried again only after 30 s.
		var starts sync.WaitGroup
		for _, m := range group {
			starts.Go(m.Agent.Start)
		}
		starts.Wait()
	}
	for _, m := range n.Machines() {
		m.Agent.Register(Web("web", m.Address))
	}
	n.WaitSettled()
	return n
}

func (n *Network) segment() string { return fmt.Sprintf("%.11s-lan", n.router.Name) }

func (n *Network) addMachine(name string) *Machine {
	n.Helper()
	m := &Machine{Host: n.router.NewHost(name), network: n}
	m.Eth0 = m.AddLink("eth0").Plug(n.segment())
	m.ServeHTTP(":8080")
	return m
}

// Machines returns the servers, and then the clients.
func (n *Network) Machines() []*Machine { return slices.Concat(n.Servers, n.Clients) }

// StartDaemons starts readdress on each machine, and waits until nothing is in the way of a move.
func (n *Network) StartDaemons() {
	n.Helper()
	for _, m := range n.Machines() {
		m.newDaemon()
		m.Daemon.Start()
	}
	for _, m := range n.Machines() {
		m.Daemon.WaitMovable()
	}
}

// Scatter calls change for each machine, in a random order and at random moments within a span.
func (n *Network) Scatter(random *rand.Rand, span time.Duration, change func(*Machine)) {
	n.Helper()
	machines, began := n.Machines(), time.Now()
	moments := make([]time.Duration, len(machines))
	for i := 1; i < len(moments); i++ {
		moments[i] = time.Duration(random.Int64N(int64(span)))
	}
	slices.Sort(moments)
	for i, pick := range random.Perm(len(machines)) {
		time.Sleep(time.Until(began.Add(moments[i])))
		change(machines[pick])
	}
}

// Served returns nil if the agent of each machine takes a write, and finds web healthy on each machine's address alone.
func (n *Network) Served() error {
	var want []string
	for _, m := range n.Machines() {
		want = append(want, m.Address)
	}
	slices.Sort(want)
	for _, m := range n.Machines() {
		if err := m.finds(want); err != nil {
			return fmt.Errorf("on %s: %w", m.Name, err)
		}
	}
	return nil
}

func (m *Machine) finds(want []string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second) // Consul holds a call while it has no leader.
	defer cancel()
	entries, _, err := m.Agent.API.Health().Service("web", "", true, new(api.QueryOptions).WithContext(ctx))
	if err != nil {
		return err
	}
	var found []string
	for _, entry := range entries {
		found = append(found, addressOf(entry))
	}
	slices.Sort(found)
	if !slices.Equal(want, slices.Compact(found)) {
		return fmt.Errorf("web is healthy on %s, not on %s", found, want)
	}
	_, err = m.Agent.API.KV().Put(&api.KVPair{Key: "served/" + m.Name}, new(api.WriteOptions).WithContext(ctx))
	return err
}

// recovery is longer than Consul 1.7 takes to replace three voters, one by one.
const recovery = 5 * time.Minute

// WaitSettled waits until all is served, gossip and Raft have each machine on its address, and each status is green.
func (n *Network) WaitSettled() {
	n.Helper()
	n.router.EventuallyWithin(recovery, func(t require.TestingT) {
		require.NoError(t, n.Served())
		var servers []string
		for _, server := range n.Servers {
			servers = append(servers, server.Address)
			for _, m := range n.Machines() {
				require.Equal(t, m.Address, server.Agent.aliveOn(m.Name, false), "where %s has %s", server.Name, m.Name)
			}
		}
		voters, err := n.Servers[0].Agent.Voters()
		require.NoError(t, err)
		if len(servers) > 1 { // Consul 1.7 never corrects a lone server's entry.
			require.ElementsMatch(t, servers, voters, "the voters")
		}
		for _, m := range n.Machines() {
			if m.Daemon != nil {
				require.Empty(t, m.Daemon.Status().Problems, "the problems of %s", m.Name)
			}
		}
	})
}

// Close ends every agent and daemon.
func (n *Network) Close() {
	n.Helper()
	for _, m := range n.Machines() {
		m.PowerOff()
	}
	n.Names.Kill()
}
