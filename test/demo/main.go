// Command demo moves two services on a real Consul, in a throwaway network
// namespace. It checks all that it prints, and exits 1 if any of it is untrue.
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
	onEth0     = "192.0.2.10"
	onEth1     = "198.51.100.10"
	renumbered = "198.51.100.77"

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
	h.AddLink("eth0", onEth0+"/24")
	eth1 := h.AddLink("eth1", onEth1+"/24")
	d := demo{Host: h, workload: startWorkload(h), consul: h.StartConsul()}
	for _, name := range services {
		d.consul.Register(&api.AgentServiceRegistration{
			Name: name, Address: onEth0, Port: workloadPort,
			Check: &api.AgentServiceCheck{HTTP: healthURL(onEth0), Interval: "1s"},
		})
	}
	require.NoError(h, d.consul.API.Agent().EnableServiceMaintenance("billing", maintenanceReason))
	daemon := h.StartDaemon(`client_interface = "eth0"`)

	fmt.Printf("Consul %s, readdress and a workload are running in a throwaway namespace.\n", daemon.Status().Agent.Version)
	heading("1. The workload's two services are on eth0. One is in maintenance.")
	d.showConsul(onEth0)

	heading(`2. Swap: client_interface = "eth1", then SIGHUP.`)
	d.move(onEth1, func() { daemon.SIGHUP(`client_interface = "eth1"`) })

	heading("3. Renumber: eth1 gets a new address, as from DHCP. Nobody tells readdress.")
	d.move(renumbered, func() { eth1.Renumber(onEth1+"/24", renumbered+"/24") })

	require.True(h, d.workload.Running(), "the workload ended")
	fmt.Printf("\nThe workload is still pid %d, and billing is still in maintenance.\n", d.workload.PID())
}

type demo struct {
	*lab.Host
	consul   *lab.Consul
	workload *lab.Process
}

// move times a change until the agent has every service on address.
func (d demo) move(address string, change func()) {
	start := time.Now()
	change()
	for _, name := range services {
		d.consul.WaitAddress(name, address)
	}
	took := time.Since(start)
	d.showConsul(address)
	fmt.Printf("\n   Both services moved in %s.\n", took.Round(100*time.Microsecond))
}
