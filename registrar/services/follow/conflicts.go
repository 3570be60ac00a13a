package follow

import (
	"net/netip"
	"slices"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// PortUsers holds the services that are on an address and port where they belong.
// Two workloads may use one port on two addresses, and neither can stand in for the other.
type PortUsers map[netip.AddrPort]portUser

type portUser struct{ id, binding string }

// Add enters a service.
func (o PortUsers) Add(id string, tracked TrackedFields) {
	for _, field := range tracked {
		if field.Path == definition.AddressPath && field.At == field.Goal {
			o[netip.AddrPortFrom(field.At, field.Port)] = portUser{id, field.Binding}
		}
	}
}

// WithConflicts returns the fields with Conflict set on each whose goal is the place of a service that does not move with it.
func (o PortUsers) WithConflicts(id string, tracked TrackedFields) TrackedFields {
	tracked = slices.Clone(tracked)
	for i, field := range tracked {
		other, taken := o[netip.AddrPortFrom(field.Goal, field.Port)]
		if taken && field.Path == definition.AddressPath && other.id != id && other.binding != field.Binding {
			tracked[i].Conflict = other.id
		}
	}
	return tracked
}
