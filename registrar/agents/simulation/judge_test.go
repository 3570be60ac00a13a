package simulation

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/problem"
)

// This file has what must hold after every sequence of events:
//
//  1. Once the host is still, the agents end up on the binding's address, and accepted, unless the operator has stopped them.
//  2. One that is there and accepted is never restarted. One that is starting on the right files gets minutes.
//  3. A server never leaves if that would cost the quorum.
//  4. While the address keeps changing, restarts slow down.
//  5. `status` is green only if a client would be served.
//  6. What is in maintenance is never passing, through any restart of ours.
//  7. No lookup is empty during a planned move of a client or a server with peers.
//  8. Nothing that readdress has added is left once the host is still.
//  9. `move-agent` does not keep waiting for an agent that is in its place.

// raceTime is how long after an event readdress may still act on what it knew before.
const raceTime = 3 * time.Second

// A judge is what those rules need beyond the models.
type judge struct {
	// disturbedAt is when the last step has changed the world.
	disturbedAt time.Time
	// changedAt is when an address of the host has last come or gone, or the binding has changed.
	changedAt time.Time
	// acceptedSince is zero unless gossip has the present process, and its calls arrive.
	acceptedSince time.Time
	// isOurStart says that readdress has made the Consul agent's last start.
	isOurStart bool
	// isMaintenanceKnown says that the catalog has been told of the maintenance, and
	// isGuarded that since then nobody but readdress has stopped the agent.
	isMaintenanceKnown, isGuarded bool
	// mustBeFound lasts through a planned move that nothing disturbs.
	mustBeFound bool
	holdsTurn   bool
	// writes counts those to an address file.
	writes int
}

func (w *world) judgeRestart(s *supervisor) {
	title, p := s.name.Title(), s.process
	w.tell("readdress restarts %s", title)
	if s.name == launch.Consul {
		w.judge.isOurStart = true
	}
	isQuiet := time.Since(w.judge.disturbedAt) > raceTime
	switch {
	case s.isStoppedByOperator:
		w.fail("%s is started, though the operator has stopped it", title)
	case p == nil || !isQuiet:
	case p.socket == 0:
		hasRightFiles := p.startedAt.After(w.judge.changedAt.Add(time.Second)) && s.read() == w.binding() && p.source == s.read()
		if age := time.Since(p.startedAt); hasRightFiles && age < 2*time.Minute {
			w.fail("%s is killed %s into a start on the right files", title, age.Round(time.Second))
		}
	case s.name == launch.Consul:
		w.judgeNeedless(p)
	case w.nomad.given == w.binding():
		w.fail("Nomad is restarted, though it is on the right address")
	}
}

func (w *world) judgeNeedless(p *process) {
	const lookTime = 6 * time.Second // one that began before may take so long to fail
	isAccepted := !w.judge.acceptedSince.IsZero() && time.Since(w.judge.acceptedSince) > lookTime
	if p.address == w.binding() && isAccepted && !p.isLeaving && time.Since(w.judge.disturbedAt) > raceTime {
		w.fail("Consul is restarted, though it is on the right address and accepted")
	}
}

// judgeReadiness is for the only server. No file can name an address that it finds by a template in the middle of its start.
func (w *world) judgeReadiness(p *process) {
	const startTimeout = 90 * time.Second
	if !p.hasJoinedItself && p.startedAt.After(w.judge.changedAt.Add(raceTime)) {
		w.fail("the only server has nobody to join")
	}
	w.consul.meanwhile(p, startTimeout, func() {
		if !p.hasJoinedItself && p.address == w.binding() && time.Since(w.judge.disturbedAt) > time.Minute {
			w.fail("the only server has joined nobody, and so has never told systemd that it is ready")
		}
	})
}

func (w *world) judgeLeave(p *process) {
	w.judgeNeedless(p)
	consulProgram{w}.stopping(p, 0)
	isLongDown := func(other peer) bool { return !other.downSince.IsZero() && time.Since(other.downSince) > raceTime }
	if w.role == oneOfThree && slices.ContainsFunc(w.cluster.peers, isLongDown) {
		w.fail("the server leaves, though another is down")
	}
}

// judgeAnswer is for the end of `move-agent`.
func (w *world) judgeAnswer(err error) {
	const ample = 40 * time.Second
	j, p := &w.judge, w.consul.process
	isLongInPlace := !j.acceptedSince.IsZero() && time.Since(j.acceptedSince) > ample && time.Since(j.disturbedAt) > ample
	if errors.Is(err, agents.ErrNotBack) && !w.hasNomad && isLongInPlace && p != nil && p.address == w.binding() {
		w.fail("move-agent says, long after the agent was accepted: %v", err)
	}
}

