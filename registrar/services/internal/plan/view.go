package plan

import (
	"cmp"
	"time"
)

// hideFor is longer than Nomad's sync period. A service is shown again for as long, in case its owner is not the kind that repairs it.
const hideFor = 45 * time.Second

// A View says what the proxy leaves out of an owner's lists, so that the owner registers it again.
type View struct {
	HiddenSince, ChecksHiddenUntil time.Time
}

// A Treatment is how a service appears in the agent's lists.
type Treatment int

// Each treatment includes those before it.
const (
	AsItIs Treatment = iota
	Translated
	ChecksHidden
	// Outdated is how Nomad is made to register a service again. It removes only
	// what it sees, so a task that stopped while it was Hidden would stay in the catalog.
	Outdated
	Hidden
)

// Treatment returns how the proxy shows the service of this ID. Moving says that a write of ours may be under way.
func (m Memory) Treatment(id string, moving bool, now time.Time) Treatment {
	switch record := m.Record; {
	case record.Declared || !record.Proxied && !IsNomads(id):
		return AsItIs
	case m.View.isHidden(now) && IsNomads(id):
		return Outdated
	case m.View.isHidden(now):
		return Hidden
	case now.Before(m.View.ChecksHiddenUntil):
		return ChecksHidden
	case record.Ties.Displaced() || moving || record.Unsure:
		return Translated
	default:
		return AsItIs
	}
}

// HidesAny reports whether a Treatment may be more than Translated.
func (v View) HidesAny(now time.Time) bool {
	return !v.HiddenSince.IsZero() || now.Before(v.ChecksHiddenUntil)
}

func (v View) isHidden(now time.Time) bool {
	return !v.HiddenSince.IsZero() && now.Sub(v.HiddenSince)%(2*hideFor) < hideFor
}

// hiding starts or stops leaving the service out.
func (v View) hiding(hidden bool, now time.Time) View {
	v.HiddenSince = cmp.Or(v.HiddenSince, now)
	if !hidden {
		v.HiddenSince = time.Time{}
	}
	return v
}

// registered shows the service again, now that its owner has registered it. An
// owner that sends checks on their own looks for them next, and must miss them too.
func (v View) registered(checksFollow bool, now time.Time) View {
	if v.isHidden(now) && checksFollow {
		v.ChecksHiddenUntil = now.Add(grace)
	}
	return v.hiding(false, now)
}
