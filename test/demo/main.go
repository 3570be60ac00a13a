// Command demo changes a host's address in a real Consul cluster, in throwaway network namespaces, and shows
// what a client on another host sees. It checks all that it prints, and exits 1 if any of it is untrue.
package main

import (
	"fmt"
	"os"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

const (
	nextLease         = "10.1.0.77"
	maintenanceReason = "schema migration"
)

var services = []string{"web", "billing"}

func main() {
	if len(os.Args) == 2 && os.Args[1] == workloadCommand {
		serveWorkload()
	}
	lab.Main(story)
}

func story(h *lab.Host) {
	c := h.StartCluster()
	// Consul would keep a check's new output from the catalog for 5 minutes.
	agent := c.StartAgent(lab.BoundTo(lab.OnEth0) + `check_update_interval = "0s"`)
	d := demo{Cluster: c, agent: agent, workload: startWorkload(h)}
	for _, name := range services {
		d.agent.Register(&api.AgentServiceRegistration{
			Name: name, Address: lab.OnEth0, Port: workloadPort,
			Check: &api.AgentServiceCheck{HTTP: healthURL(lab.OnEth0), Interval: "10s"},
		})
	}
	require.NoError(h, d.agent.API.Agent().EnableServiceMaintenance("billing", maintenanceReason))
	config := func(link string) string {
		return fmt.Sprintf("client_interface = %q\n%s", link, d.agent.Block())
	}
	daemon := c.StartDaemon(config("eth0"))
	d.daemon = daemon

	fmt.Printf("A Consul %s cluster with a DHCP server is running in throwaway namespaces.\n", daemon.WaitHealthy().Agent.Version)
	fmt.Println("The host's agent is bound to its address, its checks run every 10 s, and readdress has its defaults.")
	fmt.Println("A client on another host asks Consul's health API and DNS for web, and calls it, 20 times a second.")
	heading("1. A workload's two services are on eth0. One is in maintenance.")
	d.showClientView(lab.OnEth0)

	heading(`2. A planned move: client_interface = "eth1", reload, move-agent, can-remove, and eth0's address goes.`)
	outage, wasEmpty := d.change(lab.OnEth1, func() {
		daemon.Reload(config("eth1"))
		d.run("move-agent")
		d.run("can-remove", lab.OnEth0)
		c.DHCP.Release()
	})
	require.Zero(h, outage, "the time for which calls failed")
	require.False(h, wasEmpty, "the blocking query had an empty answer")

	c.DHCP.Lease(lab.OnEth0)
	daemon.Reload(config("eth0"))
	d.run("move-agent")
	daemon.WaitMovable()
	heading("3. Back on eth0, DHCP takes the address away, and hands out another. It was the Consul agent's too.")
	d.change(nextLease, func() { c.DHCP.Renumber(nextLease) })

	require.True(h, d.workload.Running(), "the workload ended")
	fmt.Printf("\nThe workload is still pid %d, and billing is still in maintenance.\n", d.workload.PID())
}

type demo struct {
	*lab.Cluster
	agent    *lab.Agent
	daemon   *lab.Daemon
	workload *lab.Process
}

func (d demo) run(command string, args ...string) {
	result := d.daemon.CLI(command, args...)
	require.Zero(d, result.Exit, result.Output())
}

// change has the client keep calling until the cluster has the agent and the services on an address.
func (d demo) change(address string, change func()) (outage time.Duration, wasEmpty bool) {
	web, billing, stop := d.Server.Watch("web"), d.Server.Watch("billing"), d.Observe("web")
	change()
	d.WaitMember(address)
	d.daemon.WaitHealthy()
	d.showClientView(address)

	if outage = stop(); outage == 0 {
		fmt.Println("\n   Outage: none. No call failed.")
	} else {
		fmt.Printf("\n   Outage: %.2f s.\n", outage.Seconds())
	}
	billing.RequireNever("served in its maintenance", lab.Answer.IsServed)
	if wasEmpty = web.Answers().Any(lab.Answer.IsEmpty); wasEmpty {
		fmt.Println("   A blocking query found web without an instance for a while, and billing never healthy.")
	} else {
		fmt.Println("   A blocking query never found web without an instance, nor billing healthy.")
	}
	return outage, wasEmpty
}
