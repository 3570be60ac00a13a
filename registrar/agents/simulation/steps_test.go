package simulation

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/agents/restart"
)

// play runs a story on a host where all is well at first, and expects that all is well in the end.
func play(t *testing.T, seed uint64, s setup, story func(*world)) (w *world) {
	t.Helper()
	synctest.Test(t, func(*testing.T) {
		w = newWorld(seed, s)
		defer w.shutDown()
		w.do(func() {
			w.local.isRestartNoted = true
			w.startAgents()
			w.after(time.Duration(seed%60)*time.Second, w.sweep)
		})
		time.Sleep(10 * time.Second)
		w.startDaemon()
		time.Sleep(2 * time.Second)

		story(w)
		w.becomeStill()
		w.requests.Wait()
		w.settle()
	})
	return w
}

func (w *world) startAgents() {
	if w.consul.start(); w.hasNomad {
		w.nomad.start()
	}
}

func (w *world) shutDown() {
	w.killDaemon()
	w.do(func() { w.isOver = true })
	time.Sleep(3 * time.Minute) // for a start that goes on without the daemon
}

// step makes one change to the world, and tells the daemon what the kernel would.
func (w *world) step(text string, change func()) {
	var hasHostChanged bool
	w.do(func() {
		if text != "" {
			w.tell("STEP: %s", text)
		}
		w.judge.disturbedAt, w.judge.mustBeFound = time.Now(), false
		before := w.network
		change()
		if hasHostChanged = before.eth0 != w.eth0 || before.link != w.link; hasHostChanged {
			w.judge.changedAt = time.Now()
		}
	})
	if hasHostChanged && w.daemon != nil {
		w.daemon.update()
	}
}

// later lets the world react when a time that a step has set is over.
func (w *world) later(d time.Duration) time.Time {
	w.after(d, func() { w.judge.disturbedAt = time.Now() })
	return time.Now().Add(d)
}

func (w *world) lease(addr netip.Addr) { w.leaseWithRouteAfter(addr, 0) }

func (w *world) leaseWithRouteAfter(addr netip.Addr, late time.Duration) {
	w.step("the lease is now "+addr.String()+", and its route comes after "+late.String(), func() { w.eth0, w.routedAt = addr, w.later(late) })
}

func (w *world) loseLease() { w.step("the lease is lost", func() { w.eth0 = netip.Addr{} }) }

func (w *world) dropPackets(d time.Duration) {
	w.step("all packets are lost for "+d.String(), func() { w.droppedUntil = w.later(d) })
}

func (w *world) spoilStarts(s *supervisor, mishaps ...mishap) {
	w.do(func() {
		w.tell("STEP: the next starts of %s: %v", s.name.Title(), mishaps)
		s.mishaps, w.judge.mustBeFound = mishaps, false
	})
}

// flap changes the lease every few seconds, and expects that restarts slow down.
func (w *world) flap(period, total time.Duration) {
	const most = 10
	var before int
	w.do(func() {
		w.tell("STEP: the lease changes every %s for %s", period, total)
		before = w.consul.restarts
	})
	for i := range int(total / period) {
		w.step("", func() { w.eth0 = []netip.Addr{addressB, addressC, addressA}[i%3] })
		time.Sleep(period)
	}
	w.do(func() {
		if restarts := w.consul.restarts - before; restarts > most {
			w.fail("a change every %s has cost %d restarts in %s", period, restarts, total)
		}
	})
}

func (w *world) operatorStops(s *supervisor) {
	w.step("the operator stops "+s.name.Title(), func() {
		// Nothing tells that from the agent's own end while a start is owed, or is about to be.
		memory := w.disk.Memory
		isOwed := memory.Consul.Restart.Debt != restart.NoDebt || memory.Nomad.Restart.Debt != restart.NoDebt
		s.isStoppedByOperator = !isOwed && !s.isIntended && s.process != nil && s.process.socket != 0 && w.has(s.process.address)
		s.end()
		s.isOperators, w.judge.isGuarded = true, false
	})
}

func (w *world) operatorStarts(s *supervisor) {
	w.step("the operator starts "+s.name.Title(), func() {
		if s.isStoppedByOperator = false; s.process == nil {
			s.failedStarts, s.isOperators = 0, true
			s.start()
			w.judge.isOurStart = w.judge.isOurStart && s != w.consul
		}
	})
}

// restartDaemon kills it, and starts it again after a while. The clock may be set meanwhile.
func (w *world) restartDaemon(after, clockStep time.Duration) {
	w.do(func() { w.tell("STEP: readdress is killed for %s, and the clock steps by %s", after, clockStep) })
	w.killDaemon()
	time.Sleep(after)
	w.step("readdress starts", func() { w.disk.clockStep = clockStep })
	w.startDaemon()
}

