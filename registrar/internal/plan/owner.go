package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/internal/follow"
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
	// contests says why it would not let a move stand, and what to do.
	contests string
	// reverts says that it has lately undone a move, and what to do.
	reverts string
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

func (in *Input) judgeOwner(s *service, nomadUsesProxy bool) owner {
	proxy, record, id := in.Settings.ProxyAddress, s.memory.Record, s.key.ID()
	o := owner{usesProxy: proxy != "" && record.Proxied}
	switch {
	case s.declared != nil:
		return owner{}
	case IsNomads(id) && (!nomadUsesProxy || isNomadServers(id) && !record.Proxied):
		o.contests = "Nomad talks to Consul directly, and would undo a move; " + proxyCure("Nomad's consul.address", proxy)
	case IsNomads(id):
		o.usesProxy = true
	case len(record.Reverts) > 0:
		o.reverts = "its owner keeps putting the old address back; " + revertsCure(proxy)
	}
	return o
}

// judgeReverts says whether to give in to an owner that undoes moves. On a dead address that would
// cut clients off, so it is done only for a service that may belong to the address's next holder.
func (in *Input) judgeReverts(s *service, guard follow.GuardResult) owner {
	o, record := s.owner, s.memory.Record
	if o.reverts == "" {
		return o
	}
	isInsistent := len(record.Reverts) >= maxReverts
	dead := slices.IndexFunc(s.fields, func(f follow.TrackedField) bool {
		return !in.Host.Network.Works(f.At) && f.At != f.Goal
	})
	if dead < 0 {
		if isInsistent && !in.Host.Arrived(record.Ties) {
			o.contests = o.reverts
		}
		return o
	}
	o.nextRepair = s.memory.WrittenAt.Add(repairPause)
	field := s.fields[dead]
	answersHere := field.Port != 0 && field.Goal.IsValid() && !guard.Silent.IsValid()
	if isInsistent && record.Local.Address != field.At && !answersHere {
		o.contests = fmt.Sprintf("it came after %s had left this host, and does not answer here, so it may be another machine's: then add it to follow.exclude. If not, %s", field.At, o.reverts)
	}
	return o
}

func revertsCure(proxy string) string { return proxyCure("the owner's Consul address", proxy) }

func proxyCure(setting, proxy string) string {
	if proxy == "" {
		return "add a proxy block to readdress's config, and point " + setting + " at it"
	}
	return "set " + setting + " to readdress's proxy, " + proxy
}
