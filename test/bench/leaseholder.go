package main

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/readdress/readdress/test/internal/lab"
)

// outageLimit is when a host is given up. A refused agent may never come back by itself.
const outageLimit = 2 * time.Minute

// The scripts take the new address as $1.
const (
	registerScript = `
until curl -fs -X PUT 127.0.0.1:8500/v1/agent/service/register -d '{"Name": "web", "Address": "'$1'", "Port": 8080,
	"Check": {"HTTP": "http://'$1':8080/health", "Interval": %q}}'; do sleep 0.02; done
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
	address netip.Addr
	// lateBy is how long it has no address. hook is run with each new one, if it is set.
	lateBy time.Duration
	hook   string
	stops  []func()
}

// A starter starts a cluster's agents, and returns what ends each.
type starter func(*lab.Cluster) (stops []func())

func (b *bench) client(settings string) starter {
	return func(c *lab.Cluster) []func() {
		c.Start()
		stops := []func(){c.StartAgent(settings).Stop, c.Far.Kill, c.Server.Kill}
		for n := 4; n <= b.agents; n++ {
			address := fmt.Sprint("10.9.0.", n)
			stops = append(stops, c.StartClient(c.AddHost(fmt.Sprint(n), address+"/24"), address).Kill)
		}
		return stops
	}
}

func loneServer(c *lab.Cluster) []func() {
	c.StartLoneServer(lab.BoundTo(lab.OnEth0))
	return []func(){c.Agent.Stop, c.Far.Kill}
}

func oneOfThree(c *lab.Cluster) []func() {
	servers := c.StartServers(false)
	return []func(){servers[0].Stop, servers[1].Stop, servers[2].Stop, c.Far.Kill}
}

func (b *bench) newLeaseholder(start starter, interval string) *leaseholder {
	b.hosts++
	l := &leaseholder{Cluster: b.NewHost(fmt.Sprint("host-", b.hosts)).NewCluster(), address: netip.MustParseAddr(lab.OnEth0)}
	l.stops = start(l.Cluster)
	l.ServeHTTP(":8080")
	l.Agent.Register(&api.AgentServiceRegistration{
		Name: "web", Address: lab.OnEth0, Port: 8080,
		Check: &api.AgentServiceCheck{HTTP: "http://" + lab.OnEth0 + ":8080/health", Interval: interval, Status: api.HealthPassing},
	})
	l.WaitReached("web", lab.OnEth0)
	return l
}

// startReaddress gives it a config of one line, beside the block that stands in for systemd.
func (l *leaseholder) startReaddress(block string) *lab.Daemon {
	d := l.NewDaemon(lab.UseEth0 + block)
	d.StateDir = l.DiskDir("state")
	d.Start()
	d.WaitHealthy()
	l.stops = append([]func(){d.Kill}, l.stops...)
	return d
}

// renumber returns a function that waits until the client is served again, and gives the outage. After a late lease, that counts from the lease.
func (l *leaseholder) renumber() (wait func() time.Duration) {
	l.address = l.address.Next()
	lease := l.DHCP.Renumber
	if l.lateBy > 0 {
		l.DHCP.Release()
		time.Sleep(l.lateBy)
		lease = l.DHCP.Lease
	}
	stop, began := l.Observe("web"), time.Now()
	lease(l.address.String())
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
	for _, stop := range l.stops {
		stop()
	}
}
