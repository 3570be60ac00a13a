package stored

import (
	"crypto/md5"
	"crypto/sha256"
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
	err     error
	// checks is the watch on the folder of checks.
	checks int32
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
			w.locked(w.catchUp)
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

// Follow watches a data_dir. It is called before each reading of it, since the agent makes each folder when it first needs it.
func (w *Watcher) Follow(dataDir string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.changed == nil {
		return w.err
	}
	var errs []error
	watch := func(folder string, events uint32) int32 {
		id, err := unix.InotifyAddWatch(w.fd, filepath.Join(dataDir, folder), events)
		if !errors.Is(err, unix.ENOENT) {
			errs = append(errs, err)
		}
		return int32(id)
	}
	watch(".", unix.IN_CREATE)
	watch("services", unix.IN_MOVED_TO|unix.IN_DELETE)
	w.checks = watch("checks", unix.IN_MOVED_TO|unix.IN_DELETE)
	return errors.Join(errs...)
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
		w.catchUp() // the kernel queues each event before the agent answers
		if w.ours == nil {
			w.ours = map[string]int{}
		}
		for _, name := range names {
			if w.ours[name] += n; w.ours[name] == 0 {
				delete(w.ours, name)
			}
		}
	}
	w.locked(func() { count(1) })
	return func() { w.locked(func() { count(-1) }) }
}

func (w *Watcher) catchUp() {
	if w.changed == nil {
		return
	}
	readEvents(w.fd, func(event unix.InotifyEvent, name string) {
		isCheck := event.Wd == w.checks && event.Mask&unix.IN_Q_OVERFLOW == 0
		if w.ours[name] == 0 && (!isCheck || len(w.ours) == 0) {
			w.changed()
		}
	})
}
