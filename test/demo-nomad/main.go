// Command demo-nomad moves the service of a running Nomad job to another
// interface, in a throwaway network namespace. It checks all that it prints,
// and exits 1 if any of it is untrue.
package main

import (
	"fmt"
	"strings"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
	"github.com/readdress/readdress/test/internal/nomadlab"
)

const (
	onEth0 = "192.0.2.10"
	onEth1 = "198.51.100.10"

	proxyAddress      = "127.0.0.1:8550"
	job               = "web"
	maintenanceReason = "schema migration"
)

func main() { lab.Main(story) }

func config(link string) string {
	return fmt.Sprintf("client_interface = %q\nproxy { listen = %q }", link, proxyAddress)
}

func story(h *lab.Host) {
	fmt.Printf("Starting Consul, readdress and Nomad %s in a throwaway namespace.\n", nomadlab.V1_6)
	eth0 := h.AddLink("eth0", onEth0+"/24")
	h.AddLink("eth1", onEth1+"/24")
	d := demo{Host: h, consul: h.StartConsul(), daemon: h.StartDaemon(config("eth0"))}
	d.nomad = nomadlab.Start(h, nomadlab.Config{Version: nomadlab.V1_6, Interface: "eth0", Consul: proxyAddress})
	d.nomad.Run(nomadlab.Job{Name: job})
	d.id, d.allocation = d.nomad.ServiceID(job), d.nomad.Allocation(job)
	require.NoError(h, d.consul.API.Agent().EnableServiceMaintenance(d.id, maintenanceReason))
	nomadsWrites := d.nomad.WritingSyncs()

	fmt.Print("\n1. A job runs on eth0, with its service in maintenance. Nomad reaches Consul through the proxy.\n\n")
	d.show(onEth0)

	fmt.Print("\n2. Swap: client_interface = \"eth1\", then SIGHUP.\n\n")
	d.daemon.SIGHUP(config("eth1"))
	d.show(onEth1)

	fmt.Printf("\n3. Delete %s, and wait for two of Nomad's 30 s syncs, in which it would undo the move.\n\n", onEth0)
	eth0.Remove(onEth0 + "/24")
	d.nomad.WaitSyncs(2)
	d.daemon.WaitHealthy()
	d.show(onEth1)

	require.Equal(h, nomadsWrites, d.nomad.WritingSyncs(), "Nomad wrote to Consul")
	require.Len(h, d.daemon.Logged("service moved"), 1)
	fmt.Println("\nOne move, no registration from Nomad, no task restarted, and maintenance kept.")
}

type demo struct {
	*lab.Host
	consul *lab.Consul
	daemon *lab.Daemon
	nomad  *nomadlab.Agent

	id         string              // the service's
	allocation nomadlab.Allocation // as it was first seen
}

// show waits until the service is on address, and prints each party's view.
func (d demo) show(address string) {
	checks := d.nomad.WaitServing(d.consul, job, address)
	maintenance := d.consul.Checks()[api.ServiceMaintPrefix+d.id]
	require.NotNil(d, maintenance, "maintenance has ended")
	allocation := d.nomad.Allocation(job)
	require.Equal(d, d.allocation, allocation, "the task was restarted")

	proxy, err := api.NewClient(&api.Config{Address: proxyAddress})
	require.NoError(d, err)
	shown, _, err := proxy.Agent().Service(d.id, nil)
	require.NoError(d, err)
	require.Equal(d, onEth0, shown.Address, "the address that Nomad is shown")

	row := func(label, value string) { fmt.Printf("   %-15s %s\n", label, value) }
	row("Consul serves", d.consul.Service(d.id).Address)
	for _, check := range checks {
		row(strings.ToUpper(check.Type)+" check", strings.TrimSuffix(check.Output, " Output: "))
	}
	row("Maintenance", maintenance.Notes)
	row("Nomad is shown", shown.Address)
	row("Allocation", fmt.Sprintf("%.8s, running, %d restarts", allocation.ID, allocation.Restarts))
}
