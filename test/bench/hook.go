package main

import (
	"fmt"
	"sync"
	"time"

	"github.com/readdress/readdress/test/internal/lab"
)

// hookScript takes the new address as $1. As systemd would, it gives the agent 90 s to end.
const hookScript = `#!/bin/sh
echo '{"bind_addr": "'$1'"}' >%q
%q 90
%q
until curl -fs -X PUT 127.0.0.1:8500/v1/agent/service/register -d '{"Name": %q, "Address": "'$1'", "Port": 8080,
	"Check": {"HTTP": "http://'$1':8080/health", "Interval": "10s"}}'; do sleep 0.1; done
`

// writeHook writes what people use without readdress: a script that restarts the agent, and registers the service.
func writeHook(h *lab.Host, agent *lab.Agent, service string) string {
	return h.WriteFile("hook", fmt.Sprintf(hookScript, agent.AddressFile, agent.StopScript, agent.StartScript, service))
}

// withHook measures a scene with the hook and one service. A hook can leave a cluster broken, so each run has its own.
func (b *bench) withHook(s scene) []time.Duration {
	return b.inParallel(s.bystanders+4, func(int) time.Duration {
		l := b.newLeaseholder(s, 1)
		defer l.close()
		l.hook = writeHook(l.Host, l.Agent, l.called())
		return l.measure(new(sync.Mutex)).calls
	})
}

// mostProcesses is how many agents and daemons the machine is asked to run at once.
const mostProcesses = 63

// inParallel makes the runs of what is nearly all waiting, as many at once as the machine can hold.
func (b *bench) inParallel(processes int, run func(n int) time.Duration) []time.Duration {
	outages := make([]time.Duration, b.runs)
	b.each(b.runs, max(1, mostProcesses/processes), func(n int) { outages[n] = run(n) })
	return outages
}

// each calls f for 0 to count-1, so many at once.
func (b *bench) each(count, atOnce int, f func(n int)) {
	var all sync.WaitGroup
	slots := make(chan struct{}, atOnce)
	for n := range count {
		slots <- struct{}{}
		all.Go(func() {
			defer func() { <-slots }()
			f(n)
		})
	}
	all.Wait()
	if b.Failed() {
		b.FailNow()
	}
}
