package main

import (
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/readdress/readdress/test/internal/lab"
)

// outages measures what each scene of these rows costs a client on another host, with readdress and with the hook.
func (b *bench) outages(rows []string) {
	scenes := slices.DeleteFunc(b.scenes(), func(s scene) bool { return !slices.Contains(rows, s.row) })
	bySize := map[int]map[string][]loss{}
	for _, services := range b.services {
		bySize[services] = map[string][]loss{}
		sized := slices.DeleteFunc(slices.Clone(scenes), func(s scene) bool { return s.isVariant && services > 1 })
		atOnce := max(1, len(sized))
		if services > 100 { // Their checks would slow each other.
			atOnce = 1
		}
		for group := range slices.Chunk(sized, atOnce) {
			for i, losses := range b.withReaddress(group, services) {
				bySize[services][group[i].name] = losses
			}
		}
	}
	for _, s := range scenes {
		var hook []time.Duration
		if b.hook && !s.isVariant {
			hook = b.withHook(s)
			log.Printf("  %s, the hook: %v", s.name, hook)
		}
		for _, services := range b.services {
			if losses, ok := bySize[services][s.name]; ok {
				b.report.outage(s.name, services, losses, hook, s.target)
			}
		}
	}
}

// withReaddress has the scenes' clusters wait side by side, and take turns to change.
func (b *bench) withReaddress(scenes []scene, services int) [][]loss {
	hosts := make([]*leaseholder, len(scenes))
	b.each(len(scenes), len(scenes), func(i int) {
		hosts[i] = b.newLeaseholder(scenes[i], services)
		hosts[i].startReaddress()
		hosts[i].settle()
	})
	var turn sync.Mutex
	losses := make([][]loss, len(scenes))
	b.each(len(scenes), len(scenes), func(i int) {
		defer hosts[i].close()
		for range b.runs {
			losses[i] = append(losses[i], hosts[i].measure(&turn))
		}
		log.Printf("  %s, %d services: %s", scenes[i].name, services, losses[i])
	})
	return losses
}

// wholeSite renumbers three servers and six clients within 10 s. The outage lasts from the first change until each
// machine's agent takes a write, and finds each service.
func (b *bench) wholeSite() {
	const limit = 4 * time.Minute
	layout := lab.Layout{Servers: 3, Clients: 6, Settings: lab.BoundTo}
	machines := layout.Servers + layout.Clients
	renumber := func(n *lab.Network, seed int, change func(*lab.Machine)) time.Duration {
		defer n.Close()
		began := time.Now()
		n.Scatter(rand.New(rand.NewPCG(uint64(seed), 0)), 10*time.Second, change)
		return awaitSteady(began, limit, func() bool { return n.Served() == nil })
	}

	var ours []loss
	for _, outage := range b.inParallel(2*machines, func(seed int) time.Duration {
		n := b.nextHost().StartNetwork(layout)
		n.StartDaemons()
		return renumber(n, seed, (*lab.Machine).Renumber)
	}) {
		ours = append(ours, loss{calls: outage})
	}
	log.Printf("  the site: %s", ours)
	var hook []time.Duration
	if b.hook {
		hook = b.inParallel(machines, func(seed int) time.Duration {
			return renumber(b.nextHost().StartNetwork(layout), seed, func(m *lab.Machine) {
				m.Renumber()
				m.Start("hook", m.Command(writeHook(m.Host, m.Agent, "web"), m.Address))
			})
		})
		log.Printf("  the site, the hook: %v", hook)
	}
	b.report.outage("three servers and six clients, within 10 s", 1, ours, hook, time.Minute)
}

// early measures what running checks early after a restart costs the workloads of 2,000 services.
func (b *bench) early() {
	const services, interval, next = 2000, time.Minute, "10.1.0.77"
	c := b.nextHost().NewCluster()
	for _, stop := range client(lab.BoundTo(lab.OnEth0))(c) {
		defer stop()
	}
	workload := c.ServeProbed(services, interval)
	d := c.StartDaemon(lab.UseEth0 + c.Agent.Block())
	defer d.Kill()
	d.WaitHealthy()
	workload.Reset()

	c.DHCP.Renumber(next)
	workload.WaitAllOn(next)
	d.WaitHealthy()

	what, usual := fmt.Sprintf("%d checks at 60 s, after a restart: ", services), services/interval.Seconds()
	b.report.amount(what+"the longest early run", "%.1f s", workload.LongestEarlyRun().Seconds(), 15)
	b.report.ratio(what+"most probes a second, against usual", "%.0f", float64(workload.PeakRate()), usual, 5)
}
