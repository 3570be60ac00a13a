package stored

import (
	"encoding/binary"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// A Witness sees in which order the agent removes and writes its files. That
// shows, after the fact, a registration of ours that undid somebody's removal.
// The kernel queues each event before the agent answers, so none is late.
type Witness struct {
	mu      sync.Mutex
	fd      int
	folders map[int32]string
	history map[string][]uint32 // by path
}

// Watch begins to watch a data_dir. Where that is not possible, the Witness sees nothing.
func Watch(dataDir string) *Witness {
	w := &Witness{folders: map[int32]string{}, history: map[string][]uint32{}}
	w.fd, _ = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	for _, name := range []string{"services", "checks"} {
		folder := filepath.Join(dataDir, name)
		// The kernel merges an event into a like one before it. Each rename's first half keeps two writes apart.
		if watch, err := unix.InotifyAddWatch(w.fd, folder, unix.IN_DELETE|unix.IN_MOVE); err == nil {
			w.folders[int32(watch)] = folder
		}
	}
	return w
}

// Close takes the kernel some milliseconds.
func (w *Witness) Close() { _ = unix.Close(w.fd) }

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
	var buffer [4096]byte
	for {
		n, err := unix.Read(w.fd, buffer[:])
		if err != nil {
			return
		}
		for events := buffer[:n]; len(events) > 0; {
			var event unix.InotifyEvent
			size, _ := binary.Decode(events, binary.NativeEndian, &event) // the kernel hands out whole events
			name := unix.ByteSliceToString(events[size:][:event.Len])
			events = events[size+int(event.Len):]
			if event.Mask&unix.IN_Q_OVERFLOW != 0 {
				w.folders, w.history = nil, nil
			} else if folder, watched := w.folders[event.Wd]; watched && event.Mask != unix.IN_MOVED_FROM {
				path := filepath.Join(folder, name)
				w.history[path] = append(w.history[path], event.Mask)
			}
		}
	}
}
