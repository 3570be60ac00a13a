package stored

import (
	"encoding/binary"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Events tells in which order the agent removes and writes its files. The
// kernel queues each event before the agent answers, so none is late.
type Events struct {
	mu      sync.Mutex
	fd      int
	folders map[int32]string
	// history holds removals and finished writes, and begun the writes that have started. Both are by path.
	history map[string][]uint32
	begun   map[string]bool
	changes int // to services
	err     error
}

// Watch begins to watch a data_dir. Where that is not possible, it sees nothing, and Err says why.
func Watch(dataDir string) *Events {
	e := &Events{fd: -1, folders: map[int32]string{}, history: map[string][]uint32{}, begun: map[string]bool{}}
	if dataDir == "" {
		return e
	}
	if e.fd, e.err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); e.err != nil {
		return e
	}
	for _, name := range []string{"services", "checks"} {
		folder := filepath.Join(dataDir, name)
		// The kernel merges an event into a like one before it. Each write's IN_CREATE keeps two apart.
		if watch, err := unix.InotifyAddWatch(e.fd, folder, unix.IN_CREATE|unix.IN_MOVED_TO|unix.IN_DELETE); err == nil {
			e.folders[int32(watch)] = folder
		} else if !errors.Is(err, unix.ENOENT) { // the agent makes a folder when it first needs it
			e.err = err
		}
	}
	return e
}

// Err says why events may have been missed.
func (e *Events) Err() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.err
}

// Close takes the kernel some milliseconds.
func (e *Events) Close() { _ = unix.Close(e.fd) }

// Changes returns how many times a service has been stored or removed.
func (e *Events) Changes() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.catchUp()
	return e.changes
}

// Holds is Unchanged, but also false once the agent has begun to write the file's next version.
func (e *Events) Holds(file Stamp) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.catchUp()
	return !e.begun[file.Path] && Unchanged(file)
}

// Revived returns, as they are now, those of files that were removed and then written exactly once.
func (e *Events) Revived(files []Stamp) (revived []Stamp) {
	e.mu.Lock()
	defer e.mu.Unlock()
	wasRevived := func(file Stamp) bool {
		e.catchUp()
		return slices.Equal(e.history[file.Path], []uint32{unix.IN_DELETE, unix.IN_MOVED_TO})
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

func (e *Events) catchUp() { readEvents(e.fd, e.note) }

// readEvents passes on the events that are waiting, and waits for none.
func readEvents(fd int, note func(event unix.InotifyEvent, name string)) {
	var buffer [1024]byte
	for {
		n, err := unix.Read(fd, buffer[:])
		if err != nil {
			return
		}
		for events := buffer[:n]; len(events) > 0; {
			var event unix.InotifyEvent
			size, _ := binary.Decode(events, binary.NativeEndian, &event) // the kernel hands out whole events
			note(event, unix.ByteSliceToString(events[size:][:event.Len]))
			events = events[size+int(event.Len):]
		}
	}
}

func (e *Events) note(event unix.InotifyEvent, name string) {
	switch folder, watched := e.folders[event.Wd]; {
	case event.Mask&unix.IN_Q_OVERFLOW != 0:
		e.folders, e.history, e.err = nil, nil, errors.New("its queue of events overflowed")
	case !watched:
	case event.Mask == unix.IN_CREATE:
		hash, _, _ := strings.Cut(name, "-") // the agent writes HASH-RANDOM.tmp, syncs it, and renames it
		e.begun[filepath.Join(folder, hash)] = true
	default:
		path := filepath.Join(folder, name)
		if e.history[path] = append(e.history[path], event.Mask); filepath.Base(folder) == "services" {
			e.changes++
		}
	}
}
