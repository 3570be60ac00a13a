// Package cluster tests a host in a real cluster, and judges it by what a client on another host sees.
package cluster

import (
	"net"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

const (
	fresh   = "10.1.0.77" // the next lease
	useBoth = `client_interface = ["eth0", "eth1"]` + "\n"
)

// A site is a cluster whose host has an agent on eth0, and the service "web", which the far client reaches.
type site struct{ *lab.Cluster }

// run gives the story an agent that is bound to its address, as most are.
func run(t *testing.T, story func(s site), options ...lab.ConsulOption) {
	t.Helper()
	lab.Run(t, func(h *lab.Host) { story(newSite(h.StartCluster(options...), lab.BoundTo(lab.OnEth0), lab.OnEth0)) })
}

func newSite(c *lab.Cluster, settings, address string) site {
	c.Helper()
	c.StartAgent(settings)
	return withWeb(c, address)
}

func withWeb(c *lab.Cluster, address string) site {
	c.Helper()
	c.ServeHTTP(":8080")
	c.Agent.Register(web("web", address))
	c.WaitReached("web", address)
	return site{c}
}

// web has a check at the usual interval, which passes until the agent's next start has it wait for its first run.
func web(name, address string) *api.AgentServiceRegistration {
	return &api.AgentServiceRegistration{
		Name: name, Address: address, Port: 8080,
		Check: &api.AgentServiceCheck{HTTP: "http://" + net.JoinHostPort(address, "8080") + "/health", Interval: "10s", Status: api.HealthPassing},
	}
}

// start starts readdress, and waits until it finds all in order.
func (s site) start(config string) *lab.Daemon {
	s.Helper()
	d := s.StartDaemon(config)
	d.WaitHealthy()
	return d
}

// waitMoved waits until the cluster has the node on address, the far client reaches web there, and status agrees.
func (s site) waitMoved(d *lab.Daemon, address string) lab.Status {
	s.Helper()
	s.WaitMember(address)
	s.WaitReached("web", address)
	return d.WaitHealthy()
}

// runMove expects that move-agent succeeds. For a server it can wait a minute, until Consul's next full sync brings a maintenance.
func (s site) runMove(d *lab.Daemon) {
	s.Helper()
	move := s.Host.Start("move-agent", d.Command("move-agent", "--config", d.ConfigPath))
	s.EventuallyWithin(3*lab.Patience, func(t require.TestingT) { require.False(t, move.Running()) })
	require.Zero(s, move.Wait(), move.Log())
}

// requireNoRestart gives the daemon some further looks, and expects that it has never restarted the agent.
func (s site) requireNoRestart(d *lab.Daemon) {
	s.Helper()
	d.Sync(3)
	require.Empty(s, d.Logged("restarting the Consul agent"))
	require.Zero(s, s.Agent.Restarts())
}

// waitNoTrace waits until the kernel has nothing of a goodbye, and the agent has stored no check with our short interval.
func (s site) waitNoTrace() {
	s.Helper()
	s.Eventually(func(t require.TestingT) {
		require.NotRegexp(t, `readdress|\b7324\b`, s.Root("sh", "-c", "nft list ruleset; ip link; ip -4 rule; ip -6 rule; ip -4 route show table all; ip -6 route show table all"))
		require.NotContains(t, s.Root("sh", "-c", "cat $0/checks/* 2>/dev/null; true", s.Agent.DataDir), `"Interval":1000000000,`)
	})
}
