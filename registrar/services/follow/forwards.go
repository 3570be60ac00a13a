package follow

import (
	"net/netip"
	"slices"

	"github.com/readdress/readdress/netwatch"
)

// A Port is an address and a port, in one protocol.
type Port struct {
	Protocol netwatch.Protocol `json:"protocol"`
	At       netip.AddrPort    `json:"at"`
}

// A Forward passes a port on from a service's address to a workload that does not listen there.
type Forward struct {
	Protocol netwatch.Protocol `json:"protocol"`
	From     netip.AddrPort    `json:"from"`
	// Home is the port on the old address, which the workload is bound to or was published on.
	Home netip.AddrPort `json:"home"`
	// To is Home, or the container behind it.
	To netip.AddrPort `json:"to"`
	// Answers says that the forward is in the kernel, and for TCP that a connection has gone through it.
	Answers bool `json:"answers"`
}

// Port returns where clients come in.
func (f Forward) Port() Port { return Port{f.Protocol, f.From} }

// Forwarding is what the guard must know of forwards, for one service.
type Forwarding struct {
	Own []Forward
	// Published holds its ports that NAT sends to a container.
	Published []Port
	// Taken holds each port that leads through a forward, whoever's it is.
	Taken map[Port]bool
	// Shared holds the ports on which another workload may be the one that answers.
	Shared []SharedPort
}

// A SharedPort is one that another workload has been given too. The service's own was given it at Home.
type SharedPort struct {
	At, Home netip.AddrPort
	// OnlyAtHome says that the service is known to answer there alone, even if it has no socket.
	OnlyAtHome bool
}

// Over returns a Probe by which a forwarded port serves the service that it is forwarded for, and no other.
// Connecting can't tell those apart, and the socket table does not show a forward at all.
func (f Forwarding) Over(probe Probe) Probe {
	if len(f.Own)+len(f.Published)+len(f.Taken)+len(f.Shared) == 0 {
		return probe
	}
	return forwardedProbe{probe, f}
}

type forwardedProbe struct {
	Probe
	Forwarding
}

func (p forwardedProbe) Serves(protocol netwatch.Protocol, at netip.AddrPort) Answer {
	port := Port{protocol, at}
	if i := slices.IndexFunc(p.Own, func(f Forward) bool { return f.Port() == port }); i >= 0 {
		return YesIf(p.Own[i].Answers)
	}
	for _, shared := range p.Shared {
		if shared.At == at && (shared.OnlyAtHome || p.IsBound(protocol, shared.Home) == Yes) {
			return No
		}
	}
	if protocol == netwatch.UDP && slices.Contains(p.Published, port) {
		return Yes // it has no socket here, and takes no connection
	}
	if p.Taken[port] {
		return No
	}
	return p.Probe.Serves(protocol, at)
}

// boundAtGoal returns a port that has a socket on exactly its field's goal, if there is one.
func (tracked TrackedFields) boundAtGoal(probe Probe) netip.AddrPort {
	for _, field := range tracked {
		for _, port := range field.Ports() {
			at := netip.AddrPortFrom(field.Goal, port)
			if at.IsValid() && !field.Rebinds && slices.ContainsFunc(field.Protocols, func(p netwatch.Protocol) bool { return probe.IsBound(p, at) == Yes }) {
				return at
			}
		}
	}
	return netip.AddrPort{}
}
