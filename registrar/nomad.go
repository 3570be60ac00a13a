package registrar

import (
	"strings"
	"time"
)

// nomadSilence is two of Nomad's sync periods, and a margin.
const nomadSilence = 75 * time.Second

// nomadCaller stands for Nomad among an address's callers. Its User-Agent is that of any Go program.
const nomadCaller = "nomad"

func isNomads(id string) bool { return strings.HasPrefix(id, "_nomad-") }

// isNomadServers reports a service that may be another process's than the tasks' are.
func isNomadServers(id string) bool { return strings.HasPrefix(id, "_nomad-server-") }

// isNomadClients reports a service whose registration shows which way the tasks' Nomad goes.
func isNomadClients(id string) bool { return isNomads(id) && !isNomadServers(id) }

// A nomadWatch knows whether Nomad uses the proxy. Only then may its services
// be moved: one revert by Nomad can end a maintenance.
type nomadWatch struct {
	// since and last bound the present spell of sightings.
	since, last time.Time
}

func (n *nomadWatch) usesProxy() bool { return !n.last.IsZero() }

func (n *nomadWatch) sight(now time.Time) (changed bool) {
	if changed = !n.usesProxy(); changed {
		n.since = now
	}
	n.last = now
	return changed
}

func (n *nomadWatch) lose() (changed bool) {
	changed = n.usesProxy()
	*n = nomadWatch{}
	return changed
}

// noteNomad ends the trust in a Nomad that has fallen silent, or has registered a service past the proxy.
func (r *Registrar) noteNomad(rd *round, subjects map[key]*subject) {
	if !r.nomad.usesProxy() {
		return
	}
	bypassed := false
	for k := range subjects {
		isNew := r.entries[k] == nil && !r.owners.touched(k) && r.nomad.since.Before(r.totals.LastSync)
		bypassed = bypassed || isNew && isNomadClients(k.id())
	}
	if lapse := r.nomad.last.Add(nomadSilence); bypassed || rd.began.After(lapse) {
		r.changed(r.nomad.lose())
	} else {
		rd.againBy(lapse)
	}
}
