package stored

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Events tells in which order the agent has removed and written its files since a moment. The
// kernel queues each event before the agent answers, so none is late.
type Events struct {
	watcher *Watcher // its lock guards the rest
	// history holds removals and finished writes, and begun the writes that have started. Both are by path.
	history map[string][]uint32
	begun   map[string]bool
	changes int // to services
	err     error
}

// Record begins to keep events, in place of any earlier Events. Where the data_dir can't be watched, Err says why.
func (w *Watcher) Record() *Events {
	e := &Events{watcher: w, history: map[string][]uint32{}, begun: map[string]bool{}}
	w.upToDate(func() { w.events, e.err = e, w.err })
	return e
}

// Close stops keeping events.
func (e *Events) Close() { e.watcher.locked(func() { e.watcher.events = nil }) }

// Err says why events may have been missed.
func (e *Events) Err() (err error) {
	e.watcher.locked(func() { err = e.err })
	return err
}

// Changes returns how many times a service has been stored or removed.
func (e *Events) Changes() (n int) {
	e.watcher.upToDate(func() { n = e.changes })
	return n
}

// Holds is Unchanged, but also false once the agent has begun to write the file's next version.
func (e *Events) Holds(file Stamp) (holds bool) {
	e.watcher.upToDate(func() { holds = !e.begun[file.Path] && Unchanged(file) })
	return holds
}

// Revived returns, as they are now, those of files that were removed and then written exactly once.
func (e *Events) Revived(files []Stamp) (revived []Stamp) {
	wasRevived := func(file Stamp) (was bool) {
		e.watcher.upToDate(func() {
			was = e.err == nil && slices.Equal(e.history[file.Path], []uint32{unix.IN_DELETE, unix.IN_MOVED_TO})
		})
		return was
	}
	for _, file := range files {
		if wasRevived(file) {
			// Asking again proves that the stamp is of that one write.
			if now, _, err := stampOf(file.Path); err == nil && wasRevived(file) {
				revived = append(revived, now)
			}
		}
	}
	return revived
}

func (e *Events) note(mask uint32, folder, name string) {
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		e.err = errors.New("its queue of events overflowed")
	case mask == unix.IN_CREATE:
		hash, _, _ := strings.Cut(name, "-") // the agent writes HASH-RANDOM.tmp, syncs it, and renames it
		e.begun[filepath.Join(folder, hash)] = true
	default:
		path := filepath.Join(folder, name)
		e.history[path] = append(e.history[path], mask)
		if filepath.Base(folder) == "services" {
			e.changes++
		}
	}
}
