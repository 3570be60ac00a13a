// Command demo-nomad takes two running Nomad jobs through a renumbering and a swap of
// interfaces, in throwaway network namespaces. It checks all that it prints,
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
	nextLease = "10.1.0.77"

	proxyAddress      = "127.0.0.1:8550"
	maintenanceReason = "schema migration"
)

// The job "web" listens on all addresses, and "api" on NOMAD_IP alone.
var jobs = []nomadlab.Job{{Name: "web"}, {Name: "api", BindNomadIP: true}}

func main() { lab.Main(story) }

func story(h *lab.Host) {
	fmt.Printf("Starting a Consul cluster, DHCP, readdress and Nomad %s in throwaway namespaces.\n", nomadlab.V1_6)
	c := h.StartCluster()
	d := demo{Cluster: c, agent: c.StartAgent(lab.Wildcard(lab.OnEth0)), allocations: map[string]nomadlab.Allocation{}}
	d.daemon = h.NewDaemon(d.config("eth0"))
	d.daemon.NetAdmin = true
	d.daemon.Start()
	d.nomad = nomadlab.Start(h, nomadlab.Config{Version: nomadlab.V1_6, Interface: "eth0", Consul: proxyAddress, Cluster: c})
	d.nomad.Run(jobs...)
	for _, job := range jobs {
		d.allocations[job.Name] = d.nomad.Allocation(job.Name)
	}
	require.NoError(h, d.agent.API.Agent().EnableServiceMaintenance(d.nomad.ServiceID("web"), maintenanceReason))

	fmt.Print("\n1. Two jobs run on eth0: web is in maintenance, and api listens on NOMAD_IP alone. Nomad reaches Consul through the proxy.\n")
	d.show(lab.OnEth0)

	fmt.Printf("\n2. DHCP takes %s away, and gives the host %s.\n", lab.OnEth0, nextLease)
	c.DHCP.Renumber(nextLease)
	c.WaitMember(nextLease)
	d.show(nextLease)
	nomadsWrites := d.nomad.WritingSyncs()

	fmt.Print("\n3. Swap: client_interface = \"eth1\", then SIGHUP. Wait for two of Nomad's 30 s syncs, in which it would undo the move.\n")
	d.daemon.SIGHUP(d.config("eth1"))
	d.nomad.WaitSyncs(2)
	d.show(lab.OnEth1)

	require.Equal(h, nomadsWrites, d.nomad.WritingSyncs(), "Nomad wrote to Consul")
	require.Len(h, d.daemon.Logged("service moved"), 2*len(jobs))
	fmt.Println("\nTwo moves, none undone by Nomad, no task restarted, and maintenance kept.")
}

type demo struct {
	*lab.Cluster
	agent  *lab.Agent
	daemon *lab.Daemon
	nomad  *nomadlab.Agent

	allocations map[string]nomadlab.Allocation // by job, as they were first seen
}

func (d demo) config(link string) string {
	return fmt.Sprintf("client_interface = %q\nproxy { listen = %q }\nclose_dead_connections = true\nforward {}\n%s", link, proxyAddress, d.agent.Block())
}

func row(label, value string) { fmt.Printf("      %-15s %s\n", label, value) }

// show waits until both services are on address, and prints each party's view.
func (d demo) show(address string) {
	d.showJob("web", address)
	maintenance := d.agent.Checks()[api.ServiceMaintPrefix+d.nomad.ServiceID("web")]
	require.NotNil(d, maintenance, "maintenance has ended")
	row("Maintenance", maintenance.Notes)

	d.showJob("api", address)
	d.WaitReached("api", address)
	row("Another host", "finds it by DNS on "+address+", and gets an answer")
	forwards := d.daemon.WaitHealthy().Service(d.nomad.ServiceID("api")).Forwards
	require.Equal(d, address == lab.OnEth0, len(forwards) == 0, "it has a forward exactly when it is not on NOMAD_IP")
	for _, f := range forwards {
		row("Forward", f.From+" -> "+f.To)
	}
}

func (d demo) showJob(job, address string) {
	id, checks := d.nomad.ServiceID(job), d.nomad.WaitServing(d.agent.Consul, job, address)
	allocation := d.nomad.Allocation(job)
	require.Equal(d, d.allocations[job], allocation, "the task was restarted")

	proxy, err := api.NewClient(&api.Config{Address: proxyAddress})
	require.NoError(d, err)
	shown, _, err := proxy.Agent().Service(id, nil)
	require.NoError(d, err)
	require.Equal(d, lab.OnEth0, shown.Address, "the address that Nomad is shown")

	fmt.Printf("\n   %s\n", job)
	row("Consul serves", d.agent.Service(id).Address)
	for _, check := range checks {
		row(strings.ToUpper(check.Type)+" check", strings.TrimSuffix(check.Output, " Output: "))
	}
	row("Nomad is shown", shown.Address)
	row("Allocation", fmt.Sprintf("%.8s, running, %d restarts", allocation.ID, allocation.Restarts))
}
