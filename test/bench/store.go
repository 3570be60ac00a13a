package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/readdress/readdress/test/internal/lab"
)

// Each batch of the row store is so many registrations, one after the other.
const batches, batchSize = 9, 10

// A filledProxy has stored the services of an owner that still believes in the host's former address, as Nomad does.
type filledProxy struct {
	*follower
	front *lab.Front
	// unsent holds the registrations of services that listen, and are yet to be sent.
	unsent [][]byte
}

func (b *bench) filledProxy(stored int) *filledProxy {
	s := b.newSite(stored + batches*batchSize)
	p := &filledProxy{front: s.Consul.StartFront(), unsent: s.definitions()}
	p.follower = s.startDaemon(fmt.Sprintf("sync_interval = \"1h\"\nconsul { address = %q }\nproxy { listen = %q }", p.front.Address, proxyAddress))
	s.vacate()
	s.Eth0.Add(s.prefix())
	p.daemon.WaitLogged("binding changed", 1)
	p.send(stored, 8)
	p.daemon.WaitHealthy()
	s.awaitCatalog()
	s.settle()
	return p
}

func (p *filledProxy) send(n, atOnce int) (sent [][]byte) {
	sent, p.unsent = p.unsent[:n], p.unsent[n:]
	p.register(proxyAddress, sent, atOnce)
	return sent
}

// A cost is what readdress spent on one registration.
type cost struct {
	cpu  time.Duration
	disk int
}

// costOfBatch also counts what a registration leaves for later.
func (p *filledProxy) costOfBatch(send func()) cost {
	cpu, disk := p.daemon.CPU(), p.daemon.DiskWrites()
	send()
	time.Sleep(1200 * time.Millisecond) // a round that a registration asks for begins within a second
	p.settle()
	return cost{(p.daemon.CPU() - cpu) / batchSize, (p.daemon.DiskWrites() - disk) / batchSize}
}

// store compares a registration through the proxy with many services stored, and with few.
func (b *bench) store() {
	many, few := b.filledProxy(2000), b.filledProxy(200)
	defer many.close()
	defer few.close()
	var cpu [2][]time.Duration
	var disk [2][]int
	var last [][]byte
	for range batches {
		for i, p := range []*filledProxy{many, few} {
			c := p.costOfBatch(func() { last = p.send(batchSize, 1) })
			cpu[i], disk[i] = append(cpu[i], c.cpu), append(disk[i], c.disk)
		}
	}
	const what = "proxy, a new registration, 2000 stored against 200: "
	b.report.times(what+"CPU", median(cpu[0]), median(cpu[1]), 2)
	b.report.ratio(what+"disk", "%.0f B", float64(median(disk[0])), float64(median(disk[1])), 2)

	few.front.Reset()
	unchanged := few.costOfBatch(func() { few.register(proxyAddress, last, 1) })
	rounds := slices.DeleteFunc(few.front.Requests(), func(r lab.Request) bool { return r.Path != "/v1/agent/services" })
	b.report.amount("proxy, unchanged registrations: rounds", "%.0f", float64(len(rounds)), 0)
	b.report.amount("proxy, unchanged registrations: disk", "%.0f B", float64(unchanged.disk), 0)
}
