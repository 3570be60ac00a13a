package follow

import (
	"net/netip"
	"slices"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// A Probe tells where workloads answer.
type Probe interface {
	// Usable reports that addr is on this host, and can be reached.
	Usable(addr netip.Addr) bool
	Serves(protocol netwatch.Protocol, at netip.AddrPort) bool
}

// A Ruling is the guard's word on a service.
type Ruling struct {
	// Placement has each field that is to differ from the definition that the legs were made from.
	Placement definition.Placement
	// Hold is zero unless the service is held.
	Hold Hold
	// Silent is a port on which nothing answers, at the place where the service is going.
	Silent netip.AddrPort
	// Watch says that a workload's opening or closing a port could change the ruling.
	Watch bool
}

// A Hold is a port that a move would cut off.
type Hold struct {
	Protocol netwatch.Protocol
	Answers  netip.AddrPort
	Goal     netip.Addr
}

// Held reports whether the service must not be where it belongs.
func (r Ruling) Held() bool { return r.Hold != Hold{} }

// Guard sends legs to their goals, unless that would cut the service off. Then
// it stays where it is, or goes back to where its owner put it. WasSilent asks
// to look at the goal again, even if no other place is left.
func Guard(legs Legs, probe Probe, wasSilent bool) Ruling {
	for _, refuge := range []func(Leg) netip.Addr{
		func(leg Leg) netip.Addr { return leg.At },
		func(leg Leg) netip.Addr { return leg.origin() },
	} {
		if hold, held := cutOff(legs, refuge, probe); held {
			return Ruling{Hold: hold, Watch: true, Placement: legs.place(func(leg Leg) netip.Addr {
				if probe.Usable(refuge(leg)) {
					return refuge(leg)
				}
				return leg.Goal
			})}
		}
	}
	ruling := Ruling{Placement: legs.ToGoals()}
	for _, leg := range legs {
		canReturn := leg.origin() != leg.Goal && probe.Usable(leg.origin())
		if leg.Port == 0 || !leg.Goal.IsValid() || leg.At == leg.Goal && !canReturn && !wasSilent {
			continue
		}
		goal := netip.AddrPortFrom(leg.Goal, leg.Port)
		if !slices.ContainsFunc(leg.Protocols, func(p netwatch.Protocol) bool { return probe.Serves(p, goal) }) {
			ruling.Silent, ruling.Watch = goal, ruling.Watch || canReturn
		}
	}
	return ruling
}

func cutOff(legs Legs, refuge func(Leg) netip.Addr, probe Probe) (Hold, bool) {
	for _, leg := range legs {
		old := netip.AddrPortFrom(refuge(leg), leg.Port)
		if leg.Port == 0 || !leg.Goal.IsValid() || old.Addr() == leg.Goal || !probe.Usable(old.Addr()) {
			continue
		}
		for _, p := range leg.Protocols {
			if !probe.Serves(p, netip.AddrPortFrom(leg.Goal, leg.Port)) && probe.Serves(p, old) {
				return Hold{p, old, leg.Goal}, true
			}
		}
	}
	return Hold{}, false
}

// ToGoals places legs where they belong, whatever the guard says.
func (legs Legs) ToGoals() definition.Placement {
	return legs.place(func(leg Leg) netip.Addr { return leg.Goal })
}

// InPlace places legs where they are.
func (legs Legs) InPlace() definition.Placement {
	return legs.place(func(leg Leg) netip.Addr { return leg.At })
}

func (legs Legs) place(where func(Leg) netip.Addr) definition.Placement {
	placement := definition.Placement{}
	for _, leg := range legs {
		to := leg.At
		if leg.Goal.IsValid() {
			to = where(leg)
		}
		switch to {
		case leg.Addr:
		case leg.origin():
			placement[leg.Path] = leg.Origin
		default:
			placement[leg.Path] = to.String()
		}
	}
	return placement
}
