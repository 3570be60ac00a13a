// Package state keeps what must outlive the daemon, in a folder that it locks.
package state

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/config"
)

// ErrLocked says that another daemon has the folder.
var ErrLocked = errors.New("another readdress is running on it")

// A Store is a locked state_dir. Its methods are safe for concurrent use.
type Store struct {
	dir    *os.File
	remade chan struct{}
	// These are what the next write will hold. Setting them never waits for the disk.
	bindings atomic.Pointer[map[string]binder.Past]
	hooks    atomic.Pointer[map[string][2]netip.Addr]

	mu sync.Mutex // guards the files, and the fields below
	// common is the registrar's part of state.json.
	common  json.RawMessage
	records recordFolder
	// savedHead is what state.json holds, or nil if that is not of our writing.
	savedHead []byte
	// isVersion1 says that state.json has yet to be migrated.
	isVersion1 bool
	// damaged names the records' files that Load found corrupt.
	damaged  []string
	unsynced bool // a file was replaced since the folder was last synced
}

// Open makes the folder if need be, and locks it.
func Open(path string) (*Store, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("state_dir: %w", err)
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("state_dir: %w", err)
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		dir.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, fmt.Errorf("state_dir %s is locked: %w", path, err)
	}
	s := &Store{dir: dir, remade: make(chan struct{}, 1)}
	s.records = newRecordFolder(s.path(recordsDir), nil, false)
	s.SetBindings(nil)
	s.SetHooks(nil)
	s.removeLeftovers()
	return s, nil
}

// removeLeftovers deletes the temporary files of a daemon that was killed while it wrote.
func (s *Store) removeLeftovers() {
	names, _ := s.dir.Readdirnames(0) // they only waste space
	for _, name := range names {
		if base := strings.TrimRight(name, "0123456789"); base != name && slices.Contains([]string{"." + stateFile, "." + version1File, "." + lastGoodFile}, base) {
			_ = os.Remove(s.path(name))
		}
	}
}

// Close releases the lock.
func (s *Store) Close() error { return s.dir.Close() }

// Dir returns the open folder.
func (s *Store) Dir() *os.File { return s.dir }

func (s *Store) path(name string) string { return filepath.Join(s.dir.Name(), name) }

// Load reads the state, and takes it as saved. One of version 1 is migrated by the next Save or Flush.
func (s *Store) Load() (Contents, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h, records, damaged, err := read(s.dir.Name())
	if s.damaged = damaged; err != nil {
		return Contents{}, err
	}
	s.SetBindings(h.Bindings)
	s.SetHooks(h.Hooks)
	s.common, s.isVersion1, s.savedHead = h.Registrar, h.Version == 1, nil
	if s.records = newRecordFolder(s.path(recordsDir), records, h.Version == version); h.Version == version {
		s.savedHead = s.head()
	}
	return h.with(records), nil
}

// SetAside moves corrupt state out of the way, and returns its new path. That is
// only the records that Load could not read, if that was all that it found wrong.
func (s *Store) SetAside(now time.Time) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	aside := s.path(stateFile + ".corrupt-" + now.UTC().Format("20060102T150405.000Z"))
	if len(s.damaged) > 0 {
		err := os.Mkdir(aside, 0o700)
		for _, path := range s.damaged {
			err = cmp.Or(err, os.Rename(path, filepath.Join(aside, filepath.Base(path))))
		}
		return aside, err
	}
	if err := os.Rename(s.path(stateFile), aside); err != nil {
		return aside, err
	}
	_ = os.Rename(s.path(recordsDir), aside+"."+recordsDir) // there may be none
	return aside, nil
}

// SetBindings notes the bindings for the next Save or Flush, so that a move pays for one write.
func (s *Store) SetBindings(pasts map[string]binder.Past) { s.bindings.Store(&pasts) }

