package agents

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents/cluster"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/problem"
)

// This file words the Consul agent's problems. All of it is pure.

const (
	// firstResults is how long checks get to pass again after a restart. It is above the usual interval.
	firstResults = 15 * time.Second

	cureByHand  = "restart Consul, with a bind_addr and advertise_addr that find the new address"
	cureCommand = "run `readdress move-agent`"
)

// hindrance returns why the agent's move is not made, or would not be. It is the one answer to "may it be restarted?".
func (a situation) hindrance() problem.Problem {
	var tried problem.Problem
	if a.seen.Move.Exists() || a.Debt != restart.NoDebt {
		tried = cmp.Or(a.Obstacle, a.Failure)
	}
	switch {
	case a.Debt != restart.NoDebt, a.program.mayReload(a):
		return tried
	case tried.Exists() && !a.seen.DueAt.IsZero():
		return cmp.Or(a.lacksMeans(), tried)
	}
	return cmp.Or(a.obstacle(), tried, a.program.doubt(a))
}

// nextStep is for an agent whose address does not work.
func (a situation) nextStep(stranded netip.Addr) string {
	d, title, obstacle := a.departure(stranded), a.name.Title(), a.hindrance()
	switch phase := a.seen.Process.Phase; {
	case !a.follows(stranded):
		return cureByHand + "; readdress does not, since no binding ever had this one"
	case !d.To.IsValid():
		return "give the interface an address again; if that is another one, " + title + " must be restarted on it"
	case obstacle.Exists() && obstacle == a.Obstacle && a.IsTransient:
		return fmt.Sprintf("readdress waits to restart %s, since %s: %s", title, obstacle.Message, obstacle.Cure)
	case obstacle.Exists() && obstacle == a.Failure:
		return fmt.Sprintf("readdress has tried to restart %s, but %s: %s", title, obstacle.Message, obstacle.Cure)
	case obstacle.Exists():
		return fmt.Sprintf("readdress does not restart %s, since %s: %s", title, obstacle.Message, obstacle.Cure)
	case phase == restart.Starting:
		return fmt.Sprintf("wait: %s is starting, and will take %s", title, d.To)
	case phase == restart.Stopped && a.Debt == restart.NoDebt && a.DueAt(a.seen).IsZero():
		return fmt.Sprintf("start %s; it will take %s", title, d.To)
	case a.IsFlapping(a.now):
		return fmt.Sprintf("find out why the address keeps changing; readdress restarts %s once one has lasted for 10 s", title)
	case !d.IsLost(a.now):
		return fmt.Sprintf("wait: readdress restarts %s on %s once the old address has been out for %s", title, d.To, binder.Grace)
	default:
		return fmt.Sprintf("wait: readdress is moving %s to %s", title, d.To)
	}
}

// isUnderWay reports a move that has begun, and that nothing has stopped so far.
func (a situation) isUnderWay() bool {
	return a.Debt != restart.NoDebt || a.Doing != restart.None && !a.Obstacle.Exists()
}

func (a situation) consulProblems() []problem.Problem {
	c := &a.consul
	stranded := cmp.Or(c.known.Stranded(a.Host), a.place.stranded(a))
	if stranded != a.place.address && stranded != c.known.Agent.AddressOf(consul.SerfLAN) { // gossip works without it
		stranded = netip.Addr{}
	}
	list := append(a.leftovers(), a.progress())
	switch link, _ := a.Host.Network.Find(stranded); {
	case stranded.IsValid() && link.Index == 0:
		return append(list, problem.AgentAddressGone.With(stranded, a.nextStep(stranded)))
	case stranded.IsValid():
		return append(list, problem.AgentAddressDown.With(stranded, link.Name, a.nextStep(stranded)))
	case a.isUnderWay() || !a.isFollowed:
		return list
	}
	return append(list, a.forewarnings()...)
}