// reboot has Consul start first, and readdress after a while.
func (w *world) reboot(lease netip.Addr, daemonAfter time.Duration) {
	w.killDaemon()
	w.step("the host goes down", func() {
		w.consul.end()
		w.nomad.end()
		w.goodbye, w.judge.isGuarded = nil, false
	})
	time.Sleep(10 * time.Second)
	w.step("the host boots on "+lease.String(), func() {
		w.eth0, w.routedAt, w.judge.isOurStart = lease, time.Time{}, false
		for _, s := range []*supervisor{w.consul, w.nomad.supervisor} {
			s.isStoppedByOperator, s.failedStarts, s.isOperators = false, 0, w.hasCommand || len(s.mishaps) > 0
			if s.process == nil && (s == w.consul || w.hasNomad) {
				s.start()
			}
		}
	})
	time.Sleep(daemonAfter)
	w.step("readdress starts", func() { w.judge.changedAt = time.Now() })
	w.startDaemon()
}

func (w *world) setPeerDown(i int, isDown bool) {
	w.step(map[bool]string{true: "a peer fails", false: "a peer is back"}[isDown], func() {
		switch other := &w.cluster.peers[i]; {
		case !isDown:
			other.downSince = time.Time{}
		case other.downSince.IsZero():
			other.downSince = time.Now()
		}
	})
}

// moveServers gives all peers other addresses. They are restarted there, and so forget this node. DNS follows after a while.
func (w *world) moveServers(dnsAfter time.Duration) {
	w.step("the other servers move, and DNS follows after "+dnsAfter.String(), func() {
		c := &w.cluster
		for i := range c.peers {
			c.peers[i].addr = c.peers[i].addr.Next().Next()
		}
		c.movedAt = time.Now()
		w.setMember(0, netip.Addr{})
		w.after(dnsAfter, c.updateDNS)
	})
}

// moveServersInTurn gives all peers other addresses as `move-agent` does, so that gossip and Raft keep up.
func (w *world) moveServersInTurn() {
	w.step("the other servers move in turn", func() {
		for i := range w.cluster.peers {
			w.cluster.peers[i].addr = w.cluster.peers[i].addr.Next().Next()
		}
		w.consul.process.server = w.cluster.peers[0].addr
	})
}

// setMaintenance needs an agent that answers.
func (w *world) setMaintenance(id string) {
	w.do(func() {
		if p := w.consul.process; p != nil && p.socket != 0 && id != w.local.maintenance {
			w.tell("STEP: maintenance is now %q", id)
			w.local.maintenance = id
			w.judge.isMaintenanceKnown, w.judge.isGuarded, w.judge.mustBeFound = false, false, false
		}
	})
}

// swap sets client_interface to the other link, and begins `move-agent`. The channel gets its outcome.
func (w *world) swap(isForced bool) <-chan error {
	var isWell bool
	w.do(func() {
		isWell = w.unfinished() == "" && w.isRouted(w.eth0) && w.isRouted(onEth1) && len(w.consul.mishaps) == 0 &&
			w.cluster.peersUp() == len(w.cluster.peers) && !w.cluster.hasDeadMembers && w.local.synced[""] == w.local.state("")
	})
	w.step("client_interface is swapped, and the operator runs move-agent", func() {
		w.link = map[string]string{"eth0": "eth1", "eth1": "eth0"}[w.link]
		w.judge.mustBeFound, w.nomad.isForced = isWell && w.role != loneServer, w.nomad.isForced || isForced
	})
	d, outcome := w.daemon, make(chan error, 1)
	d.reload()
	w.requests.Go(func() {
		ignore := func(string) {}
		_, _, err := d.loop.Move(d.ctx, agents.Request{IsForced: isForced, Waiting: ignore, Note: ignore})
		w.do(func() { w.judgeAnswer(err) })
		outcome <- err
	})
	return outcome
}

// becomeStill mends all that is not readdress's to mend.
func (w *world) becomeStill() {
	if !w.eth0.IsValid() || w.eth0 == deadEnd {
		w.lease(addressB)
	}
	for i, other := range w.cluster.peers {
		if !other.downSince.IsZero() {
			w.setPeerDown(i, false)
		}
	}
	// An agent that fails by itself, with no change of address, is the operator's to start. So is one that a command supervises.
	for _, s := range []*supervisor{w.consul, w.nomad.supervisor} {
		if w.needsOperator(s) {
			time.Sleep(70 * time.Second)
		}
		if w.needsOperator(s) {
			w.spoilStarts(s)
			w.operatorStops(s)
			time.Sleep(raceTime)
			w.operatorStarts(s)
		}
	}
}

// needsOperator reports an agent that is down through no doing of readdress's, or of a change of address that it could tell.
func (w *world) needsOperator(s *supervisor) (needs bool) {
	w.do(func() {
		isDown := s.process == nil || s.process.socket == 0
		isOnStrangeAddress := !isDown && (!w.has(s.process.address) || !w.has(s.process.source)) && !w.daemon.host.Follows(s.process.address)
		needs = (s.isOperators && isDown || isOnStrangeAddress) && (s == w.consul || w.hasNomad)
	})
	return needs
}
