package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink"
)

// An Agent is the Consul agent on a cluster's host. It takes its addresses from its files, and
// scripts start and stop it, so that readdress can restart it. Its [Consul.Process] is nil.
type Agent struct {
	*Consul
	AddressFile string
	Scripts
}

// Wildcard is the addresses of an agent that gossips on all of the host's.
func Wildcard(address string) string {
	bind := "0.0.0.0"
	if strings.Contains(address, ":") {
		bind = "::"
	}
	return fmt.Sprintf("bind_addr = %q\nadvertise_addr = %q\n", bind, address)
}

// BoundTo is the addresses of an agent as most people set it up.
func BoundTo(address string) string { return fmt.Sprintf("bind_addr = %q\n", address) }

// StartAgent starts the host's agent with settings in HCL, such as [Wildcard] gives, and waits until it is in the cluster.
func (c *Cluster) StartAgent(settings string) *Agent {
	c.Helper()
	a := c.NewAgent(settings)
	a.Start()
	return a
}

// NewAgent prepares the host's agent for [Agent.Start].
func (c *Cluster) NewAgent(settings string) *Agent {
	c.Helper()
	c.Agent = c.Host.NewAgent(fmt.Sprintf("retry_join = [%q]\n", c.joinAddress()), settings, c.options...)
	c.Consul = c.Agent.Consul
	return c.Agent
}

// NewAgent prepares an agent on any host. Role is the part of its settings that [Agent.Configure] leaves alone.
func (h *Host) NewAgent(role, settings string, options ...ConsulOption) *Agent {
	h.Helper()
	a := &Agent{Consul: h.NewConsul(options...)}
	a.transport.DialContext = a.dial
	a.AddressFile = filepath.Join(a.ConfigDir, "zz-readdress.json")
	common := fmt.Sprintf("node_name = %q\ndata_dir = %q\ndisable_update_check = true\n", h.Name, a.DataDir) + role
	for i, hcl := range append([]string{common}, a.config...) {
		h.WriteFile(filepath.Join(a.ConfigDir, fmt.Sprintf("%d.hcl", i)), hcl)
	}
	a.Configure(settings)
	a.SetFlags("")
	a.Scripts = h.NewScripts("consul", h.Tool("consul"), a.env...)
	return a
}

// dial finds an API that listens on the host's own address alone.
func (a *Agent) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := a.host.Dial(ctx, network, address)
	if errors.Is(err, syscall.ECONNREFUSED) {
		own, _ := a.host.Netlink.AddrList(nil, netlink.FAMILY_V4) // the next call tries again
		for i := 0; i < len(own) && err != nil; i++ {
			conn, err = a.host.Dial(ctx, network, strings.Replace(address, "127.0.0.1", own[i].IP.String(), 1))
		}
	}
	return conn, err
}

// Configure replaces the settings that [Cluster.StartAgent] was given. They count from the next start.
func (a *Agent) Configure(settings string) {
	a.host.Helper()
	a.host.WriteFile(filepath.Join(a.ConfigDir, "consul.hcl"), settings)
}

// SetFlags sets the command line of each further start. It loads ConfigDir, unless the flags name a -config-file.
func (a *Agent) SetFlags(flags string) {
	if !strings.Contains(flags, "-config-file") {
		flags = "-config-dir " + a.ConfigDir + " " + flags
	}
	a.host.WriteFile("consul.flags", flags)
}

// Block returns the agent block that a host without systemd needs.
func (a *Agent) Block() string {
	return fmt.Sprintf("agent {\nrestart = [%q]\n}\n", a.RestartScript)
}

// Start starts the agent, and waits until the catalog has it on the address that it advertises.
func (a *Agent) Start() {
	a.host.Helper()
	a.Run(a.StartScript)
	a.host.WaitFor("the agent to join", func() bool {
		a.Bind = a.Address()
		return a.Bind != "" && a.inCatalog()
	})
}

// Stop ends the agent, as the first half of a restart does.
func (a *Agent) Stop() {
	a.host.Helper()
	a.Run(a.StopScript, "1")
}

// Kill ends the agent with no goodbye.
func (a *Agent) Kill() {
	a.host.Helper()
	a.Signal("KILL")
	a.Stop()
}

// Signal sends the agent a signal by its name, such as "STOP".
func (a *Agent) Signal(name string) {
	a.host.Helper()
	a.Run("/bin/sh", "-c", "kill -s $0 $(cat consul.pid)", name)
}

// Address returns the address that the agent advertises, or "" if it does not answer.
func (a *Agent) Address() string {
	var self struct{ Member struct{ Addr string } }
	_, _ = a.API.Raw().Query("/v1/agent/self", &self, nil)
	return self.Member.Addr
}
