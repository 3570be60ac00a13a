package registrar

import (
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// An owner that undoes this many moves within the window is left alone.
const (
	maxReverts   = 3
	revertWindow = time.Hour
)

// countReverts keeps the reverts of the last window. Consul's reloading its own files is none.
func (b *brief) countReverts(reverted bool, now time.Time) {
	b.record.Reverts = slices.DeleteFunc(slices.Clone(b.record.Reverts), func(t time.Time) bool { return now.Sub(t) > revertWindow })
	if b.reverted = reverted && b.kind != KindFile; b.reverted {
		b.record.Reverts = append(b.record.Reverts, now)
	}
}

// judgeOwner decides whether the owner would let a move stand.
func (r *Registrar) judgeOwner(rd *round, b *brief) {
	proxy := rd.setup.settings.ProxyAddress
	b.viewed = proxy != "" && b.record.Proxied
	switch id := b.key.id(); {
	case isNomads(id) && r.nomad.usesProxy() && b.reverted:
		r.changed(r.nomad.lose())
		rd.finishBy(rd.began) // the others were judged too kindly
		r.supersede()
		fallthrough
	case isNomads(id) && (!r.nomad.usesProxy() || isNomadServers(id) && !b.record.Proxied):
		b.contest = "Nomad talks to Consul directly, and would undo a move; " + proxyCure("Nomad's consul.address", proxy)
	case isNomads(id):
		b.viewed = true
		for _, leg := range b.legs {
			r.tidied(r.book.UsedBy(nomadCaller, definition.ParseAddr(leg.Origin)))
		}
	case len(b.record.Reverts) >= maxReverts:
		b.contest = "its owner keeps putting the old address back; " + proxyCure("the owner's Consul address", proxy)
	}
}

func proxyCure(setting, proxy string) string {
	if proxy == "" {
		return "add a proxy block to readdress's config, and point " + setting + " at it"
	}
	return "set " + setting + " to readdress's proxy, " + proxy
}
