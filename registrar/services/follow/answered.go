package follow

import "net/netip"

// Answered is a port on which a service was seen to answer, though not where it belongs.
type Answered struct {
	On netip.AddrPort `json:"on"`
	// Lost says that the address has stopped working, so that the service is moved to where it does not answer.
	Lost bool `json:"lost,omitempty"`
}

// lostPort is for a port that is not known to answer at field's goal. It returns where that did answer, or else the zero value.
func (q Question) lostPort(field TrackedField, port uint16, atGoal Answer, probe Probe) Answered {
	switch was := q.Answered; {
	case was.On.Port() != port:
	case atGoal == Unknown:
		return was
	case was.Lost || !probe.Usable(was.On.Addr()):
		return Answered{was.On, true}
	}
	// A socket outlives its address, so it shows where the service answered even if we never looked before.
	for _, old := range []netip.Addr{field.At, field.origin()} {
		if at := netip.AddrPortFrom(old, port); atGoal == No && old.IsValid() && !probe.Usable(old) && ServesAny(probe, field.Protocols, at) == Yes {
			return Answered{at, true}
		}
	}
	return Answered{}
}
