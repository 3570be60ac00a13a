package history

import (
	"context"
	"net/netip"
	"reflect"
	"sync"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/event"
	"github.com/readdress/readdress/registrar/poke"
)

const (
	// headStart lets the move come before the first look at its outage, and is short enough to be rounded away.
	headStart = 40 * time.Millisecond
	// The next look comes after a hundredth of the outage so far, within these bounds.
	shortestPause, longestPause = 200 * time.Millisecond, 30 * time.Second
)

// Options connects a Recorder to the daemon.
type Options struct {
	// IsServed reports that clients get all again that they got before. Its error says that there is no way to tell.
	// It must not block.
	IsServed func(binder.Host) (bool, error)
	// Changed is called when there is something to save. It must not block.
	Changed func()
}

// A Recorder keeps the history. It is safe for concurrent use, and only Run and Save block.
type Recorder struct {
	opts          Options
	poked, hinted poke.Chan

	mu      sync.Mutex // guards the rest
	memory  Memory
	host    binder.Host
	unsaved bool
}

// NewRecorder returns one with no history.
func NewRecorder(opts Options) *Recorder {
	return &Recorder{opts: opts, poked: poke.New(), hinted: poke.New()}
}

// Restore takes what was stored, before the first Update.
func (r *Recorder) Restore(m Memory) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.memory = m
}

func (r *Recorder) change(edit func(*Memory) (changed bool)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if edit(&r.memory) {
		r.unsaved = true
		r.opts.Changed()
	}
}

// Update must come before the actuators get the host, so that their events find the change.
func (r *Recorder) Update(before, host binder.Host, now time.Time) {
	r.change(func(m *Memory) bool {
		old := m.clone()
		m.advance(before, host, now)
		r.host = host
		if reflect.DeepEqual(old, *m) {
			return false
		}
		r.poked.Poke()
		return true
	})
}

// Interrupted counts the restart of an agent towards the outage of the change that it follows, as after a planned swap.
func (r *Recorder) Interrupted(agent netip.Addr, now time.Time) {
	r.change(func(m *Memory) bool {
		e := m.about(agent)
		if e == nil || e.isOut() && e.isWatched {
			return false
		}
		e.beginOutage(now)
		r.poked.Poke()
		return true
	})
}

// LookNow says that an outage may be over. It does not block.
func (r *Recorder) LookNow() { r.hinted.Poke() }

// Changes returns them oldest first.
func (r *Recorder) Changes(now time.Time) []Change {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.memory.Changes(now)
}

// Last returns the last change, or nil.
func (r *Recorder) Last(now time.Time) *Change {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := len(r.memory.Entries); n > 0 {
		return new(r.memory.Entries[n-1].shown(now))
	}
	return nil
}

// Save calls write if anything has changed since that last succeeded.
func (r *Recorder) Save(write func(Memory) error) error {
	r.mu.Lock()
	if !r.unsaved {
		r.mu.Unlock()
		return nil
	}
	memory := r.memory.clone()
	r.unsaved = false
	r.mu.Unlock()

	err := write(memory)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unsaved = r.unsaved || err != nil
	return err
}

// FileLost makes the next Save write.
func (r *Recorder) FileLost() { r.change(func(*Memory) bool { return true }) }

// Run looks for the end of each outage, until ctx ends. It asks nothing while there is none.
func (r *Recorder) Run(ctx context.Context) {
	for due := time.After(headStart); ; {
		select {
		case <-ctx.Done():
			return
		case <-r.poked:
			due = time.After(headStart)
			continue
		case <-r.hinted:
		case <-due:
		}
		due = nil
		if host, since := r.outage(); !since.IsZero() {
			began := time.Now()
			isServed, err := r.opts.IsServed(host)
			r.looked(began, isServed, err)
			due = time.After(min(max(began.Sub(since)/100, shortestPause), longestPause))
		}
	}
}

// outage returns the latest start of those that are under way, or zero.
func (r *Recorder) outage() (_ binder.Host, since time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.memory.Entries {
		if e.isOut() && e.ActiveAt.After(since) {
			since = e.ActiveAt
		}
	}
	return r.host, since
}

func (r *Recorder) looked(began time.Time, isServed bool, err error) {
	r.change(func(m *Memory) (changed bool) {
		for i := range m.Entries {
			switch e := &m.Entries[i]; {
			case !e.isOut(), e.isWatched && e.ActiveAt.After(began):
			case err != nil:
				e.isWatched, changed = false, true
				e.endOutage(began)
				e.add(Event{At: began, Event: event.OutageNotMeasured, Detail: err.Error()})
			case isServed:
				if changed = true; e.wasUnserved || !e.isWatched {
					e.add(Event{At: began, Event: event.AllServed})
				}
				e.endOutage(began)
			default:
				e.isWatched, e.wasUnserved = true, true
			}
		}
		return changed
	})
}
