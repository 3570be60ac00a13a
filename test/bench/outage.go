package main

import (
	"fmt"
	"log"
	"net/netip"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/readdress/readdress/test/internal/lab"
)

const (
	outageRuns = 9
	// outageLimit is when a host is given up. A refused agent may never come back by itself.
	outageLimit = 2 * time.Minute
	// mostAgents is how many the machine is asked to run at once for the slow contender.
	mostAgents = 27
)

// The scripts take the new address as $1.
const (
	registerScript = `
until curl -fs -X PUT 127.0.0.1:8500/v1/agent/service/register -d '{"Name": "web", "Address": "'$1'", "Port": 8080,
	"Check": {"HTTP": "http://'$1':8080/health", "Interval": "1s"}}'; do sleep 0.02; done
`
	fastestRestart = `#!/bin/sh
echo '{"advertise_addr": "'$1'"}' >%q
%q` + registerScript
	// As systemd would, it gives the agent 90 s to end.
	usualRestart = `#!/bin/sh
echo '{"bind_addr": "'$1'"}' >%q
%q 90
%q` + registerScript
)

// A leaseholder is a cluster's host, which DHCP renumbers while a client on another host calls its service.
type leaseholder struct {
	*lab.Cluster
	agent   *lab.Agent
	address netip.Addr
	// hook is run with each new address, if it is set.
	hook    string
	clients []*lab.Consul
}

func (b *bench) newLeaseholder(settings string) *leaseholder {
	b.hosts++
	l := &leaseholder{Cluster: b.NewHost(fmt.Sprint("host-", b.hosts)).StartCluster(), address: netip.MustParseAddr(lab.OnEth0)}
	l.agent, l.clients = l.StartAgent(settings), []*lab.Consul{l.Far}
	for n := 4; n <= b.agents; n++ {
		address := fmt.Sprint("10.9.0.", n)
		l.clients = append(l.clients, l.StartClient(l.AddHost(fmt.Sprint(n), address+"/24"), address))
	}
	l.ServeHTTP(":8080")
	l.agent.Register(&api.AgentServiceRegistration{
		Name: "web", Address: lab.OnEth0, Port: 8080, Check: &api.AgentServiceCheck{HTTP: "http://" + lab.OnEth0 + ":8080/health", Interval: "1s"},
	})
	l.WaitReached("web", lab.OnEth0)
	return l
}

// renumber returns a function that waits until the client is served again, and gives the outage.
func (l *leaseholder) renumber() (wait func() time.Duration) {
	l.address = l.address.Next()
	stop, began := l.Observe("web"), time.Now()
	l.DHCP.Renumber(l.address.String())
	if l.hook != "" {
		l.Host.Start("hook", l.Command(l.hook, l.address.String()))
	}
	return func() time.Duration {
		// A host that seems to be back can still be found failed, so it must stay back for a while.
		const steady = 3 * time.Second
		for failed := time.Now(); time.Since(failed) < steady && time.Since(began) < outageLimit; time.Sleep(100 * time.Millisecond) {
			if reached, _ := l.Reach("web"); reached != l.address.String() || l.Member() != reached {
				failed = time.Now()
			}
		}
		return min(stop(), outageLimit)
	}
}

func (l *leaseholder) close() {
	l.agent.Stop()
	for _, c := range append(l.clients, l.Server) {
		c.Kill()
	}
}

// outage measures what a renumbering costs a client on another host.
func (b *bench) outage() {
	ours, floor := b.newLeaseholder(lab.Wildcard(lab.OnEth0)), b.newLeaseholder(lab.Wildcard(lab.OnEth0))
	floor.hook = floor.WriteFile("hook", fmt.Sprintf(fastestRestart, floor.agent.AddressFile, floor.agent.RestartScript))
	d := ours.NewDaemon("client_interface = \"eth0\"\nclose_dead_connections = true\n" + ours.agent.Block())
	d.NetAdmin, d.StateDir = true, ours.DiskDir("state")
	d.Start()
	d.WaitHealthy()
	var withReaddress, withFloor []time.Duration
	for range outageRuns {
		withReaddress, withFloor = append(withReaddress, ours.renumber()()), append(withFloor, floor.renumber()())
	}
	d.Stop()
	ours.close()
	floor.close()
	withHook := b.usualOutages()

	for name, runs := range map[string][]time.Duration{"readdress": withReaddress, "the floor": withFloor, "a DHCP hook": withHook} {
		slices.Sort(runs)
		log.Printf("  outages with %s: %s to %s in %d runs", name, short(runs[0]), short(runs[len(runs)-1]), len(runs))
	}
	what := fmt.Sprintf("outage of a renumbering, %d agents: ", b.agents)
	b.report.times(what+"against the floor", median(withReaddress), median(withFloor), noTarget)
	b.report.amount(what+"above the floor", "%.2f s", (median(withReaddress) - median(withFloor)).Seconds(), 1.5)
	b.report.times(what+"against a DHCP hook", median(withReaddress), median(withHook), 1)
}

// usualOutages are those of a DHCP hook that restarts an agent which is bound to the address. That is nearly all
// waiting, so the runs are made at once, each in a cluster of its own.
func (b *bench) usualOutages() (outages []time.Duration) {
	var hosts []*leaseholder
	for range min(outageRuns, max(1, mostAgents/b.agents)) {
		l := b.newLeaseholder(lab.BoundTo(lab.OnEth0))
		defer l.close()
		l.hook = l.WriteFile("hook", fmt.Sprintf(usualRestart, l.agent.AddressFile, l.agent.StopScript, l.agent.StartScript))
		hosts = append(hosts, l)
	}
	var waits []func() time.Duration
	for _, l := range hosts {
		waits = append(waits, l.renumber())
	}
	for _, wait := range waits {
		outages = append(outages, wait())
	}
	return outages
}
