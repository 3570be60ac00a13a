package simulation

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
)

// Each of these once went wrong. The judge has the same rules for them as for random steps, and some have one more.

var (
	aClient         = setup{role: client}
	withAutoEncrypt = setup{role: client, autoEncrypt: true}
	withoutGoodbye  = setup{role: client, lacksNetAdmin: true}
	aServer         = setup{role: oneOfThree, hasNames: true}
	withNomad       = setup{role: client, hasNomad: true}
)

// until lets time pass until something is so.
func (w *world) until(what string, isSo func() bool) {
	for began := time.Now(); time.Since(began) < 20*time.Minute; time.Sleep(5 * time.Millisecond) {
		var is bool
		if w.do(func() { is = isSo() }); is {
			return
		}
	}
	w.do(func() { w.fail("it never came about that %s", what) })
}

func (w *world) untilRestart(n int) {
	w.until("Consul is restarted", func() bool { return w.consul.restarts >= n })
}

// within expects that clients are served again in good time.
func (w *world) within(limit time.Duration) {
	began := time.Now()
	w.until("all is served", func() bool { return w.isMember() && w.isServed() && w.local.webPasses })
	w.expect(time.Since(began) <= limit, "it has taken %s, and not %s", time.Since(began), limit)
}

func (w *world) expect(is bool, format string, args ...any) {
	if !is {
		w.do(func() { w.fail(format, args...) })
	}
}

func (w *world) expectRestarts(s *supervisor, n int) {
	w.settle()
	w.expect(s.restarts == n, "%s was restarted %d times, and not %d", s.name.Title(), s.restarts, n)
}

func (w *world) expectHarm(text string) {
	harm := fmt.Sprint(w.status())
	w.expect(strings.Contains(harm, text), "status has %s, and not %q", harm, text)
}

// expectUnserved asks what the history goes by.
func (w *world) expectUnserved() {
	isServed, err := w.daemon.loop.Report().IsServed()
	w.expect(!isServed && err == nil, "the report has the node as served")
}