// leftovers tells of what the last move has left.
func (a situation) leftovers() (list []problem.Problem) {
	c := &a.consul
	if a.Took > 0 {
		list = append(list, problem.MoveWasSlow.With(a.Move.To, a.Took.Round(time.Second), whyUnheard(a.Goodbye)))
	}
	if a.Removed != "" && a.survey != nil && a.survey.Faults != "" {
		list = append(list, problem.OwnConfigStale.With(a.survey.Faults))
	}
	if c.barrierErr != nil {
		list = append(list, problem.MaintenanceUnguarded.With(brief(c.barrierErr)))
	}
	if !c.cover.Since.IsZero() && a.now.Sub(c.cover.Since) > placeholderLasts+lookTimeout {
		name := consul.PlaceholderName(c.known.Agent.Node)
		list = append(list, problem.PlaceholderLeft.With(name, consul.RemoveNodeCommand(name)))
	}
	if wan := c.known.Agent.AddressOf(consul.AdvertiseAddrWAN); a.Host.IsFormer(wan) && !a.follows(wan) {
		binding, _ := a.Host.Holder(wan)
		list = append(list, problem.WANAddressStale.With(wan, binding))
	}
	return list
}

// progress tells of the move that is under way, or of why it is not.
func (a situation) progress() problem.Problem {
	c, to := &a.consul, a.seen.Move.To
	failure := a.hindrance()
	isTried := a.Debt != restart.NoDebt || !a.seen.DueAt.IsZero() && cmp.Or(a.Obstacle, a.Failure).Exists()
	switch {
	case isTried && failure.Exists() && (a.Debt != restart.NoDebt || !a.seen.Move.IsPlanned()):
		return problem.AgentStuck.Because(failure)
	case a.IsHeld(a.seen):
		return problem.AgentHeld.With(whyHeld(a.Goodbye), a.HeldUntil.Format(time.TimeOnly))
	case a.Debt == restart.AwaitsAnswer && a.seen.Process.Phase == restart.Starting && a.now.Sub(a.EventAt) > longestPause:
		return problem.AgentStartsSlowly.With(to)
	case a.Doing == restart.Start && a.now.Sub(a.EventAt) > longestPause:
		return problem.AgentRestartHangs.With(to, longestPause)
	case a.isUnderWay():
		return problem.AgentRestarting.With(to)
	case a.seen.Process.Phase == restart.Unknown && a.IsArriving: // as in the moment when it loses the vote on its name
		return problem.AgentJoining.With(a.place.address)
	case a.seen.Process.Phase != restart.Running && a.seen.Process.Phase != restart.Deaf, a.seen.IsStranded:
		return problem.Problem{} // the registrar reports an agent that does not answer
	case c.search.haveMoved && len(c.search.named) > 0:
		return problem.ServersMoved.With(rpcAddresses(c.search.named))
	}
	return a.arrival()
}

// arrival tells what clients still lack of an agent that has been restarted.
func (a situation) arrival() problem.Problem {
	view, at, age := &a.consul.view, a.place.address, a.ArrivingFor(a.now)
	isFresh := !a.seen.Cluster.AskedAt.IsZero()
	switch {
	case !a.IsAccepted && a.IsRefused() && a.IsArriving:
		return problem.AgentRefused.With(at, whyUnheard(a.Goodbye))
	case !a.IsAccepted && a.seen.Cluster.IsAlive && a.seen.Cluster.OldAddressWorks && age > firstResults:
		return problem.AgentUnheard.With(a.AcceptedOn, whyUnheard(a.Goodbye))
	case !a.IsArriving && a.IsUnsettled && view.Asked && !view.IsServed && !view.Agrees: // as after a move that was called off
		return problem.AgentSyncing.With()
	case !a.IsArriving:
		return problem.Problem{}
	case !a.IsAccepted || !isFresh || a.consul.mayBeClosed():
		return problem.AgentJoining.With(at)
	case view.LacksWAN:
		return problem.ServerLacksWAN.With()
	case view.IsServed && view.Agrees && a.place.hasPeers && (!a.consul.known.IsVoter() || !a.consul.cover.HasBarriers):
		return problem.ServerNotVoter.With()
	case view.Agrees && age > firstResults:
		return problem.Problem{} // the registrar names a check that stays critical
	}
	return problem.AgentSyncing.With()
}