// judgeCatalog sees every state of it, as a blocking query does.
func (w *world) judgeCatalog() {
	j := &w.judge
	if j.acceptedSince = cmp.Or(j.acceptedSince, time.Now()); !w.isMember() || !w.mayCall(w.consul.process) {
		j.acceptedSince = time.Time{}
	}
	if j.isGuarded && j.isMaintenanceKnown && len(w.catalog.passing(db)) > 0 {
		j.isGuarded = false
		w.fail("db is passing, though it is in maintenance")
	}
	if j.mustBeFound && !w.isServed() {
		j.mustBeFound = false
		w.fail("a lookup finds nothing during a planned move")
	}
}

// isServed reports that a client finds each service that is not in maintenance, at an address of the host.
func (w *world) isServed() bool {
	isFound := func(service string) bool { return slices.ContainsFunc(w.catalog.passing(service), w.has) }
	return (w.local.maintenance == nodeMaintenance || isFound(web)) && (w.local.maintenance != "" || isFound(db)) &&
		!w.isClosedTo(w.consul.process)
}

// status is `readdress status`. It returns the harm that it reports.
func (w *world) status() (harm []problem.Problem) {
	d := w.daemon
	if d == nil {
		return nil
	}
	var mayBeGreen bool
	excuse := func() {
		// A check that has yet to run after somebody else's restart is not the cost of a change of address.
		isOthersDoing := !w.judge.isOurStart && !w.local.webPasses || w.local.isSyncing
		mayBeGreen = mayBeGreen || w.isServed() || d.registrarHasProblem() || isOthersDoing
	}
	w.do(excuse)
	ctx, cancel := context.WithTimeout(d.ctx, 6*time.Second)
	defer cancel()
	d.loop.Refresh(ctx)
	harm, _ = problem.Shown(d.loop.Report().Problems(w.hasNomad))
	w.do(func() {
		if excuse(); len(harm) == 0 && !mayBeGreen {
			w.fail("status is green, though a client is not served")
		}
	})
	return harm
}

// unfinished returns what is not yet as it must be on a host that is still, or "".
func (w *world) unfinished() string {
	p, memory := w.consul.process, &w.disk.Memory
	// After a swap, an agent stays on the old address while that works, until `move-agent`.
	isRight := func(p *process) bool { return p != nil && p.socket != 0 && w.has(p.address) }
	switch {
	case !isRight(p):
		return "Consul does not run on an address of the host"
	case !w.isMember() || !w.mayCall(p):
		return "the cluster does not have the agent"
	case !w.isServed():
		return "a client is not served"
	case w.hasNomad && !w.hasTemplates && (w.nomad.process == nil || w.daemon.host.IsLost(w.nomad.given)):
		return "Nomad gives new allocations an address that the host lacks"
	case w.catalog.nodes[consul.PlaceholderName(nodeName)] != nil:
		return "the placeholder is left"
	case len(w.local.barriers) > 0:
		return "a barrier is left"
	case w.goodbye != nil:
		return "the kernel still has the shadow"
	case w.judge.holdsTurn:
		return "the server still holds the turn"
	case w.consul.file != nil && w.consul.file.ElectsAtOnce:
		return "the address file still has raft_multiplier"
	case memory.Consul.Restart.Debt != restart.NoDebt || memory.Consul.Restart.IsUnsettled, memory.Nomad.Restart.Debt != restart.NoDebt:
		return "readdress does not take the move for over"
	}
	return ""
}

// settle lets time pass until all is as it must be, and fails if it never is.
func (w *world) settle() {
	const limit = 90 * time.Minute // six starts that fail, each after the longest back-off
	var unfinished string
	for began, pause := time.Now(), 5*time.Second; time.Since(began) < limit; pause += time.Second {
		time.Sleep(pause)
		w.do(func() { unfinished = w.unfinished() })
		if unfinished == "" || len(w.failures) > 0 {
			break
		}
	}
	harm := w.status()
	w.do(func() {
		switch {
		case unfinished != "":
			w.fail("%s; status has %v", unfinished, harm)
		case len(harm) > 0 && !w.hasTemplates && w.unfinished() == "":
			w.fail("all is well, but status has %v", harm)
		}
	})
}