var faults = map[string]struct {
	setup
	story func(*world)
}{
	"B goes before the agent binds it, and A returns": {aClient, func(w *world) {
		w.lease(addressB)
		w.untilRestart(1)
		w.loseLease()
		time.Sleep(10 * time.Second)
		w.lease(addressA)
		w.within(3 * time.Second)
	}},
	"B goes before the agent binds it, and C has its route 6 s late": {aClient, func(w *world) {
		w.lease(addressB)
		w.untilRestart(1)
		w.leaseWithRouteAfter(addressC, 6*time.Second)
		w.within(10 * time.Second)
	}},
	"the address changes while Consul reads its files": {aClient, func(w *world) {
		w.lease(addressB)
		w.untilRestart(1)
		time.Sleep(100 * time.Millisecond)
		w.lease(addressC)
		w.within(3 * time.Second)
	}},
	"the address changes during a restart command, whose agent then answers before the next has ended it": {setup{role: client, hasCommand: true}, func(w *world) {
		w.do(func() { w.consul.isWrapped = true })
		w.lease(addressB)
		w.until("the command runs", func() bool { return w.disk.Memory.Consul.Restart.Debt == restart.OwesStart })
		w.lease(addressC)
		w.until("the restart is taken for done", func() bool { return w.disk.Memory.Consul.Restart.Debt == restart.NoDebt })
		var restarts int
		w.do(func() { restarts = w.consul.restarts })
		w.expectRestarts(w.consul, restarts)
	}},
	"the servers fall silent behind a placeholder, which history must not count on": {aClient, func(w *world) {
		w.lease(addressB)
		w.untilRestart(1)
		w.dropPackets(2 * time.Minute)
		time.Sleep(15 * time.Second)
		w.expectUnserved()
	}},
	"readdress is killed behind a placeholder, which history must still count on": {aClient, func(w *world) {
		w.spoilStarts(w.consul, isSlow)
		w.lease(addressB)
		w.untilRestart(1)
		w.restartDaemon(time.Second, 0)
		time.Sleep(5 * time.Second)
		isServed, _ := w.daemon.loop.Report().IsServed()
		w.expect(isServed, "the report has the node as not served")
	}},
	"starts fail for longer than a placeholder can last": {aClient, func(w *world) {
		w.spoilStarts(w.consul, hangs)
		w.lease(addressB)
		time.Sleep(61 * time.Second)
		w.expectUnserved()
	}},
	"with auto_encrypt, 50 s on a lease that reaches no server": {withAutoEncrypt, func(w *world) {
		w.lease(deadEnd)
		time.Sleep(50 * time.Second)
		w.lease(addressA)
		w.expectRestarts(w.consul, 0)
	}},
	"with auto_encrypt, a boot on B where Consul starts first": {withAutoEncrypt, func(w *world) {
		w.reboot(addressB, 5*time.Second)
		w.within(45 * time.Second)
	}},
	"a boot on B where systemd gives up on Consul": {aClient, func(w *world) {
		w.reboot(addressB, 30*time.Second)
		w.within(5 * time.Second)
	}},
	"the agent loses the vote on its name, and the address changes again": {withoutGoodbye, func(w *world) {
		w.lease(addressB)
		w.until("it has lost the vote", func() bool { return w.consul.process != nil && w.consul.process.isDeaf })
		w.lease(addressC)
		w.within(time.Minute)
	}},
	"members that missed the goodbye come back, and outvote an agent that the servers have taken": {aClient, func(w *world) {
		w.lease(addressB)
		w.within(5 * time.Second)
		time.Sleep(10 * time.Second)
		w.step("Consul loses the vote on its name", func() { w.consul.process.isDeaf = true })
		w.within(15 * time.Second)
	}},
	"twelve starts fail": {setup{role: client, hasCommand: true}, func(w *world) {
		w.spoilStarts(w.consul, slices.Repeat([]mishap{fails}, 12)...)
		w.lease(addressB)
		for n := range 12 {
			w.untilRestart(n + 1)
			time.Sleep(2 * time.Second)
			w.expectHarm("can't be moved")
		}
	}},
	"the clock steps while a start is owed": {aClient, func(w *world) {
		w.lease(addressB)
		w.until("it has left", func() bool { return w.cluster.status == consul.Left })
		w.restartDaemon(time.Minute, 24*time.Hour)
		w.within(3 * time.Second)
	}},

	"readdress dies during the goodbye, and Consul comes up on B by itself": {aClient, func(w *world) {
		w.lease(addressB)
		w.until("it leaves", func() bool { return w.consul.process.isLeaving })
		w.killDaemon()
		w.until("it has ended", func() bool { return w.consul.process == nil })
		w.operatorStarts(w.consul)
		time.Sleep(10 * time.Second)
		w.startDaemon()
		w.expectRestarts(w.consul, 0)
	}},
	"readdress dies during a goodbye that needed no shadow, and the address then goes": {aServer, func(w *world) {
		w.swap(false)
		w.until("it leaves", func() bool { return w.consul.process.isLeaving })
		w.killDaemon()
		w.lease(addressB)
		w.startDaemon()
	}},
	"readdress dies during the goodbye, and the next can't steer it": {aServer, func(w *world) {
		w.setMaintenance(ownMaintenance)
		time.Sleep(time.Second)
		w.lease(addressB)
		w.until("it leaves", func() bool { return w.consul.process.isLeaving })
		w.restartDaemon(time.Second, 0)
		time.Sleep(24 * time.Millisecond)
		w.lease(deadEnd)
		time.Sleep(1400 * time.Millisecond)
		w.lease(addressB)
	}},
	"a start takes 100 s": {aClient, func(w *world) {
		w.spoilStarts(w.consul, isSlow)
		w.lease(addressB)
		w.expectRestarts(w.consul, 1)
	}},
	"Nomad takes 100 s after a boot": {withNomad, func(w *world) {
		w.spoilStarts(w.nomad.supervisor, isSlow)
		w.reboot(addressB, time.Second)
		time.Sleep(10 * time.Second)
		w.expectHarm("Nomad is starting")
		time.Sleep(2 * time.Minute)
		w.expectRestarts(w.nomad.supervisor, 0)
	}},
	"the address changes every 3 s for 3 minutes": {aClient, func(w *world) { w.flap(3*time.Second, 3*time.Minute) }},

	"checks run early after the second start that follows a lost goodbye": {withoutGoodbye, func(w *world) {
		w.lease(addressB)
		w.untilRestart(2)
		time.Sleep(500 * time.Millisecond)
		w.status()
		w.within(3 * time.Second)
	}},
	"A, B, A": {aClient, func(w *world) {
		w.lease(addressB)
		w.untilRestart(1)
		w.lease(addressA)
		w.within(3 * time.Second)
		w.expect(!w.disk.Memory.Consul.Restart.Failure.Exists(), "the move is said to have failed")
	}},
	"the leader drops a service after the move": {aClient, func(w *world) {
		w.lease(addressB)
		time.Sleep(5 * time.Second)
		w.step("the leader drops web", func() { w.catalog.drop(nodeName, web) })
		w.within(6 * time.Second)
	}},

	"a server's last look has found a peer down, which is back": {aServer, func(w *world) {
		w.setPeerDown(1, true)
		time.Sleep(time.Minute)
		w.setPeerDown(1, false)
		w.lease(addressB)
		w.within(10 * time.Second)
	}},
	"a peer is unhealthy for a moment, just as a server is to move": {aServer, func(w *world) {
		w.setPeerDown(1, true)
		outcome := w.swap(false)
		time.Sleep(2 * time.Second)
		w.setPeerDown(1, false)
		err := <-outcome
		w.expect(err == nil, "move-agent has failed: %v", err)
	}},
	"a look that has hung since before a server's move ends during its start": {setup{role: oneOfThree, lacksNetAdmin: true}, func(w *world) {
		w.setPeerDown(1, true)
		w.restartDaemon(time.Second, 0)
		w.spoilStarts(w.consul, fails)
		w.lease(addressC)
		time.Sleep(49900 * time.Millisecond)
		w.swap(false)
		time.Sleep(370 * time.Millisecond)
		w.lease(addressA)
		time.Sleep(66 * time.Millisecond)
		w.setPeerDown(1, false)
	}},
	"a survey has once found no supervisor": {aClient, func(w *world) {
		w.do(func() { w.consul.hasNoSupervisor = true })
		w.status()
		w.do(func() { w.consul.hasNoSupervisor = false })
		w.lease(addressB)
		w.within(3 * time.Second)
	}},
	"a server has no quorum right after readdress starts": {aServer, func(w *world) {
		w.killDaemon()
		w.setPeerDown(0, true)
		w.setPeerDown(1, true)
		w.lease(addressB)
		w.startDaemon()
		time.Sleep(2 * time.Minute)
		w.expectHarm("for a quorum")
		w.expect(w.consul.restarts == 0, "a server that is merely cut off is restarted")
	}},
	"the only server is restarted": {setup{role: loneServer}, func(w *world) {
		w.lease(addressB)
		w.within(8 * time.Second)
	}},
	"the only server's template finds an address that its file does not name": {setup{role: loneServer, usesTemplate: true}, func(w *world) {
		w.lease(addressB)
		w.untilRestart(1)
		var listensAt time.Time
		w.until("it starts", func() bool { return w.consul.process != nil })
		w.do(func() { listensAt = w.consul.process.startedAt.Add(usualReadTime) })
		time.Sleep(time.Until(listensAt) - time.Millisecond)
		w.lease(addressC)
		time.Sleep(2 * time.Minute)
		w.expectRestarts(w.consul, 1)
	}},
	"Nomad's servers fall silent before they have told of its reload": {setup{role: client, hasNomad: true, nomadReloads: true}, func(w *world) {
		w.lease(addressB)
		w.until("Nomad gets a SIGHUP", func() bool { return strings.Contains(w.String(), "SIGHUP") })
		time.Sleep(1500 * time.Millisecond)
		w.dropPackets(49 * time.Second)
		w.expectRestarts(w.nomad.supervisor, 0)
	}},
	"an address file has no effect": {aClient, func(w *world) {
		w.do(func() { w.consul.ignoresFile = true })
		err := <-w.swap(false)
		w.expect(errors.Is(err, agents.ErrNotBack), "move-agent gives %v", err)
		w.expectRestarts(w.consul, 1)
	}},
	"a planned start fails, and is rolled back": {setup{role: client, hasCommand: true}, func(w *world) {
		w.spoilStarts(w.consul, fails)
		err := <-w.swap(false)
		w.expect(errors.Is(err, agents.ErrNotBack), "move-agent gives %v", err)
		w.expectRestarts(w.consul, 2)
		w.expect(w.consul.process.address == addressA, "it is not back on its old address")
	}},
	"a planned start fails on the way back to the address in Consul's config": {setup{role: client, hasCommand: true}, func(w *world) {
		<-w.swap(false)
		w.spoilStarts(w.consul, fails)
		<-w.swap(false)
		w.expectRestarts(w.consul, 3)
		w.expect(w.consul.process.address == onEth1, "it is not back on its old address")
	}},
	"the start that is to roll a move back ends on the new address": {setup{role: client, hasCommand: true}, func(w *world) {
		<-w.swap(false)
		w.do(func() { w.consul.ignoresFile = true })
		w.spoilStarts(w.consul, fails)
		err := <-w.swap(false)
		w.expect(err == nil, "move-agent gives %v", err)
		w.expectRestarts(w.consul, 3)
	}},
	"most members are unreachable too": {aClient, func(w *world) {
		w.do(func() { w.cluster.hasDeadMembers = true })
		w.lease(addressB)
		w.within(3 * time.Second)
	}},
	"status and plan change nothing": {aClient, func(w *world) {
		w.operatorStops(w.consul)
		w.lease(addressB)
		time.Sleep(time.Minute)
		writes := w.judge.writes
		w.status()
		d := w.daemon
		agents.Foresee(d.ctx, agents.Options{System: system{w}}, agents.Input{Settings: d.settings, Host: d.host, Consul: consulAPI{w}})
		time.Sleep(time.Minute)
		w.expect(w.judge.writes == writes && w.consul.process == nil, "reading has changed something")
	}},

	"only the servers move": {setup{role: client, hasNames: true}, func(w *world) {
		w.moveServers(5 * time.Second)
		time.Sleep(time.Second)
		w.until("its calls arrive", func() bool { return w.mayCall(w.consul.process) })
		w.expectRestarts(w.consul, 0)
	}},
	"all servers move": {aServer, func(w *world) {
		w.moveServers(5 * time.Second)
		w.lease(addressB)
		w.within(20 * time.Second)
	}},
	"a server is cut off while DNS is down": {aServer, func(w *world) {
		w.do(func() { w.cluster.dnsDownUntil = time.Now().Add(3 * time.Minute) })
		w.lease(deadEnd)
		time.Sleep(5 * time.Minute)
		w.expect(w.consul.restarts == 0, "it is restarted")
	}},
	"the goodbye is lost, the servers move, and the first address returns": {setup{role: client, hasNames: true}, func(w *world) {
		w.lease(addressB)
		w.until("Consul leaves", func() bool { return w.consul.process.isLeaving })
		w.lease(deadEnd)
		w.swap(false)
		w.untilRestart(1)
		w.moveServers(0)
		w.until("gossip has it", w.isMember)
		w.lease(addressA)
	}},
	"a move is called off once the placeholder has taken the services": {aServer, func(w *world) {
		w.lease(addressB)
		w.until("there is a copy", func() bool { return slices.Contains(w.catalog.passing(web), addressB) })
		w.setPeerDown(0, true)
		time.Sleep(7 * time.Second)
		w.lease(addressA)
		for range 100 {
			time.Sleep(200 * time.Millisecond)
			w.status()
		}
		w.expectRestarts(w.consul, 0)
	}},
	"a server's peers have moved since its last look": {setup{role: oneOfThree}, func(w *world) {
		w.moveServersInTurn()
		w.lease(addressB)
		w.untilRestart(1)
		w.within(3 * time.Second)
		w.expect(w.consul.process.file.Join[0].Addr() == w.cluster.peers[0].addr, "it was to join %v", w.consul.process.file.Join)
	}},
	"a server is cut off, and its retry_join has outdated addresses": {setup{role: oneOfThree}, func(w *world) {
		w.moveServersInTurn()
		time.Sleep(time.Minute)
		w.lease(deadEnd)
		time.Sleep(5 * time.Minute)
		w.lease(addressA)
		w.expectRestarts(w.consul, 0)
	}},
	"a maintenance begins between the placeholder and the goodbye": {aClient, func(w *world) {
		w.swap(false)
		w.until("there is a copy", func() bool { return len(w.catalog.passing(db)) > 1 })
		w.setMaintenance(ownMaintenance)
		w.untilRestart(1)
		w.expect(!slices.Contains(w.catalog.passing(db), onEth1), "its copy stays while the agent is down")
	}},
	"the servers refuse one copy, once": {aClient, func(w *world) {
		w.do(func() { w.catalog.nextRefusal = errNoServer })
		w.lease(addressB)
		w.untilRestart(1)
		w.expect(w.isServed(), "a service has no copy while the agent is down")
	}},
	"the host is a copy of a VM": {aClient, func(w *world) {
		w.do(func() { w.cluster.original = addressA })
		w.reboot(addressB, time.Second)
		time.Sleep(10 * time.Minute)
		w.expectHarm("is a copy")
		w.expect(w.consul.file == nil && w.consul.restarts == 0, "it has taken the original's place")
		w.step("the original is shut down", func() { w.cluster.original = netip.Addr{} })
	}},
}

