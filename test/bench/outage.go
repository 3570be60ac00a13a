package main

import (
	"fmt"
	"log"
	"slices"
	"sync"
	"time"

	"github.com/readdress/readdress/test/internal/lab"
)

const (
	outageRuns = 9
	// serverRuns is fewer, since each run waits for Raft.
	serverRuns = 5
	// lateBy is long enough for the cluster to have given the node up.
	lateBy = 15 * time.Second
	// mostAgents is how many the machine is asked to run at once for the slow contender.
	mostAgents = 27
)

// An entrant is a host, and the outages of its renumberings.
type entrant struct {
	name string
	*leaseholder
	outages []time.Duration
}

func (c *entrant) median() time.Duration {
	log.Printf("  %s: %s to %s in %d runs", c.name, short(slices.Min(c.outages)), short(slices.Max(c.outages)), len(c.outages))
	return median(c.outages)
}

// outage measures what the renumbering of a Consul client's host costs a client on another host.
func (b *bench) outage() {
	floor := &entrant{name: "the floor", leaseholder: b.newLeaseholder(b.client(lab.Wildcard(lab.OnEth0)), "1s")}
	floor.hook = floor.WriteFile("hook", fmt.Sprintf(fastestRestart, floor.Agent.AddressFile, floor.Agent.RestartScript, "1s"))
	var ours []*entrant
	for _, interval := range []string{"10s", "60s"} {
		for _, host := range []struct {
			name, settings string
			lateBy         time.Duration
		}{{"bound", lab.BoundTo(lab.OnEth0), 0}, {"on 0.0.0.0", lab.Wildcard(lab.OnEth0), 0}, {"bound, late lease", lab.BoundTo(lab.OnEth0), lateBy}} {
			l := b.newLeaseholder(b.client(host.settings), interval)
			l.lateBy = host.lateBy
			l.startReaddress(l.Agent.Block())
			ours = append(ours, &entrant{name: fmt.Sprintf("%s, %s checks", host.name, interval), leaseholder: l})
		}
	}

	all := append([]*entrant{floor}, ours...)
	for range outageRuns {
		var late sync.WaitGroup // they mostly wait, so the others take their turns meanwhile
		for _, c := range all {
			if c.lateBy > 0 {
				late.Go(func() { c.outages = append(c.outages, c.renumber()()) })
			}
		}
		for _, c := range all {
			if c.lateBy == 0 {
				c.outages = append(c.outages, c.renumber()())
			}
		}
		late.Wait()
	}
	for _, c := range all {
		c.close()
	}

	least := floor.median()
	for _, c := range ours {
		what, outage := fmt.Sprintf("outage, %d agents, %s", b.agents, c.name), c.median()
		b.report.times(what, outage, least, noTarget)
		b.report.amount(what+": above the floor", "%.2f s", (outage - least).Seconds(), 1.5)
	}
	hook := b.withUsualHook(b.client(lab.BoundTo(lab.OnEth0)), min(outageRuns, max(1, mostAgents/b.agents)))
	b.report.times(fmt.Sprintf("outage, %d agents, %s: against a DHCP hook", b.agents, ours[0].name), median(ours[0].outages), hook.median(), 1)
}

// servers measures the same for the host of a server.
func (b *bench) servers() {
	for _, site := range []struct {
		name  string
		start starter
	}{{"one box", loneServer}, {"a follower of three", oneOfThree}} {
		ours := &entrant{name: site.name, leaseholder: b.newLeaseholder(site.start, "10s")}
		d := ours.startReaddress(lab.AllowServer(ours.Agent.Block()))
		for range serverRuns {
			d.WaitMovable()
			ours.outages = append(ours.outages, ours.renumber()())
		}
		ours.close()
		b.report.times("outage, "+site.name+": against a DHCP hook", ours.median(), b.withUsualHook(site.start, serverRuns).median(), 1.0/3)
	}
}

// withUsualHook has a DHCP hook restart an agent which is bound to the address. That is nearly all
// waiting, so the runs are made at once, each in a cluster of its own.
func (b *bench) withUsualHook(start starter, runs int) *entrant {
	hook := &entrant{name: "a DHCP hook", outages: make([]time.Duration, runs)}
	var hosts []*leaseholder
	for range runs {
		l := b.newLeaseholder(start, "10s")
		defer l.close()
		l.hook = l.WriteFile("hook", fmt.Sprintf(usualRestart, l.Agent.AddressFile, l.Agent.StopScript, l.Agent.StartScript, "10s"))
		hosts = append(hosts, l)
	}
	var all sync.WaitGroup
	for i, l := range hosts {
		wait := l.renumber()
		all.Go(func() { hook.outages[i] = wait() })
	}
	all.Wait()
	return hook
}
