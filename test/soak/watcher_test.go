package soak

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// A watcher stands between readdress and the agent. It lets one write through
// at a time, so that it can tell exactly what each one did.
type watcher struct {
	host   *lab.Host
	consul *lab.Consul
	front  *lab.Front
	trail  *trail
	races  *races

	writes atomic.Int64 // that have arrived from readdress
	// blind is set while the agent restarts, when it can't be inspected. What
	// is written then is judged at the next quiet point.
	blind atomic.Bool

	turn sync.Mutex // held for each write, readdress's or a direct owner's

	mu         sync.Mutex // guards the rest, and is never held while the agent is called
	rules      map[string]rule
	asked      request // what an owner is asking of the proxy just now
	repeats    bool    // readdress may not know whether a write arrived
	early      earlyRuns
	violations []string
}

// A rule restricts the moves of one service.
type rule struct {
	untouchable bool
	removed     bool // by its owner
	sidecar     bool
	dropped     string // a check that Consul's file no longer defines
	anchor      netip.Addr
}

// unwanted reports a fact about something that the owner does not have.
func (r rule) unwanted(path string) bool {
	return r.removed || !r.sidecar && strings.HasPrefix(path, sidecarPath) || strings.HasPrefix(path, "checks/"+r.dropped+"/")
}

// A request is an owner's or operator's call.
type request struct {
	subject   string
	defines   bool // it registers or removes
	maintains bool // it sets or clears maintenance
}

func newWatcher(h *lab.Host, consul *lab.Consul, trail *trail) *watcher {
	w := &watcher{host: h, consul: consul, front: consul.StartFront(), trail: trail, races: newRaces(), rules: map[string]rule{}, early: earlyRuns{}}
	w.front.Intercept(func(response http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.Method == http.MethodGet {
			w.races.look(response, r, agent)
		} else {
			w.write(response, r, agent)
		}
	})
	return w
}

func (w *watcher) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *watcher) bind(id string, r rule) { w.locked(func() { w.rules[id] = r }) }

func (w *watcher) expectRepeats() { w.locked(func() { w.repeats = true }) }

// startBurst withdraws the allowances that the last burst has earned.
func (w *watcher) startBurst() {
	w.locked(func() { w.repeats = false })
	w.front.Reset()
}

func (w *watcher) requireNoViolation() {
	w.host.Helper()
	var violations []string
	w.locked(func() { violations = w.violations })
	if len(violations) > 0 {
		require.FailNow(w.host, strings.Join(violations, "\n"))
	}
}

// during runs an owner's call.
func (w *watcher) during(via route, r request, call func() error) error {
	if via == proxied {
		w.locked(func() { w.asked = r })
		defer w.locked(func() { w.asked = request{} })
		return call()
	}
	w.turn.Lock()
	defer w.turn.Unlock()
	if r.defines {
		defer w.races.ownerWrote(r.subject)
	}
	return call()
}

func (w *watcher) write(response http.ResponseWriter, r *http.Request, agent http.Handler) {
	body, _ := io.ReadAll(r.Body) // The front has read it into memory.
	r.Body = io.NopCloser(bytes.NewReader(body))
	var target struct{ ID, ServiceID, Address string }
	_ = json.Unmarshal(body, &target) // Only registrations name their subject there.
	subject := subjectOf(target.ID)
	if strings.Contains(r.URL.Path, "/check/") {
		subject = subjectOf(target.ServiceID)
	}
	if _, id, _ := strings.Cut(r.URL.Path, "/deregister/"); isFromFile(id) {
		subject = strings.TrimSuffix(id, "-tcp")
	}
	arrival := w.races.arrive(subject)
	w.writes.Add(1)

	w.turn.Lock()
	defer w.turn.Unlock()
	if r.Context().Err() != nil {
		return // Its sender has gone, as if just before sending it.
	}
	e := effect{subject: subject, raced: w.races.lost(arrival)}
	watched := !w.blind.Load()
	defer func() { // also when the agent dies in mid-call
		if e.raced && w.blind.Load() {
			w.races.needsRepair(subject)
		}
	}()
	var beforeErr, afterErr error
	e.before, beforeErr = inspect(w.consul)
	answer := httptest.NewRecorder()
	agent.ServeHTTP(answer, r.WithContext(context.WithoutCancel(r.Context())))
	e.after, afterErr = inspect(w.consul)
	e.accepted = answer.Code == http.StatusOK

	w.trail.note("    readdress: %s %s %s: %d", r.URL.RequestURI(), target.ID, target.Address, answer.Code)
	if err := cmp.Or(beforeErr, afterErr); !watched || w.blind.Load() {
		w.trail.count("writes during a restart of Consul")
	} else if err != nil {
		w.locked(func() { w.violations = append(w.violations, "the agent can't be inspected: "+err.Error()) })
	} else {
		w.trail.count("writes judged")
		w.locked(func() { w.judge(e) })
	}
	send(response, answer)
}

