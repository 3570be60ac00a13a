// Package forward keeps workloads that are bound to a former address reachable
// on the present one. It decides which ports to pass on, and has package nft do it.
package forward

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/internal/nft"
	"github.com/readdress/readdress/registrar/services/follow"
)

// Settings is the forward block. The zero value stands for its absence.
type Settings struct {
	Enabled, AllowPublic bool
	Kernel               nft.Settings
}

// A Service is one that follows a binding, or a check of the node that does.
type Service struct {
	// ID is unique, and Name is for messages.
	ID, Name string
	Needs    []Need
	// Barred says why it must have no forward, and Stays why it must get none on its goal, if that is so.
	Barred, Stays string
	// Keeps says that its workload has its address for life. So whatever comes to listen on a
	// forwarded port is another workload, and does not end the forward.
	Keeps bool
	// Reclaims says that it has the right to its ports even where another workload is there first.
	Reclaims bool
	// Unseen says that nothing new is known of it, so what was said last still holds.
	Unseen bool
}

// A Need is a port that a move rewrites.
type Need struct {
	Protocols []netwatch.Protocol
	Port      uint16
	// At is where the port is registered, Origin where its owner put it, and Goal where it belongs. The last two may be zero.
	At, Origin, Goal netip.Addr
}

func (n Need) on(addr netip.Addr) netip.AddrPort { return netip.AddrPortFrom(addr, n.Port) }

// A Target is where the NAT rules of others send a port.
type Target struct {
	To netip.AddrPort `json:"to"`
	// The rest is zero unless To is a container. The link is the one that goes when the container does.
	Subnet    netip.Prefix `json:"subnet,omitzero"`
	LinkIndex int          `json:"link_index,omitempty"`
	LinkName  string       `json:"link_name,omitempty"`
}

// Published is a port that NAT sends elsewhere.
type Published struct {
	follow.Port
	Target
}

// Memory is what must outlast a restart for one service. It is never changed in place.
type Memory struct {
	Forwards []follow.Forward `json:"forwards,omitempty"`
	// Published can be learnt only while the address is on the host, so it is learnt before any move.
	Published []Published `json:"published,omitempty"`
	// Draining holds the forwards that have just ended, and that clients may still be sent to.
	Draining []follow.Forward `json:"draining,omitempty"`
	// Keeps is as in Service.
	Keeps bool `json:"keeps,omitempty"`
}

// IsZero reports that there is nothing to remember.
func (m Memory) IsZero() bool { return len(m.Forwards)+len(m.Published)+len(m.Draining) == 0 }

// Equal reports whether storing one would do for the other.
func (m Memory) Equal(other Memory) bool {
	return m.Keeps == other.Keeps && slices.Equal(m.Forwards, other.Forwards) &&
		slices.Equal(m.Published, other.Published) && slices.Equal(m.Draining, other.Draining)
}

// ForGuard returns what the guard must know of the service, given the ports of every service's forwards.
func (m Memory) ForGuard(taken map[follow.Port]bool) follow.Forwarding {
	f := follow.Forwarding{Own: m.Forwards, Taken: taken}
	for _, p := range m.Published {
		f.Published = append(f.Published, p.Port)
	}
	return f
}

// service stands in for the service until the agent has been heard from: each port stays where it is.
func (m Memory) service(id string) Service {
	s := Service{ID: id, Name: id, Keeps: m.Keeps}
	for _, f := range m.Forwards {
		s.Needs = append(s.Needs, Need{Protocols: []netwatch.Protocol{f.Protocol}, Port: f.From.Port(), At: f.From.Addr()})
	}
	for _, p := range m.Published {
		s.Needs = append(s.Needs, Need{Protocols: []netwatch.Protocol{p.Protocol}, Port: p.At.Port(), At: p.At.Addr()})
	}
	return s
}

// An Outcome is how things stand for one service.
type Outcome struct {
	Memory
	// Refusal says why a port is not forwarded to its goal, and IsImpossible that no setting would change that.
	Refusal      string
	IsImpossible bool
}

// A State is the result of a look. It is never changed in place.
type State struct {
	// Outcomes is by the service's ID. It lacks those about which there is nothing to say.
	Outcomes map[string]Outcome
	// Taken holds each port that leads through a forward, whoever's it is.
	Taken map[follow.Port]bool
	// Err is why the kernel's rules could not be put right.
	Err error
	// Stranded says that the kernel has forwards which, for Err, can't be changed or removed.
	Stranded bool
}

func (s *State) equal(other *State) bool {
	same := func(a, b Outcome) bool { return a.Equal(b.Memory) && a.Refusal == b.Refusal }
	return maps.EqualFunc(s.Outcomes, other.Outcomes, same) && maps.Equal(s.Taken, other.Taken) &&
		s.Stranded == other.Stranded && fmt.Sprint(s.Err) == fmt.Sprint(other.Err)
}
