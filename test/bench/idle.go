package main

import (
	"log"
	"time"
)

// leastIdle spans two comparisons with the agent at the default sync_interval.
const leastIdle = 70 * time.Second

// idle leaves readdress alone after one move of 100 services, until end is called.
func (b *bench) idle() (end func()) {
	f := b.adopted(100)
	f.move()
	f.daemon.WaitHealthy()
	f.settle()
	start, cpu, disk := time.Now(), f.daemon.CPU(), f.daemon.DiskWrites()

	return func() {
		if b.Failed() {
			return
		}
		log.Print("measuring idle")
		time.Sleep(leastIdle - time.Since(start))
		idled := time.Since(start)
		what := "idle for " + idled.Round(time.Second).String() + ", 100 services: "
		b.report.amount(what+"resident", "%.1f MB", float64(f.daemon.Resident())/1e6, 40)
		b.report.amount(what+"share of a core", "%.3f %%", 100*float64(f.daemon.CPU()-cpu)/float64(idled), 0.05)
		b.report.amount(what+"writes to Consul", "%.0f", float64(len(f.services.drain())+len(f.checks.drain())), 0)
		b.report.amount(what+"written to disk", "%.0f B", float64(f.daemon.DiskWrites()-disk), 0)
	}
}