func send(response http.ResponseWriter, answer *httptest.ResponseRecorder) {
	maps.Copy(response.Header(), answer.Header())
	response.WriteHeader(answer.Code)
	_, _ = answer.Body.WriteTo(response) // readdress may have been killed.
}

// An effect is what one write did.
type effect struct {
	subject       string
	before, after holdings
	accepted      bool
	raced         bool // the order of calls shows the open race
}

func (w *watcher) judge(e effect) {
	idle := true
	for _, subject := range keysOfBoth(e.before, e.after) {
		before, after := e.before[subject], e.after[subject]
		if w.early.note(before); maps.Equal(before, after) {
			continue
		}
		idle = false
		if subject == declaredID && before == nil {
			continue // readdress is its owner.
		}
		asked := w.asked
		if asked.subject != subject {
			asked = request{}
		}
		raced := e.raced && subject == e.subject
		violate := func(promise int, format string, args ...any) {
			w.violations = append(w.violations, fmt.Sprintf("promise %d is broken: %s: ", promise, subject)+fmt.Sprintf(format, args...))
		}

		rule, undone, isEarlyRun := w.rules[subject], false, false
		maskedBefore, maskedAfter := before.masked(), after.masked()
		for _, path := range keysOfBoth(before, after) {
			switch {
			case maskedBefore[path] == maskedAfter[path]:
			case after[path] == "" && rule.unwanted(path): // readdress takes back its copy, or what it revived in the open race.
			case isFromFile(subject) && isStoredOnly(path) && before[path] == "": // The model will tell whether the copy is true.
			case w.early.explain(path, before, after):
				isEarlyRun = true
			case isDefaultTarget(path) && before[path] == "":
			case strings.Contains(path, "_maintenance"):
				if !asked.maintains && !allowedWithMaintenance(path, asked, after, raced) {
					violate(3, "%s went from %q to %q", path, before[path], after[path])
				}
			case asked.subject != "" && !asked.maintains: // The model will tell whether the owner got what it asked for.
			case strings.Contains(path, "/ServiceTags/") && w.races.awaitsRepair(subject): // A check catches up with the tags that the race has left.
			case raced && !strings.HasSuffix(path, written):
				undone = true
			default:
				violate(2, "%s went from %q to %q", path, before[path], after[path])
			}
		}
		if w.early.note(after); undone {
			w.races.needsRepair(subject)
			w.trail.count("open races lost")
			w.trail.note("    that was the open race")
		}

		if rule.untouchable && asked.subject == "" && !isEarlyRun {
			violate(5, "it follows no binding, but was written")
		}
		if home := rule.anchor.String(); before["Address"] == home && after["Address"] != home && after["Address"] != "" {
			violate(4, "it answers only on %s, which works, but was moved to %s", home, after["Address"])
		}
	}
	if idle && e.accepted && !e.raced && !w.repeats && w.asked.subject == "" {
		w.violations = append(w.violations, "promise 5 is broken: "+e.subject+" was written, and nothing changed")
	}
}

// allowedWithMaintenance reports whether a fact of a maintenance check is one
// that Consul itself derives from the service, which its owner has just changed.
func allowedWithMaintenance(path string, asked request, after facts, raced bool) bool {
	removed := after["ID"] == ""
	return asked.defines && removed || (asked.defines || raced) && strings.Contains(path, "/ServiceTags/")
}

func keysOfBoth[M ~map[string]V, V any](a, b M) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}
