package plan

import (
	"time"
)

// An owner that undoes this many moves within the window is left alone.
const (
	maxReverts   = 3
	revertWindow = time.Hour
)

// An owner is what is known of whoever registered a service.
type owner struct {
	// usesProxy says that it sees the service through the proxy.
	usesProxy bool
	// contests says why it would not let a move stand, and what to do.
	contests string
}

// recentReverts keeps the reverts of the last window, and adds a new one.
func recentReverts(reverts []time.Time, reverted bool, now time.Time) (recent []time.Time) {
	for _, t := range reverts {
		if now.Sub(t) <= revertWindow {
			recent = append(recent, t)
		}
	}
	if reverted {
		recent = append(recent, now)
	}
	return recent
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
	case len(record.Reverts) >= maxReverts:
		o.contests = "its owner keeps putting the old address back; " + proxyCure("the owner's Consul address", proxy)
	}
	return o
}

func proxyCure(setting, proxy string) string {
	if proxy == "" {
		return "add a proxy block to readdress's config, and point " + setting + " at it"
	}
	return "set " + setting + " to readdress's proxy, " + proxy
}
