package follow

import (
	"net/netip"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// A spot gives each field an address.
type spot func(TrackedField) netip.Addr

func goal(field TrackedField) netip.Addr { return field.Goal }

// ToGoals places fields where they belong, whatever the guard says.
func (tracked TrackedFields) ToGoals() definition.Placement { return tracked.place(goal) }

// InPlace places fields where they are.
func (tracked TrackedFields) InPlace() definition.Placement {
	return tracked.place(func(field TrackedField) netip.Addr { return field.At })
}

func (tracked TrackedFields) place(where spot) definition.Placement {
	placement := definition.Placement{}
	for _, field := range tracked {
		to := field.At
		if field.Goal.IsValid() {
			to = where(field)
		}
		switch to {
		case field.Addr:
		case field.origin():
			placement[field.Path] = field.Origin
		default:
			placement[field.Path] = to.String()
		}
	}
	return placement
}