// SetHooks is SetBindings for Contents.Hooks.
func (s *Store) SetHooks(told map[string][2]netip.Addr) { s.hooks.Store(&told) }

func (s *Store) head() []byte {
	return head{Contents: Contents{*s.bindings.Load(), *s.hooks.Load(), s.common}}.encode()
}

// Save is registrar.Options.SaveChanges. It writes only the files that differ.
func (s *Store) Save(common json.RawMessage, changed map[string]json.RawMessage) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.common = common
	s.records.set(changed)
	return s.save()
}

// save writes state.json last. Until then, a crash leaves a state of version 1 as it was.
func (s *Store) save() error {
	if err := s.noticeLoss(); err != nil {
		return err
	}
	if s.isVersion1 {
		if err := s.keepVersion1(); err != nil {
			return err
		}
	}
	if err := s.records.write(); err != nil {
		return err
	}
	if head := s.head(); !bytes.Equal(head, s.savedHead) {
		s.records.sync()
		if err := s.replace(stateFile, head); err != nil {
			return err
		}
		s.savedHead, s.isVersion1 = head, false
	}
	return nil
}

// version1File is the copy of a state.json of version 1, with which its release can be gone back to.
const version1File = "state.v1.json"

func (s *Store) keepVersion1() error {
	old, err := os.ReadFile(s.path(stateFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := s.replace(version1File, old); err != nil {
		return err
	}
	_ = s.dir.Sync() // not every file system can
	return nil
}

// Flush writes what no Save has taken along, or what somebody has deleted, and syncs the folders.
// Until then a power cut can bring back the version before of a file, whole, which a start repairs.
func (s *Store) Flush() error {
	s.mu.Lock()
	err := s.save()
	s.records.sync()
	unsynced := s.unsynced
	s.unsynced = false
	s.mu.Unlock()
	if unsynced {
		_ = s.dir.Sync() // as above
	}
	return err
}

// SaveLastGood keeps the text of a configuration that works, unless it is there already.
func (s *Store) SaveLastGood(sources []config.Source) error {
	data, err := json.Marshal(lastGood{lastGoodVersion, sources})
	if err != nil {
		return err
	}
	if old, err := os.ReadFile(s.path(lastGoodFile)); err == nil && bytes.Equal(old, data) {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.noticeLoss(); err != nil {
		return err
	}
	return s.replace(lastGoodFile, data)
}

// noticeLoss finds that somebody has emptied or deleted the folder, so that all is written again and moves go on.
func (s *Store) noticeLoss() error {
	if _, err := os.Lstat(s.path(stateFile)); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	_, err := os.Stat(s.dir.Name())
	isDeleted := errors.Is(err, fs.ErrNotExist)
	if isDeleted {
		if err := s.reopen(); err != nil {
			return err
		}
	}
	if isDeleted || s.savedHead != nil {
		s.savedHead = nil
		select {
		case s.remade <- struct{}{}:
		default:
		}
	}
	return nil
}

// reopen makes and locks the folder again, under the same descriptor.
func (s *Store) reopen() error {
	fresh, err := Open(s.dir.Name())
	if err != nil {
		return err
	}
	defer fresh.Close()
	return unix.Dup3(int(fresh.dir.Fd()), int(s.dir.Fd()), unix.O_CLOEXEC)
}

// Remade fires when the folder was found deleted or emptied. The state is put back, but not what else was in it.
func (s *Store) Remade() <-chan struct{} { return s.remade }

func (s *Store) replace(name string, data []byte) error {
	s.unsynced = true
	return replaceFile(s.path(name), data, s.path(name))
}

// replaceFile writes a file atomically, for its owner alone: any of them can hold tokens. An error names it as shown.
func replaceFile(path string, data []byte, shown string) error {
	err := errTooLarge
	if len(data) <= maxSize {
		err = renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	}
	// The temporary file's name differs each time, and would make one failure look like many.
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", shown, err)
	}
	return nil
}
