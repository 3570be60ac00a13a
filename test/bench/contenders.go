package main

import (
	"bytes"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/readdress/readdress/test/internal/lab"
)

// A sample is one move, timed from the moment the kernel is given the address.
type sample struct {
	saved   time.Duration // until readdress has stored its state
	stored  time.Duration // until the agent has stored the last service
	shown   time.Duration // until the catalog shows them all
	cpu     time.Duration // readdress's own
	writes  int           // to the agent
	entries int           // in the servers' Raft log
}

// A contender moves its site's services to a new address.
type contender interface{ move() sample }

// race lets the contenders take turns, so that a slow spell of the machine
// falls on all alike.
func race(rounds int, contenders ...contender) []series {
	results := make([]series, len(contenders))
	for round := range rounds {
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			results[i] = append(results[i], contenders[i].move())
		}
	}
	return results
}

// vacate takes the site's address away, and picks one that it has never had.
func (s *site) vacate() {
	s.Eth0.Remove(s.prefix())
	s.address = s.address.Next()
	s.logged = s.raftIndex()
	s.settle()
	s.services.drain()
	s.checks.drain()
}

// awaitMove times a move that goes through the agent's API.
func (s *site) awaitMove() (stored, shown time.Time) {
	stored = s.services.await(s.size)
	s.awaitCatalog()
	return stored, time.Now()
}

// sampleOf waits for what follows a move, and counts it in.
func (s *site) sampleOf(stored, shown time.Duration, complete func(*sample)) sample {
	s.settle()
	result := sample{stored: stored, shown: shown, writes: max(s.size+len(s.services.drain()), len(s.checks.drain())), entries: s.raftIndex() - s.logged}
	complete(&result)
	return result
}

// A floor is a bare client that is told of the change and has its
// registrations ready.
type floor struct {
	*site
	atOnce int
}

func (f floor) move() sample { return moveAlone(f) }

func (f floor) prepare() (start func(), complete func(*sample)) {
	f.vacate()
	f.Eth0.Add(f.prefix())
	bodies := f.definitions()
	var sending sync.WaitGroup
	return func() { sending.Go(func() { f.register(lab.ConsulHTTP, bodies, f.atOnce) }) }, func(*sample) { sending.Wait() }
}

const proxyAddress = "127.0.0.1:8550"

// A follower is readdress, with its state_dir on disk.
type follower struct {
	*site
	daemon *lab.Daemon
	state  *folder
	empty  int // its resident bytes before it had services
}

func (b *bench) adopted(size int) *follower {
	return b.newSite(size).follow("", lab.ConsulHTTP)
}

func (b *bench) proxied(size int) *follower {
	return b.newSite(size).follow(fmt.Sprintf("proxy { listen = %q }", proxyAddress), proxyAddress)
}

// follow starts readdress, and registers the site's services at an address.
func (s *site) follow(config, registerAt string) *follower {
	f := s.startDaemon(config)
	s.register(registerAt, s.definitions(), 8)
	f.daemon.WaitHealthy()
	return f
}

func (s *site) startDaemon(config string) *follower {
	d := s.NewDaemon("client_interface = \"eth0\"\n" + config)
	d.StateDir = s.DiskDir("state")
	d.Start()
	s.processes = append(s.processes, d.Process)
	return &follower{site: s, daemon: d, state: watch(s.Host, d.StateDir), empty: d.Resident()}
}

func (f *follower) move() sample { return moveAlone(f) }

func (f *follower) prepare() (start func(), complete func(*sample)) {
	f.vacate()
	f.state.drain()
	cpu := f.daemon.CPU()
	var began time.Time
	start = func() {
		began = time.Now()
		f.Eth0.Add(f.prefix())
	}
	return start, func(result *sample) {
		result.cpu = f.daemon.CPU() - cpu
		if saves := f.state.drain(); len(saves) > 0 {
			result.saved = saves[0].Sub(began)
		}
	}
}

// A script is what people write for themselves.
type script struct{ *site }

const scriptText = `#!/bin/sh
old=$1 files=$2 consul=$3
ip -4 -o monitor address dev eth0 | while read -r first _ _ prefix _; do
	[ "$first" = Deleted ] && continue
	new=${prefix%/*}
	sed -i "s/$old\b/$new/g" "$files"/*.json
	"$consul" reload
	old=$new
done
`

// script has all services in one file, which is the quickest to rewrite and load.
func (b *bench) script(size int) script {
	s := b.newSite(size)
	s.WriteFile(filepath.Join(s.Consul.ConfigDir, "services.json"), fmt.Sprintf(`{"services": [%s]}`, bytes.Join(s.definitions(), []byte(","))))
	s.Consul.Reload()
	s.WaitFor("the catalog to fill", func() bool {
		names, _, err := s.Consul.API.Catalog().Services(nil)
		return err == nil && len(names) > size
	})
	monitor := s.Start("script", s.Command(s.WriteFile("follow.sh", scriptText), s.address.String(), s.Consul.ConfigDir, s.Tool("consul")))
	s.processes = append(s.processes, monitor)
	s.WaitFor("the script to listen", func() bool {
		s.Eth0.Add(s.prefix()) // a renewal, which is an event too
		time.Sleep(time.Second)
		return monitor.Log() != ""
	})
	return script{s}
}

func (s script) move() sample {
	s.vacate()
	start := time.Now()
	s.Eth0.Add(s.prefix())
	s.awaitCatalog()
	shown := time.Since(start)
	s.settle()
	return sample{shown: shown, entries: s.raftIndex() - s.logged}
}