func TestFaultsThatWereSeen(t *testing.T) {
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			w := play(t, 1, fault.setup, fault.story)
			require.Empty(t, w.failures, "%s", w)
		})
	}
}

// A kill is tried every few milliseconds of a move, which no test on a real host could.
func TestAKillAtAnyMomentOfAMoveLeavesNothingBehind(t *testing.T) {
	moves := map[string]func(*world){
		"after a loss": func(w *world) { w.lease(addressB) },
		"on request":   func(w *world) { w.swap(false) },
	}
	debts := map[restart.Debt]bool{}
	for _, s := range []setup{aClient, aServer, {role: loneServer}} {
		for name, move := range moves {
			for after := time.Millisecond; after < 6*time.Second; after += after/4 + time.Millisecond {
				w := play(t, 1, s, func(w *world) {
					w.setMaintenance(ownMaintenance)
					time.Sleep(time.Second)
					move(w)
					time.Sleep(after)
					w.killDaemon()
					debts[w.disk.Memory.Consul.Restart.Debt] = true
					w.restartDaemon(100*time.Millisecond, 0)
				})
				require.Empty(t, w.failures, "%s, killed after %s: %s", name, after, w)
			}
		}
	}
	require.True(t, debts[restart.NoDebt] && debts[restart.OwesGoodbye] && debts[restart.AwaitsAnswer], "a kill has met only %v", debts)
}
