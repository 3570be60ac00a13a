package soak

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// raceWindow is the longest that a write may take, on a busy machine, from
// readdress's last look to the front.
const raceWindow = 250 * time.Millisecond

// races recognises the one race that Consul's API leaves open: an owner writes
// to the agent directly, after readdress's last look and before its write.
//
// It goes by the order of calls alone. A write has lost that race only if it
// arrived before the owner's was answered or within raceWindow after, and
// readdress had not read the service from the agent in between.
type races struct {
	gate   sync.RWMutex // locked to hold back the answers to listings
	atGate atomic.Int32

	mu     sync.Mutex
	listed time.Time            // when the last answered listing began
	read   map[string]time.Time // the same for reads of one service
	owner  map[string]time.Time // when an owner's last direct write was answered
	losers map[string]bool      // the subjects whose owners must write again
}

func newRaces() *races {
	return &races{read: map[string]time.Time{}, owner: map[string]time.Time{}, losers: map[string]bool{}}
}

// look passes a read on, and notes what readdress has learned from it.
func (r *races) look(response http.ResponseWriter, request *http.Request, agent http.Handler) {
	began, answer := time.Now(), httptest.NewRecorder()
	agent.ServeHTTP(answer, request)
	defer send(response, answer)

	id, single := strings.CutPrefix(request.URL.Path, "/v1/agent/service/")
	listing := request.URL.Path == "/v1/agent/services"
	if listing {
		r.atGate.Add(1)
		r.gate.RLock()
		r.atGate.Add(-1)
		r.gate.RUnlock()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if listing {
		r.listed = began
	} else if single {
		r.read[id] = began
	}
}

func (r *races) ownerWrote(subject string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.owner[subject] = time.Now()
}

// An arrival is a write from readdress, before it has had its turn.
type arrival struct {
	subject          string
	at, listed, read time.Time
}

func (r *races) arrive(subject string) arrival {
	r.mu.Lock()
	defer r.mu.Unlock()
	return arrival{subject, time.Now(), r.listed, r.read[subject]}
}

// lost is called when the write has its turn, so no owner's can follow before it.
func (r *races) lost(a arrival) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	owner := r.owner[a.subject]
	return a.listed.Before(owner) && a.read.Before(owner) && a.at.Sub(owner) < raceWindow
}

func (r *races) needsRepair(subject string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.losers[subject] = true
}

func (r *races) awaitsRepair(subject string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.losers[subject]
}

func (r *races) takeLosers() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer clear(r.losers)
	return slices.Sorted(maps.Keys(r.losers))
}
