package lab

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
)

// thirdServerAddress is beside [ServerAddress].
const thirdServerAddress = "10.9.0.4"

// StartLoneServer takes the place of [Cluster.Start] and [Cluster.StartAgent]: the host's agent is the only
// server, and the far client joins it. In place of a server's gossip, [Cluster.Member] then reads the far client's.
func (c *Cluster) StartLoneServer(settings string) {
	c.Helper()
	c.startAlone(settings, WithServer(OnEth0))
}

// StartFederated is [Cluster.StartLoneServer], but the far agent is the server of a second datacenter, which has joined
// the host's. [Cluster.Member] then reads the WAN pool.
func (c *Cluster) StartFederated(settings string) {
	c.Helper()
	c.federated = true
	c.startAlone(settings, WithConfig(fmt.Sprintf("datacenter = \"dc2\"\nretry_join_wan = [%q]", OnEth0)))
}

func (c *Cluster) startAlone(settings string, far ConsulOption) {
	c.Helper()
	c.Agent = c.Host.NewAgent("server = true\nbootstrap_expect = 1\n", settings, c.options...)
	c.Agent.Start()
	c.Consul = c.Agent.Consul
	c.Far = c.FarHost.StartConsul(append(c.options, WithBind(FarAddress), far)...)
	c.Server = c.Far
}

// A Server is one of three, with its host.
type Server struct {
	*Agent
	Host *Host
}

// StartServers takes the place of [Cluster.Start] and [Cluster.StartAgent]. It returns three bound servers, of which the
// first is the host's, and the leader if it is to lead. The second is [Cluster.Server].
func (c *Cluster) StartServers(hostLeads bool) []Server {
	c.Helper()
	addresses := []string{OnEth0, ServerAddress, thirdServerAddress}
	role := fmt.Sprintf("server = true\nbootstrap_expect = 3\nretry_interval = \"1s\"\nretry_join = [\"%s\"]\n", strings.Join(addresses, `", "`))
	leader := 1
	if hostLeads {
		leader = 0
	}
	var servers []Server
	for i, h := range []*Host{c.Host, c.ServerHost, c.AddHost("third", thirdServerAddress+"/24")} {
		a := h.NewAgent(role, BoundTo(addresses[i]), c.options...)
		a.Bind = addresses[i]
		servers = append(servers, Server{a, h})
	}
	// This one is the first to stand for election. The others keep the usual timing.
	servers[leader].Configure(BoundTo(addresses[leader]) + "performance { raft_multiplier = 2 }")
	for i := range servers {
		s := servers[(leader+i)%3]
		s.Run(s.StartScript)
	}
	c.Agent, c.Consul, c.Server = servers[0].Agent, servers[0].Consul, servers[1].Consul
	for _, s := range servers {
		c.WaitFor("the servers to have a leader", s.inCatalog)
		s.Configure(BoundTo(s.Bind))
	}
	c.startFar(FarAddress)
	c.WaitVoters(addresses...)
	leads := func(s Server) bool { found, _ := s.API.Status().Leader(); return found == s.Bind+":8300" }
	for leads(servers[0]) != hostLeads { // as when the host alone has bootstrapped
		at := slices.IndexFunc(servers, leads)
		servers[at].Signal("STOP")
		c.WaitFor("another leader", func() bool { return leads(servers[(at+1)%3]) || leads(servers[(at+2)%3]) })
		servers[at].Signal("CONT")
		c.WaitVoters(addresses...)
	}
	return servers
}

// Voters returns the addresses of Raft's voters in order, as an agent's server has them.
func (c *Consul) Voters() (addresses []string, err error) {
	config, err := c.API.Operator().RaftGetConfiguration(nil)
	if err != nil {
		return nil, err
	}
	for _, server := range config.Servers {
		if server.Voter {
			addresses = append(addresses, strings.TrimSuffix(server.Address, ":8300"))
		}
	}
	slices.Sort(addresses)
	return addresses, nil
}

// WaitVoters waits until Raft has just these voters, and all are healthy.
func (c *Cluster) WaitVoters(addresses ...string) {
	c.Helper()
	c.EventuallyWithin(refusal+Patience, func(t require.TestingT) {
		voters, err := c.Server.Voters()
		require.NoError(t, err)
		require.ElementsMatch(t, addresses, voters, "the voters")
		health, err := c.Server.API.Operator().AutopilotServerHealth(nil)
		require.NoError(t, err)
		require.True(t, health.Healthy, "%+v", health)
	})
}

// AllowServer returns an agent block with that setting.
func AllowServer(block string) string {
	return strings.Replace(block, "{", "{\nallow_server = true", 1)
}

// WaitMovable waits until status has no problem, and nothing is in the way of the agent's next move.
func (d *Daemon) WaitMovable() {
	d.host.Helper()
	d.WaitStatus(func(t require.TestingT, status Status) {
		require.Empty(t, status.Problems)
		require.Zero(t, status.Warning("agent_move"))
	})
}
