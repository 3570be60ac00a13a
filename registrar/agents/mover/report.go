package mover

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents/cluster"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/problem"
)

func (c *consulAgent) problems(s situation) []problem.Problem {
	known, view := c.watcher.Known()
	stranded, obstacle := known.Stranded(s.Host), c.Mover.obstacle(s)
	if d := s.departure(s.agent.address); !stranded.IsValid() && !d.Works() {
		stranded = d.From
	}
	if s.State.Phase != restart.Idle && s.State.Failure.Exists() {
		obstacle = s.State.Failure
	}

	list := []problem.Problem{phaseProblem(s, view, stranded.IsValid())}
	if took := s.State.Took; took > 0 {
		list = append(list, problem.MoveWasSlow.With(s.State.Move.To, took.Round(time.Second), whyUnheard(s.State)))
	}
	if s.Removed != "" && s.survey != nil && s.survey.Faults != "" {
		list = append(list, problem.OwnConfigStale.With(s.survey.Faults))
	}
	switch link, _ := s.Host.Network.Find(stranded); {
	case stranded.IsValid() && link.Index == 0:
		return append(list, problem.AgentAddressGone.With(stranded, nextStep(launch.Consul, s, stranded, obstacle)))
	case stranded.IsValid():
		return append(list, problem.AgentAddressDown.With(stranded, link.Name, nextStep(launch.Consul, s, stranded, obstacle)))
	case s.State.Phase != restart.Idle || !s.isFollowed():
		return list
	}
	return append(list, c.forewarn(s, known, obstacle)...)
}

const cureByHand = "restart Consul, with a bind_addr and advertise_addr that find the new address"

// nextStep is for an agent whose address does not work.
func nextStep(program launch.Program, s situation, stranded netip.Addr, obstacle problem.Problem) string {
	switch d, title := s.departure(stranded), program.Title(); {
	case !s.Host.Follows(stranded):
		return cureByHand + "; readdress does not, since no binding ever had this one"
	case !d.To.IsValid():
		return "give the interface an address again; if that is another one, " + title + " must be restarted on it"
	case obstacle.Exists() && s.State.Phase == restart.Blocked && s.State.IsPassing:
		return fmt.Sprintf("readdress waits to restart %s, since %s: %s", title, obstacle.Message, obstacle.Cure)
	case obstacle.Exists():
		return fmt.Sprintf("readdress does not restart %s, since %s: %s", title, obstacle.Message, obstacle.Cure)
	case s.instance == 0 && s.State.Phase == restart.Idle:
		return fmt.Sprintf("start %s; it will take %s", title, d.To)
	case !d.IsLost(s.now):
		return fmt.Sprintf("wait: readdress restarts %s on %s once the old address has been out for %s", title, d.To, binder.Grace)
	default:
		return fmt.Sprintf("wait: readdress is restarting %s on %s", title, d.To)
	}
}

// phaseProblem tells of the move that is under way, or of how the last one has gone.
func phaseProblem(s situation, view cluster.View, isStranded bool) problem.Problem {
	state, to := s.State, s.State.Move.To
	switch phase, age := state.Phase, s.now.Sub(state.Since); {
	case phase == restart.Idle:
		return problem.Problem{}
	case state.Failure.Exists() && (isStranded || s.instance == 0 || !state.Move.OutSince.IsZero()):
		return problem.AgentStuck.Because(state.Failure)
	case state.Failure.Exists():
		return problem.AgentWouldStick.Because(state.Failure)
	case phase == restart.Holding:
		return problem.AgentHeld.With(whyHeld(state), state.HeldUntil().Format(time.TimeOnly))
	case phase == restart.Starting && age > longestPause:
		return problem.AgentRestartHangs.With(to, longestPause)
	case phase == restart.Joining && age > firstResults && view.Node.IsAliveOn(to) && s.Host.Network.Works(state.Move.From):
		return problem.AgentUnheard.With(state.Move.From, whyUnheard(state))
	case phase == restart.Joining:
		return problem.AgentJoining.With(to)
	case phase == restart.Refused:
		return problem.AgentRefused.With(to, whyUnheard(state), state.AcceptedAt().Format(time.TimeOnly))
	case phase == restart.Syncing && view.IsServed && state.Move.HasPeers:
		return problem.ServerNotVoter.With()
	case phase == restart.Syncing && (view.IsServed && view.At.After(state.Since) || view.Agrees && age > firstResults):
		return problem.Problem{} // the registrar names a check that stays critical
	case phase == restart.Syncing:
		return problem.AgentSyncing.With()
	}
	return problem.AgentRestarting.With(to)
}

// forewarn tells what the next change of address would do to the agent.
func (c *consulAgent) forewarn(s situation, known cluster.Known, obstacle problem.Problem) (list []problem.Problem) {
	agent, step := known.Agent, "run `readdress move-agent`"
	if s.State.Failure.Exists() && s.departure(s.State.Move.From).To.IsValid() {
		obstacle = cmp.Or(obstacle, s.State.Failure)
	}
	switch isByChoice := !s.isEnabled || known.HasPeers() && !s.Config.Agent.AllowServer; {
	case isByChoice || s.Restart == nil && s.survey != nil && !s.survey.CanRestart:
		list, step = append(list, problem.AgentNotMoved.With(agent.Address, obstacle.Message, obstacle.Cure)), cureByHand
	case obstacle.Exists():
		list = append(list, problem.AgentWouldStick.Because(obstacle))
	default:
		list = c.costs(s, known)
	}
	if d := s.departure(agent.Address); d.To.IsValid() {
		list = append(list, problem.AgentLeaving.With(agent.Address, d.To, step))
	}
	var leaving []string
	for _, at := range agent.Listeners {
		if to := s.departure(at.Addr()).To; to.IsValid() && at.Port() != agent.GossipPort {
			leaving = append(leaving, fmt.Sprintf("%s (to %s)", at, to))
		}
	}
	if len(leaving) > 0 {
		list = append(list, problem.ListenersLeave.With(problem.Some(slices.Compact(leaving))))
	}
	return list
}

// costs tells what would make a restart slow or harmful.
func (c *consulAgent) costs(s situation, known cluster.Known) (list []problem.Problem) {
	agent := known.Agent
	if bound, why := agent.AddressOf(consul.SerfLAN), c.abilities().NoGoodbye; s.Host.Follows(bound) && why != "" && len(known.Members) > 0 {
		list = append(list, problem.GoodbyeImpossible.With(bound, why))
	}
	if known.DeniesLeave {
		list = append(list, problem.GoodbyeDenied.With(agent.Node))
	}
	if agent.ACLs && !agent.StoresTokens && s.survey != nil && !s.survey.HasAgentToken {
		list = append(list, problem.TokenForgotten.With())
	}
	if known.IsLone && len(known.Members) > 0 {
		list = append(list, problem.ClientsKnowOldAddress.With(agent.Address))
	}
	return list
}
