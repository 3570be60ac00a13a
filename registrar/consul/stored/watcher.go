package stored

import (
	"crypto/md5"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// A Watcher tells when others register or remove something, as the agent does
// itself when it loads its files. The zero value sees nothing until it is started.
type Watcher struct {
	mu sync.Mutex
	// changed is nil unless the Watcher runs.
	changed func()
	fd      int
	// err is why changes go unseen.
	err error
	// folders holds the paths of the folders of services and checks, by their watches.
	folders map[int32]string
	// events is nil unless they are being kept.
	events *Events
	// ours counts, by file name, the writes of services that we have under way.
	ours map[string]int
}

// Start has changed called, which must not block, after each change by others.
func (w *Watcher) Start(changed func()) (stop func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.fd, w.err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); w.err != nil {
		return func() {}
	}
	w.changed = changed
	file := os.NewFile(uintptr(w.fd), "inotify")
	conn, _ := file.SyscallConn() // it fails only for a nil file
	var reader sync.WaitGroup
	reader.Go(func() {
		_ = conn.Read(func(uintptr) (done bool) { // until the file is closed
			w.upToDate(func() {})
			return false
		})
	})
	return func() {
		w.locked(func() { w.changed = nil })
		_ = file.Close()
		reader.Wait()
	}
}

func (w *Watcher) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// upToDate calls f under the lock, once the events that are waiting have been handled.
func (w *Watcher) upToDate(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.changed != nil {
		readEvents(w.fd, w.note)
	}
	f()
}

// Follow watches a data_dir. It is called before each reading of it, since the agent makes each folder when it first needs it.
func (w *Watcher) Follow(dataDir string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.changed == nil {
		return w.err
	}
	_, w.err = unix.InotifyAddWatch(w.fd, dataDir, unix.IN_CREATE)
	w.folders = map[int32]string{}
	for _, name := range []string{"services", "checks"} {
		folder := filepath.Join(dataDir, name)
		// The kernel merges an event into a like one before it. Each write's IN_CREATE keeps two apart.
		watch, err := unix.InotifyAddWatch(w.fd, folder, unix.IN_CREATE|unix.IN_MOVED_TO|unix.IN_DELETE)
		if err == nil {
			w.folders[int32(watch)] = folder
		} else if !errors.Is(err, unix.ENOENT) {
			w.err = err
		}
	}
	if errors.Is(w.err, unix.ENOENT) {
		w.err = nil // the reading says that
	}
	return w.err
}

// FollowConfig also watches the folders of the agent's own files. One that can't be watched is passed over.
func (w *Watcher) FollowConfig(files []string) {
	w.upToDate(func() {
		for _, file := range files {
			if w.changed != nil {
				_, _ = unix.InotifyAddWatch(w.fd, filepath.Dir(file), unix.IN_CLOSE_WRITE|unix.IN_MOVED_TO|unix.IN_DELETE)
			}
		}
	})
}

// Ours keeps a write of ours from being taken for another's: until done is called, changes to this
// service and its sidecar are not told of, and nor are those to checks, whose files do not say whose they are.
func (w *Watcher) Ours(serviceID string) (done func()) {
	var names []string
	for _, id := range []string{serviceID, serviceID + definition.SidecarSuffix} {
		// Consul names a file by MD5 up to 1.10. Where it has yet another way, our writes merely cost a round.
		names = append(names, fmt.Sprintf("%x", md5.Sum([]byte(id))), fmt.Sprintf("%x", sha256.Sum256([]byte(id))))
	}
	count := func(n int) {
		if w.ours == nil {
			w.ours = map[string]int{}
		}
		for _, name := range names {
			if w.ours[name] += n; w.ours[name] == 0 {
				delete(w.ours, name)
			}
		}
	}
	w.upToDate(func() { count(1) })
	return func() { w.upToDate(func() { count(-1) }) }
}

func (w *Watcher) note(event unix.InotifyEvent, name string) {
	folder := w.folders[event.Wd]
	if w.events != nil {
		w.events.note(event.Mask, folder, name)
	}
	isDraft := folder != "" && event.Mask == unix.IN_CREATE
	mayBeOurs := w.ours[name] > 0 || filepath.Base(folder) == "checks" && len(w.ours) > 0
	if !isDraft && !mayBeOurs {
		w.changed()
	}
}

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
