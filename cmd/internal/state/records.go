package state

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/readdress/readdress/registrar/atomicfile"
)

const (
	// recordsDir holds one file for each service, so that a change costs the same however many there are.
	recordsDir = "records"
	// filesAtOnce lets the file system commit many files together.
	filesAtOnce = 32
)

// records holds the registrar's JSON for each of its keys.
type records = map[string]json.RawMessage

// A recordFile is what one file holds. Its name is a hash, since a key may be long and hold any character.
type recordFile struct {
	Version int             `json:"version"`
	Key     string          `json:"key"`
	Record  json.RawMessage `json:"record"`
}

func fileName(key string) string {
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:16]) + ".json"
}

// readRecords leaves out the files that are corrupt, and names them within the state's folder.
func readRecords(stateDir string) (all records, damaged []string, err error) {
	entries, err := os.ReadDir(filepath.Join(stateDir, recordsDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	all = records{}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		name := filepath.Join(recordsDir, entry.Name())
		switch file, err := ReadFile[recordFile](stateDir, name, version); {
		case errors.Is(err, ErrCorrupt), err == nil && file.Version != 0 && (file.Record == nil || fileName(file.Key) != entry.Name()):
			damaged = append(damaged, name)
		case err != nil:
			return nil, nil, err
		case file.Version != 0: // or else it was removed just now
			all[file.Key] = file.Record
		}
	}
	return all, damaged, nil
}

// A recordFolder keeps the files of a folder like a set of records.
type recordFolder struct {
	path    string
	records records
	unsaved map[string]bool
	// isOurs is false while the files that are there belong to another state.
	isOurs bool
	// left is the folder as we last left it.
	left     fs.FileInfo
	unsynced bool
}

func newRecordFolder(path string, loaded records, isOurs bool) recordFolder {
	f := recordFolder{path: path, records: records{}, unsaved: map[string]bool{}, isOurs: isOurs}
	maps.Copy(f.records, loaded)
	return f
}

// set notes changes. A nil record is gone.
func (f *recordFolder) set(changed records) {
	for key, record := range changed {
		if f.records[key], f.unsaved[key] = record, true; record == nil {
			delete(f.records, key)
		}
	}
}

func (f *recordFolder) write() error {
	if err := f.takeStock(); err != nil || len(f.unsaved) == 0 {
		return err
	}
	if err := os.MkdirAll(f.path, 0o700); err != nil {
		return err
	}
	var files errgroup.Group
	files.SetLimit(filesAtOnce)
	for key := range f.unsaved {
		files.Go(func() error { return f.writeOne(key) })
	}
	err := files.Wait()
	if f.unsynced = true; err == nil {
		f.unsaved = map[string]bool{}
	}
	f.left, _ = os.Stat(f.path) // without it, the next write takes stock
	return err
}

func (f *recordFolder) writeOne(key string) error {
	path := filepath.Join(f.path, fileName(key))
	if f.records[key] == nil {
		return atomicfile.Remove(path)
	}
	data, err := json.Marshal(recordFile{version, key, f.records[key]})
	if err != nil {
		return err
	}
	// One failure must read the same whichever file meets it first.
	err = replaceFile(path, data)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		failed.Path = f.path
	}
	return err
}

// takeStock finds the records that have no file, if anybody else has changed the folder.
// It removes what a daemon that was killed in a write has left.
func (f *recordFolder) takeStock() error {
	if !f.isOurs {
		if err := os.RemoveAll(f.path); err != nil {
			return err
		}
		f.isOurs = true
	}
	now, err := os.Stat(f.path)
	if err == nil && f.left != nil && os.SameFile(now, f.left) && now.ModTime().Equal(f.left.ModTime()) {
		return nil
	}
	entries, err := os.ReadDir(f.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	present := map[string]bool{}
	for _, entry := range entries {
		if present[entry.Name()] = true; strings.HasPrefix(entry.Name(), ".") {
			_ = os.Remove(filepath.Join(f.path, entry.Name())) // it only wastes space
		}
	}
	for key := range f.records {
		if !present[fileName(key)] {
			f.unsaved[key] = true
		}
	}
	f.left = now
	return nil
}

// sync makes the files' names durable.
func (f *recordFolder) sync() {
	if !f.unsynced {
		return
	}
	if dir, err := os.Open(f.path); err == nil {
		_ = dir.Sync() // not every file system can
		dir.Close()
		f.unsynced = false
	}
}
