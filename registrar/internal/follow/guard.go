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
	// IsBound reports a socket on exactly this address, rather than on all.
	IsBound(protocol netwatch.Protocol, at netip.AddrPort) bool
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
	// Rival is the service that answers on Goal in its place, if one does.
	Rival string
}

// Held reports whether the service must not be where it belongs.
func (r Ruling) Held() bool { return r.Hold != Hold{} }

// A spot gives each leg an address.
type spot func(Leg) netip.Addr

func goal(leg Leg) netip.Addr { return leg.Goal }

// refuge is where legs wait out a hold. One whose place there is gone moves regardless.
func refuge(probe Probe, old spot) spot {
	return func(leg Leg) netip.Addr {
		if probe.Usable(old(leg)) {
			return old(leg)
		}
		return leg.Goal
	}
}

// Guard sends legs to their goals, unless that would cut the service off. Then
// it stays where it is, or goes back to where its owner put it. WasSilent asks
// to look at the goal again, even if no other place is left.
func Guard(legs Legs, probe Probe, wasSilent bool) Ruling {
	here := refuge(probe, func(leg Leg) netip.Addr { return leg.At })
	origin := refuge(probe, func(leg Leg) netip.Addr { return leg.origin() })
	if hold, held := cutOff(legs, here, goal, probe); held {
		_, gains := cutOff(legs, origin, here, probe)
		if _, loses := cutOff(legs, here, origin, probe); !gains || loses {
			return Ruling{Hold: hold, Watch: true, Placement: legs.place(here)}
		}
	}
	if hold, held := cutOff(legs, origin, goal, probe); held {
		return Ruling{Hold: hold, Watch: true, Placement: legs.place(origin)}
	}

	ruling := Ruling{Placement: legs.ToGoals()}
	for _, leg := range legs {
		canReturn := origin(leg) != leg.Goal
		if !leg.Goal.IsValid() || leg.At == leg.Goal && !canReturn && !wasSilent {
			continue
		}
		for _, port := range leg.Ports() {
			at := netip.AddrPortFrom(leg.Goal, port)
			if !slices.ContainsFunc(leg.Protocols, func(p netwatch.Protocol) bool { return probe.Serves(p, at) }) {
				ruling.Silent, ruling.Watch = at, ruling.Watch || canReturn
			}
		}
	}
	return ruling
}

// cutOff finds a port that a leg serves at from, and would not at to.
func cutOff(legs Legs, from, to spot, probe Probe) (Hold, bool) {
	for _, leg := range legs {
		if !leg.Goal.IsValid() || from(leg) == to(leg) {
			continue
		}
		for _, port := range leg.Ports() {
			old, next := netip.AddrPortFrom(from(leg), port), netip.AddrPortFrom(to(leg), port)
			for _, p := range leg.Protocols {
				if !probe.Serves(p, next) && probe.Serves(p, old) {
					return Hold{p, old, leg.Goal, ""}, true
				}
				if leg.Rival != "" && to(leg) == leg.Goal && probe.IsBound(p, old) {
					return Hold{p, old, leg.Goal, leg.Rival}, true
				}
			}
		}
	}
	return Hold{}, false
}

// ToGoals places legs where they belong, whatever the guard says.
func (legs Legs) ToGoals() definition.Placement { return legs.place(goal) }

// InPlace places legs where they are.
func (legs Legs) InPlace() definition.Placement {
	return legs.place(func(leg Leg) netip.Addr { return leg.At })
}

func (legs Legs) place(where spot) definition.Placement {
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
