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
	fresh = "10.1.0.77" // the next lease

	useEth0    = `client_interface = "eth0"` + "\n"
	useEth1    = `client_interface = "eth1"` + "\n"
	useBoth    = `client_interface = ["eth0", "eth1"]` + "\n"
	closeDead  = "close_dead_connections = true\n"
	eventsOnly = `sync_interval = "1h"` + "\n"
)

// A site is a cluster whose host has an agent on eth0, and the service "web", which the far client reaches.
type site struct {
	*lab.Cluster
	agent *lab.Agent
}

func run(t *testing.T, story func(s *site), options ...lab.ConsulOption) {
	t.Helper()
	lab.Run(t, func(h *lab.Host) { story(newSite(h.StartCluster(options...), lab.Wildcard(lab.OnEth0), lab.OnEth0)) })
}

func newSite(c *lab.Cluster, settings, address string) *site {
	c.Helper()
	s := &site{c, c.StartAgent(settings)}
	c.ServeHTTP(":8080")
	s.agent.Register(web("web", address))
	s.WaitReached("web", address)
	return s
}

func web(name, address string) *api.AgentServiceRegistration {
	return &api.AgentServiceRegistration{
		Name: name, Address: address, Port: 8080,
		Check: &api.AgentServiceCheck{HTTP: "http://" + net.JoinHostPort(address, "8080") + "/health", Interval: "1s"},
	}
}

// start starts a readdress that may close connections, and waits until it finds all in order.
func (s *site) start(config string) *lab.Daemon {
	s.Helper()
	d := s.NewDaemon(config)
	d.NetAdmin = true
	d.Start()
	d.WaitHealthy()
	return d
}

// waitMoved waits until the cluster has the node on address, the far client reaches web there, and status agrees.
func (s *site) waitMoved(d *lab.Daemon, address string) lab.Status {
	s.Helper()
	s.WaitMember(address)
	s.WaitReached("web", address)
	return d.WaitHealthy()
}

// requireNoRestart gives the daemon some further looks, and expects that it has never restarted the agent.
func (s *site) requireNoRestart(d *lab.Daemon) {
	s.Helper()
	d.Sync(3)
	require.Empty(s, d.Logged("restarting the Consul agent"))
	require.Zero(s, s.agent.Restarts())
}
