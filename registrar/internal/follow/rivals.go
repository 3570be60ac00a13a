package follow

import (
	"net/netip"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// Occupants holds the services that are on an address and port where they belong.
// Two workloads may use one port on two addresses, and neither can stand in for the other.
type Occupants map[netip.AddrPort]occupant

type occupant struct{ id, binding string }

// Add enters a service.
func (o Occupants) Add(id string, legs Legs) {
	for _, leg := range legs {
		if leg.Path == definition.AddressPath && leg.At == leg.Goal {
			o[netip.AddrPortFrom(leg.At, leg.Port)] = occupant{id, leg.Binding}
		}
	}
}

// MarkRivals sets Rival on each leg whose goal is the place of a service that does not move with it.
func (o Occupants) MarkRivals(id string, legs Legs) {
	for i, leg := range legs {
		other, taken := o[netip.AddrPortFrom(leg.Goal, leg.Port)]
		if taken && leg.Path == definition.AddressPath && other.id != id && other.binding != leg.Binding {
			legs[i].Rival = other.id
		}
	}
}
