package stored

import (
	"encoding/binary"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// A Witness sees in which order the agent removes and writes its files. The
// kernel queues each event before the agent answers, so none is late.
type Witness struct {
	mu      sync.Mutex
	fd      int
	folders map[int32]string
	// history holds removals and finished writes, and begun the writes that have started. Both are by path.
	history map[string][]uint32
	begun   map[string]bool
	changes int // to services
}

// Watch begins to watch a data_dir. Where that is not possible, the Witness sees nothing.
func Watch(dataDir string) *Witness {
	w := &Witness{fd: -1, folders: map[int32]string{}, history: map[string][]uint32{}, begun: map[string]bool{}}
	if dataDir == "" {
		return w
	}
	w.fd, _ = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	for _, name := range []string{"services", "checks"} {
		folder := filepath.Join(dataDir, name)
		// The kernel merges an event into a like one before it. Each write's IN_CREATE keeps two apart.
		if watch, err := unix.InotifyAddWatch(w.fd, folder, unix.IN_CREATE|unix.IN_MOVED_TO|unix.IN_DELETE); err == nil {
			w.folders[int32(watch)] = folder
		}
	}
	return w
}

// Close takes the kernel some milliseconds.
func (w *Witness) Close() { _ = unix.Close(w.fd) }

// Changes returns how many times a service has been stored or removed.
func (w *Witness) Changes() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.catchUp()
	return w.changes
}

// Holds is Stamp.Holds, but also false once the agent has begun to write the file's next version.
func (w *Witness) Holds(file Stamp) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.catchUp()
	return !w.begun[file.Path] && file.Holds()
}

// Revived returns, as they are now, those of files that were removed and then written exactly once.
func (w *Witness) Revived(files []Stamp) (revived []Stamp) {
	w.mu.Lock()
	defer w.mu.Unlock()
	wasRevived := func(file Stamp) bool {
		w.catchUp()
		return slices.Equal(w.history[file.Path], []uint32{unix.IN_DELETE, unix.IN_MOVED_TO})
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

func (w *Witness) catchUp() {
	var buffer [1024]byte
	for {
		n, err := unix.Read(w.fd, buffer[:])
		if err != nil {
			return
		}
		for events := buffer[:n]; len(events) > 0; {
			var event unix.InotifyEvent
			size, _ := binary.Decode(events, binary.NativeEndian, &event) // the kernel hands out whole events
			w.note(event, unix.ByteSliceToString(events[size:][:event.Len]))
			events = events[size+int(event.Len):]
		}
	}
}

func (w *Witness) note(event unix.InotifyEvent, name string) {
	switch folder, watched := w.folders[event.Wd]; {
	case event.Mask&unix.IN_Q_OVERFLOW != 0:
		w.folders, w.history = nil, nil
	case !watched:
	case event.Mask == unix.IN_CREATE:
		hash, _, _ := strings.Cut(name, "-") // the agent writes HASH-RANDOM.tmp, syncs it, and renames it
		w.begun[filepath.Join(folder, hash)] = true
	default:
		path := filepath.Join(folder, name)
		if w.history[path] = append(w.history[path], event.Mask); filepath.Base(folder) == "services" {
			w.changes++
		}
	}
}
