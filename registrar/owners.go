package registrar

import (
	"time"
)

// owners is what is known of the proxy's callers.
type owners struct {
	// writing counts their writes in flight, and written marks those that the running round can't have seen whole. Both are by family.
	writing map[key]int
	written map[key]bool
	// serviceOf gives a check's service.
	serviceOf map[string]string
	// lastCall is by caller.
	lastCall map[string]time.Time
	started  time.Time
}

func newOwners() owners {
	return owners{
		writing: map[key]int{}, written: map[key]bool{}, serviceOf: map[string]string{},
		lastCall: map[string]time.Time{}, started: time.Now(),
	}
}

func (o *owners) beginRound() {
	clear(o.written)
	for family := range o.writing {
		o.written[family] = true
	}
}

func (o *owners) beginWrite(k key) {
	o.writing[k.family()]++
	o.written[k.family()] = true
}

func (o *owners) endWrite(k key) {
	if o.writing[k.family()]--; o.writing[k.family()] == 0 {
		delete(o.writing, k.family())
	}
}

// touched reports that the running round must leave k alone.
func (o *owners) touched(k key) bool { return o.written[k.family()] }

func (o *owners) index(seen *observation) {
	for check, service := range o.serviceOf {
		if !o.touched(serviceKey(service)) {
			delete(o.serviceOf, check)
		}
	}
	for service, checks := range seen.checks {
		for _, c := range checks {
			if _, newer := o.serviceOf[c.CheckID]; !newer && service != "" {
				o.serviceOf[c.CheckID] = service
			}
		}
	}
}

// maxCallers bounds how many callers are told apart.
const maxCallers = 256

func (o *owners) called(caller string, now time.Time) {
	if _, known := o.lastCall[caller]; !known && len(o.lastCall) >= maxCallers {
		clear(o.lastCall)
		o.started = now
	}
	o.lastCall[caller] = now
}

// stillCalls reports a caller that has been heard from lately. The caller holds r.mu.
func (r *Registrar) stillCalls(caller string) bool {
	if caller == nomadCaller {
		return r.nomad.usesProxy()
	}
	lately := max(nomadSilence, 2*r.setup.settings.SyncInterval)
	return r.setup.settings.ProxyAddress != "" && (time.Since(r.owners.lastCall[caller]) < lately || time.Since(r.owners.started) < lately)
}