// forewarnings tells what the next change of address would do to the agent.
func (a situation) forewarnings() (list []problem.Problem) {
	agent, step := a.consul.known.Agent, cureCommand
	switch obstacle := a.hindrance(); {
	case !a.mayMove() || a.lacksSupervisor():
		list, step = append(list, problem.AgentNotMoved.With(agent.Address, obstacle.Message, obstacle.Cure)), cureByHand
	case obstacle.Exists():
		list = append(list, problem.AgentWouldStick.Because(obstacle))
	default:
		list = a.costs()
	}

	if d := a.departure(agent.Address); d.To.IsValid() {
		list = append(list, problem.AgentLeaving.With(agent.Address, d.To, step))
	}
	var leaving []string
	for _, at := range agent.Listeners {
		if to := a.departure(at.Addr()).To; to.IsValid() && at.Port() != agent.GossipPort {
			leaving = append(leaving, fmt.Sprintf("%s (to %s)", at, to))
		}
	}
	if len(leaving) > 0 {
		list = append(list, problem.ListenersLeave.With(problem.Some(slices.Compact(leaving))))
	}
	if len(a.consul.sessions) > 0 && a.isMoveInSight() {
		list = append(list, problem.SessionsWouldEnd.With(problem.Some(a.consul.sessions)))
	}
	return list
}

// costs tells what would make a restart slow or harmful.
func (a situation) costs() (list []problem.Problem) {
	known := &a.consul.known
	agent, loss := known.Agent, known.TokenLoss
	warn := func(is bool, kind problem.Kind, values ...any) {
		if is {
			list = append(list, kind.With(values...))
		}
	}
	bound, noGoodbye := agent.AddressOf(consul.SerfLAN), a.abilities.NoGoodbye
	warn(a.follows(bound) && noGoodbye != "" && len(known.Members) > 0, problem.GoodbyeImpossible, bound, noGoodbye)
	warn(known.DeniesLeave, problem.GoodbyeDenied, agent.Node)
	warn(known.DeniesPlaceholder && a.wantsPlaceholder(), problem.PlaceholderDenied, consul.PlaceholderName(agent.Node))
	warn(loss.Agent, problem.TokenForgotten)
	warn(loss.IsRevoked, problem.TokenOutdated)
	warn(loss.Default, problem.DefaultTokenForgotten)
	warn(a.commandMayFail(), problem.CommandMayLackRights)
	warn(known.IsLone && len(known.Members) > 0, problem.ClientsKnowOldAddress, agent.Address)
	warn(known.HasPeers() && !cluster.HasNames(agent.RetryJoin), problem.ServersHaveNoNames)
	if a.isMoveInSight() {
		list = append(list, a.gap())
	}
	return list
}

// gap tells for how long clients would lack the node's services during a planned move, if at all.
func (s *state) gap() problem.Problem {
	switch known := &s.consul.known; {
	case known.IsLone:
		return problem.MoveHasGap.With("3 to 12 s", "it is the only server", "add servers until there are three")
	case !s.Settings.Consul.Placeholder:
		return problem.MoveHasGap.With("2 to 15 s", "agent.placeholder is false", "take that out of readdress's config")
	case known.DeniesPlaceholder:
		denied := problem.PlaceholderDenied.With(consul.PlaceholderName(known.Agent.Node))
		return problem.MoveHasGap.With("2 to 15 s", "readdress's token may not make the placeholder", denied.Cure)
	}
	return problem.Problem{}
}
