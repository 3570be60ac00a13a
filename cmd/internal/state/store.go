// Package state keeps what must outlive the daemon, in a folder that it locks.
package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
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

	mu          sync.Mutex // guards the files, and the fields below
	savedHead   []byte
	savedMemory []byte
	unsynced    bool // a file was replaced since the folder was last synced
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
	s.SetBindings(nil)
	s.SetHooks(nil)
	s.removeLeftovers()
	return s, nil
}

// removeLeftovers deletes the temporary files of a daemon that was killed while it wrote.
func (s *Store) removeLeftovers() {
	names, _ := s.dir.Readdirnames(0) // they only waste space
	for _, name := range names {
		if base := strings.TrimRight(name, "0123456789"); base != name && (base == "."+stateFile || base == "."+lastGoodFile) {
			_ = os.Remove(s.path(name))
		}
	}
}

// Close releases the lock.
func (s *Store) Close() error { return s.dir.Close() }

// Dir returns the open folder.
func (s *Store) Dir() *os.File { return s.dir }

func (s *Store) path(name string) string { return filepath.Join(s.dir.Name(), name) }

// Load reads the state, and takes it as saved.
func (s *Store) Load() (Contents, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	contents, err := Read(s.dir.Name())
	s.SetBindings(contents.Bindings)
	s.SetHooks(contents.Hooks)
	s.savedHead, s.savedMemory = s.head(), contents.Registrar
	return contents, err
}

// SetAside renames a corrupt state file, and returns its new path.
func (s *Store) SetAside(now time.Time) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	aside := s.path(stateFile + ".corrupt-" + now.UTC().Format("20060102T150405.000Z"))
	s.savedHead, s.savedMemory = nil, nil
	return aside, os.Rename(s.path(stateFile), aside)
}

// SetBindings notes the bindings for the next Save or Flush, so that a move pays for one write.
func (s *Store) SetBindings(pasts map[string]binder.Past) { s.bindings.Store(&pasts) }

// SetHooks is SetBindings for Contents.Hooks.
func (s *Store) SetHooks(told map[string][2]netip.Addr) { s.hooks.Store(&told) }

func (s *Store) head() []byte { return encodeHead(*s.bindings.Load(), *s.hooks.Load()) }

// Save writes the registrar's memory, which must be JSON, unless the file would stay the same.
func (s *Store) Save(memory []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.save(memory)
}

func (s *Store) save(memory []byte) error {
	head, sameMemory := s.head(), bytes.Equal(memory, s.savedMemory)
	if sameMemory && bytes.Equal(head, s.savedHead) {
		return nil
	}
	if err := s.replace(stateFile, encode(head, memory)...); err != nil {
		return err
	}
	s.savedHead = head
	if !sameMemory {
		s.savedMemory = bytes.Clone(memory)
	}
	return nil
}

// Flush writes bindings that no Save has taken along, and syncs the folder. Until
// then a power cut can bring back the file before, whole, which a start repairs.
func (s *Store) Flush() error {
	s.mu.Lock()
	err := s.save(s.savedMemory)
	unsynced := s.unsynced
	s.unsynced = false
	s.mu.Unlock()
	if unsynced {
		_ = s.dir.Sync() // not every file system can
	}
	return err
}

// SaveLastGood keeps the text of a configuration that works, unless it is there already.
func (s *Store) SaveLastGood(sources []config.Source) error {
	data, err := json.Marshal(lastGood{version, sources})
	if err != nil {
		return err
	}
	if old, err := os.ReadFile(s.path(lastGoodFile)); err == nil && bytes.Equal(old, data) {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.replace(lastGoodFile, data)
}

// remake makes and locks the folder again if somebody has deleted it, so that moves go on.
func (s *Store) remake() error {
	if _, err := os.Stat(s.dir.Name()); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	fresh, err := Open(s.dir.Name())
	if err != nil {
		return err
	}
	defer fresh.Close()
	if err := unix.Dup3(int(fresh.dir.Fd()), int(s.dir.Fd()), unix.O_CLOEXEC); err != nil {
		return err
	}
	select {
	case s.remade <- struct{}{}:
	default:
	}
	return nil
}

// Remade fires when the folder has been made again, without what else was in it.
func (s *Store) Remade() <-chan struct{} { return s.remade }

// replace writes a file atomically, for its owner alone: both files can hold tokens.
func (s *Store) replace(name string, pieces ...[]byte) (err error) {
	defer func() {
		// The temporary file's name differs each time, and would make one failure look like many.
		if errno, ok := errors.AsType[unix.Errno](err); ok {
			err = errno
		}
		if err != nil {
			err = fmt.Errorf("writing %s: %w", s.path(name), err)
		}
	}()
	if err := s.remake(); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(s.path(name), renameio.WithTempDir(s.dir.Name()), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // the next Open removes what is left
	size := 0
	for _, piece := range pieces {
		if size += len(piece); size > maxSize {
			return errTooLarge
		}
		if _, err := file.Write(piece); err != nil {
			return err
		}
	}
	s.unsynced = true
	return file.CloseAtomicallyReplace()
}
