package main

import (
	"cmp"
	"time"

	"github.com/readdress/readdress/test/internal/lab"
)

// A scene is a kind of host, and a change of its address.
type scene struct {
	row, name string
	// target is the longest that calls may fail.
	target time.Duration
	// isVariant says that it differs little from the scene before it, so it runs with one service, and with no hook.
	isVariant bool

	// start starts the cluster's agents, and returns what ends each.
	start      func(*lab.Cluster) (stops []func())
	bystanders int
	interval   string // of the checks, if not the usual one

	isPlanned  bool          // The host keeps both addresses. Otherwise DHCP replaces its lease.
	lateBy     time.Duration // how long it has no address
	cutsOthers bool          // The bystanders are unreachable from the change on.
}

func (s scene) checkInterval() string { return cmp.Or(s.interval, "10s") }

func (b *bench) scenes() []scene {
	const unnoticed = 250 * time.Millisecond
	bound, others := client(lab.BoundTo(lab.OnEth0)), b.agents-3
	variant := func(name string, s scene) scene {
		s.row, s.name, s.target, s.isVariant, s.bystanders = "outage", "DHCP, a client "+name, unnoticed, true, others
		return s
	}
	return []scene{
		{row: "planned", name: "planned, a client", start: bound, bystanders: others, isPlanned: true},
		{row: "planned", name: "planned, a follower of three", start: oneOfThree, isPlanned: true},
		{row: "outage", name: "DHCP, a client", target: unnoticed, start: bound, bystanders: others},
		variant("on 0.0.0.0", scene{start: client(lab.Wildcard(lab.OnEth0))}),
		variant("with 60 s checks", scene{start: bound, interval: "60s"}),
		variant("with a late lease", scene{start: bound, lateBy: 15 * time.Second}), // The cluster has given it up by then.
		{
			row: "unreachable", name: "DHCP, a client that can't reach 17 of 19 others", target: unnoticed,
			start: bound, bystanders: 17, cutsOthers: true,
		},
		{row: "servers", name: "DHCP, a follower of three", target: unnoticed, start: oneOfThree},
		{row: "lone", name: "DHCP, the only server", target: 8 * time.Second, start: loneServer},
		{row: "federated", name: "DHCP, the only server, from another datacenter", target: 15 * time.Second, start: federated},
	}
}

func client(settings string) func(*lab.Cluster) []func() {
	return func(c *lab.Cluster) []func() {
		c.Start()
		return []func(){c.StartAgent(settings).Stop, c.Far.Kill, c.Server.Kill}
	}
}

func loneServer(c *lab.Cluster) []func() {
	c.StartLoneServer(lab.BoundTo(lab.OnEth0))
	return []func(){c.Agent.Stop, c.Far.Kill}
}

func federated(c *lab.Cluster) []func() {
	c.StartFederated(lab.BoundTo(lab.OnEth0))
	return []func(){c.Agent.Stop, c.Far.Kill}
}

func oneOfThree(c *lab.Cluster) []func() {
	servers := c.StartServers(false)
	return []func(){servers[0].Stop, servers[1].Stop, servers[2].Stop, c.Far.Kill}
}
