package plan

import (
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/services/follow"
)

const (
	// An owner that undoes this many moves within the window is left alone, for as long as that does no harm.
	maxReverts   = 3
	revertWindow = time.Hour
	// repairPause is the least time between two writes of a service whose owner puts a dead address back.
	repairPause = time.Second
)

// An owner is what is known of whoever registered a service.
type owner struct {
	// usesProxy says that it sees the service through the proxy.
	usesProxy bool
	// reverts says that it has lately undone a move, and contests that it would not let one stand.
	reverts, contests bool
	// nextRepair is the earliest time for a write, while the service is back on a dead address.
	nextRepair time.Time
}

// recentReverts keeps the reverts of the last window, as many as count, and adds a new one.
func recentReverts(reverts []time.Time, reverted bool, now time.Time) (recent []time.Time) {
	for _, t := range reverts {
		if now.Sub(t) <= revertWindow {
			recent = append(recent, t)
		}
	}
	if reverted {
		recent = append(recent, now)
	}
	return recent[max(0, len(recent)-maxReverts):]
}

func (in *Input) assessOwner(t tracked, nomadUsesProxy bool) owner {
	record, id := t.memory.Record, t.key.ID()
	o := owner{usesProxy: in.Settings.ProxyAddress != "" && record.Proxied}
	switch {
	case t.declared != nil:
		return owner{}
	case IsNomads(id):
		o.contests = !nomadUsesProxy || isNomadServers(id) && !record.Proxied
		o.usesProxy = o.usesProxy || !o.contests
		return o
	case len(record.Reverts) == 0:
		return o
	}

	// To give in on a dead address would cut clients off.
	o.reverts = true
	if slices.ContainsFunc(t.fields, func(f follow.TrackedField) bool { return f.At != f.Goal && !in.Host.Network.Works(f.At) }) {
		o.nextRepair = t.memory.WrittenAt.Add(repairPause)
	} else {
		o.contests = len(record.Reverts) >= maxReverts && !in.Host.Arrived(record.Ties)
	}
	return o
}

// ProxyCure says how to make the owner of a service use the proxy.
func (s Settings) ProxyCure(isNomad bool) string {
	setting := "the owner's Consul address"
	if isNomad {
		setting = "Nomad's consul.address"
	}
	if s.ProxyAddress == "" {
		return "add a proxy block to readdress's config, and point " + setting + " at it"
	}
	return "set " + setting + " to readdress's proxy, " + s.ProxyAddress
}
