package agents

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/nomad"
	"github.com/readdress/readdress/registrar/problem"
)

// This file words Nomad's problems. All of it is pure.

// registerTime is ample for a client that has just started to be heard by a server.
const registerTime = time.Minute

func (a situation) nomadProblems() []problem.Problem {
	n := &a.nomad
	if a.Settings.Nomad == nil {
		return nil
	}
	list := nomad.Node{Networks: n.known.Networks, Allocations: n.view.allocations}.Problems(a.Host.Network, a.Host.Former())
	for _, name := range slices.Sorted(maps.Keys(n.known.Agent.CIDRs)) {
		list = append(list, a.hostNetworkProblem(name))
	}
	list = append(list, a.nomadReachProblem())
	if a.isFollowed {
		list = append(list, a.nomadPlaceProblems()...)
	}
	return list
}

func (a situation) nomadReachProblem() problem.Problem {
	n := &a.nomad
	downAt := n.known.Agent.DownAt
	if downAt.IsZero() {
		downAt = a.instanceAt.Add(registerTime)
	}
	switch isOverdue := n.known.Agent.NodeID != "" && a.answer.isGiven && a.answer.askedAt.After(downAt); {
	case a.seen.Process.Phase == restart.Starting && !a.answer.isDenied:
		return problem.NomadStarts.With()
	case n.view.node.IsDown || isOverdue:
		return problem.NomadDown.With()
	case n.view.err != nil:
		return problem.NomadUnasked.With(n.view.err)
	}
	return problem.Problem{}
}

func (a situation) nomadPlaceProblems() (list []problem.Problem) {
	if stranded := a.place.stranded(a); stranded.IsValid() {
		return []problem.Problem{a.costOfLosing(stranded).With(stranded, a.nextStep(stranded))}
	}
	obstacle, step := a.hindrance(), cureCommand
	switch {
	case a.Debt != restart.NoDebt && obstacle.Exists():
		return []problem.Problem{problem.NomadStuck.Because(obstacle)}
	case a.isUnderWay(), a.IsArriving && !a.IsAccepted && !a.Began.IsZero(): // until a server has heard of it, new allocations get the old address
		return []problem.Problem{problem.NomadRestarting.With(cmp.Or(a.seen.Move.To, a.Move.To))}
	case obstacle.Exists():
		step = obstacle.Cure
		// A signal does for a new lease, so only a swap of interfaces would meet what keeps it from a restart.
		if !a.isEnabled || !a.wouldReloadForNewLease() || a.seen.Move.Changes[a.place.address].IsValid() {
			list = append(list, problem.NomadNotMoved.Because(obstacle))
		}
	}
	if d := a.departure(a.place.address); d.To.IsValid() && d.Works() {
		list = append(list, problem.NomadLeaving.With(d.From, d.To, step))
	}
	if shown := a.place.dispensable; !a.departure(shown).Works() {
		list = append(list, problem.NomadAdvertisesGone.With(shown, "nothing: calls go through its servers, and its next start takes the new address"))
	}
	return list
}

// costOfLosing says what it costs that one of the agent's addresses does not work.
func (a situation) costOfLosing(addr netip.Addr) problem.Kind {
	kind := problem.NomadAdvertisesGone
	for key, addrs := range a.place.addresses {
		switch {
		case !slices.Contains(addrs, addr) || key == advertisedAPI:
		case !strings.HasPrefix(key, "client."):
			return problem.NomadIsOnGone
		default:
			kind = problem.NomadGivesGone
		}
	}
	return kind
}
