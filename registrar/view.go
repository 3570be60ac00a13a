package registrar

import (
	"time"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/proxy"
)

// viewed returns the entry whose owner is shown its own view of a service. The caller holds l.mu.
func (l ledger) viewed(id string) (e *entry, asSidecar bool) {
	k := serviceKey(id)
	if e = l.entries[k]; e == nil {
		e, asSidecar = l.entries[k.family()], true
	}
	if e == nil || e.record.Declared || !e.record.Proxied && !isNomads(id) {
		return nil, false
	}
	return e, asSidecar
}

func (l ledger) Show(id string, listed definition.Body) (changed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e, asSidecar := l.viewed(id)
	return e != nil && definition.Show(listed, asSidecar, l.scene().Shown(e.record.Ties))
}

func (l ledger) Treatment(id string) proxy.Treatment {
	l.mu.Lock()
	defer l.mu.Unlock()
	e, _ := l.viewed(id)
	if e == nil {
		return proxy.AsItIs
	}
	if e.isHidden() {
		return proxy.Hidden
	}
	if time.Now().Before(e.checksHiddenUntil) {
		return proxy.ChecksHidden
	}
	if e.record.Ties.Displaced() || l.writing || e.record.Unsure {
		return proxy.Translated
	}
	return proxy.AsItIs
}

func (l ledger) Edition() (edition uint64, anyHidden bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for _, e := range l.entries {
		anyHidden = anyHidden || !e.hiddenSince.IsZero() || now.Before(e.checksHiddenUntil)
	}
	return l.version, anyHidden
}

// hideFor is longer than Nomad's sync period. A service is shown again for as long, in case its owner is not the kind that repairs it.
const hideFor = 45 * time.Second

// hide starts or stops leaving e out of its owner's view, so that the owner registers it again.
func (e *entry) hide(hidden bool, now time.Time) {
	if !hidden {
		e.hiddenSince = time.Time{}
	} else if e.hiddenSince.IsZero() {
		e.hiddenSince = now
	}
}

// reveal shows e again, now that its owner has registered it. An owner that
// sends checks on their own looks for them next, and must miss them too.
func (e *entry) reveal(checksFollow bool) {
	if e.isHidden() && checksFollow {
		e.checksHiddenUntil = time.Now().Add(grace)
	}
	e.hiddenSince = time.Time{}
}

func (e *entry) isHidden() bool {
	return !e.hiddenSince.IsZero() && time.Since(e.hiddenSince)%(2*hideFor) < hideFor
}
