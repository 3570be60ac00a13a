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
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar/atomicfile"
	"github.com/readdress/readdress/registrar/services"
)

// ErrLocked says that another daemon has the folder.
var ErrLocked = errors.New("another readdress is running on it")

// A Store is a locked state_dir. Its methods are safe for concurrent use.
type Store struct {
	dir    *os.File
	remade chan struct{}
	// These are what the next write will hold. Setting them never waits for the disk.
	history atomic.Pointer[binder.History]
	hooks   atomic.Pointer[map[string][2]netip.Addr]

	mu sync.Mutex // guards the files, and the fields below
	// common is the registrar's part of state.json.
	common  json.RawMessage
	records recordFolder
	// savedHead is what state.json holds, or nil if that is not of our writing.
	savedHead []byte
	unsynced  bool // a file was replaced since the folder was last synced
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
	s.SetHistory(nil)
	s.SetHooks(nil)
	s.removeLeftovers()
	return s, nil
}

// removeLeftovers deletes the temporary files of a daemon that was killed while it wrote.
func (s *Store) removeLeftovers() {
	names, _ := s.dir.Readdirnames(0) // they only waste space
	for _, name := range names {
		if base := strings.TrimRight(name, "0123456789"); base != name && strings.HasPrefix(base, ".") && strings.HasSuffix(base, ".json") {
			_ = os.Remove(s.path(name))
		}
	}
}

// Close releases the lock.
func (s *Store) Close() error { return s.dir.Close() }

// Dir returns the open folder.
func (s *Store) Dir() *os.File { return s.dir }

func (s *Store) path(name string) string { return filepath.Join(s.dir.Name(), name) }

// Load reads the state, and keeps a copy of each damaged file. An earlier version is migrated by the next Save or Flush.
func (s *Store) Load() (Contents, error) {
	s.mu.Lock()
	defer s.mu.Unlock()

	c, err := Read(s.dir.Name())
	if err != nil {
		return Contents{}, err
	}
	for _, name := range c.damaged {
		if err := s.SetAside(name); err != nil {
			return Contents{}, err
		}
	}
	s.SetHistory(c.History)
	s.SetHooks(c.Hooks)
	s.common, s.savedHead = c.Registrar.Common, nil
	s.records = newRecordFolder(s.path(recordsDir), c.Registrar.Records, c.version > 1)
	if c.version < version {
		s.records.set(c.Registrar.Records)
	} else if !slices.Contains(c.damaged, stateFile) {
		s.savedHead = s.head()
	}
	return c, nil
}

// asidePrefix begins the name of each damaged file that is kept.
const asidePrefix = stateFile + ".corrupt-"

// SetAside keeps a damaged file of the folder for the operator. state.json also stays in place until it is
// replaced, since without it the records would be taken for another state's.
func (s *Store) SetAside(name string) error {
	aside := s.path(asidePrefix + time.Now().UTC().Format("20060102T150405.000Z"))
	if name == stateFile {
		return os.Link(s.path(name), aside)
	}
	return os.Rename(s.path(name), aside+"."+filepath.Base(name))
}

// KeptAside returns the paths of the damaged files that the operator has yet to delete.
func (s *Store) KeptAside() (paths []string) {
	entries, _ := os.ReadDir(s.dir.Name()) // a folder that can't be read is reported by the next save
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), asidePrefix) {
			paths = append(paths, s.path(entry.Name()))
		}
	}
	return paths
}

// SetHistory notes the history for the next Save or Flush, so that a move pays for one write.
func (s *Store) SetHistory(history binder.History) { s.history.Store(&history) }

// SetHooks is SetHistory for Contents.Hooks.
func (s *Store) SetHooks(told map[string][2]netip.Addr) { s.hooks.Store(&told) }

func (s *Store) head() []byte {
	return encodeHead(*s.history.Load(), *s.hooks.Load(), s.common)
}

// Save is services.Options.Save. It writes only the files that differ.
func (s *Store) Save(changes services.Memory) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.common = changes.Common
	s.records.set(changes.Records)
	return s.save()
}

// save writes state.json last. Until then, a crash leaves a state of an earlier version that can be migrated again.
func (s *Store) save() error {
	if err := s.noticeLoss(); err != nil {
		return err
	}
	if err := s.records.write(); err != nil {
		return err
	}
	if head := s.head(); !bytes.Equal(head, s.savedHead) {
		s.records.sync()
		if err := s.replace(stateFile, head); err != nil {
			return err
		}
		s.savedHead = head
		_ = atomicfile.Remove(s.path(version1Copy)) // nothing reads it
	}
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

// SaveLastGood keeps the text of a configuration that works.
func (s *Store) SaveLastGood(sources []config.Source) error {
	return s.SaveFile(lastGoodFile, lastGood{lastGoodVersion, sources})
}

// SaveFile keeps a value as a file of its own, for ReadFile, unless that has it already.
func (s *Store) SaveFile(name string, value any) error {
	data, err := json.Marshal(value)
	if old, _ := os.ReadFile(s.path(name)); err != nil || bytes.Equal(old, data) {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.noticeLoss(); err != nil {
		return err
	}
	return s.replace(name, data)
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
	return replaceFile(s.path(name), data)
}

// replaceFile writes a file for its owner alone: any of them can hold tokens.
func replaceFile(path string, data []byte) error {
	if len(data) > maxSize {
		return &fs.PathError{Op: "writing", Path: path, Err: errTooLarge}
	}
	return atomicfile.Write(path, data, 0o600)
}
