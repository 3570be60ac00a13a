package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/config"
)

const (
	stateFile    = "state.json"
	lastGoodFile = "last-good.json"
	// version is that of the state. A higher one is never read or overwritten. Version 1 had the records in state.json.
	version         = 2
	lastGoodVersion = 1
	// maxSize is the limit for each file.
	maxSize = 64 << 20
)

// ErrCorrupt marks a file that no version of readdress would have written.
var ErrCorrupt = errors.New("corrupt")

var errTooLarge = fmt.Errorf("larger than %d MiB", maxSize>>20)

// Contents is the state. The zero value is a first start.
type Contents struct {
	Bindings map[string]binder.Past `json:"bindings"`
	// Hooks holds the addresses that the hooks have run for, by binding. It is empty where there are no hooks.
	Hooks map[string][2]netip.Addr `json:"hooks,omitempty"`
	// Registrar is the registrar's memory, which only it understands.
	Registrar json.RawMessage `json:"registrar,omitempty"`
}

// A head is what state.json holds. From version 2 on, its Registrar lacks the records.
type head struct {
	Version int `json:"version"`
	Contents
}

// Read returns the state in dir. It needs no lock, since a file is only ever replaced whole.
func Read(dir string) (Contents, error) {
	h, records, _, err := read(dir)
	if err != nil {
		return Contents{}, err
	}
	return h.with(records), nil
}

// read returns either version as the present one has it. Damaged names the records' files that are corrupt.
func read(dir string) (h head, records records, damaged []string, err error) {
	path := filepath.Join(dir, stateFile)
	if h, err = readFile[head](path); err != nil || h.Version == 0 {
		return h, nil, nil, err // without state.json, records are left over from a state that was moved away
	}
	if h.Registrar, records, err = split(h.Registrar); err != nil {
		return head{}, nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	if h.Version > 1 {
		records, damaged, err = readRecords(filepath.Join(dir, recordsDir))
	}
	return h, records, damaged, err
}

// split takes the records out of the registrar's memory.
func split(memory json.RawMessage) (common json.RawMessage, all records, err error) {
	var members map[string]json.RawMessage
	if len(memory) > 0 && json.Unmarshal(memory, &members) != nil || members["records"] != nil && json.Unmarshal(members["records"], &all) != nil {
		return nil, nil, fmt.Errorf("%w: the registrations are not in a known format", ErrCorrupt)
	}
	if members["records"] == nil {
		return memory, nil, nil
	}
	delete(members, "records")
	common, err = json.Marshal(members)
	return common, all, err
}

// with undoes split.
func (h head) with(all records) Contents {
	if len(all) > 0 {
		var members map[string]json.RawMessage
		_ = json.Unmarshal(h.Registrar, &members) // split has read it, unless there is none
		if members == nil {
			members = map[string]json.RawMessage{}
		}
		members["records"], _ = json.Marshal(all) // all of it has been read as JSON
		h.Registrar, _ = json.Marshal(members)
	}
	return h.Contents
}

type lastGood struct {
	Version int             `json:"version"`
	Sources []config.Source `json:"sources"`
}

// LastGood returns the text of the last configuration that a daemon ran on in dir, if there was one.
func LastGood(dir string) ([]config.Source, error) {
	good, err := readFile[lastGood](filepath.Join(dir, lastGoodFile))
	return good.Sources, err
}

func readFile[T any](path string) (contents T, err error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return contents, nil
	} else if err != nil {
		return contents, err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() > maxSize {
		return contents, fmt.Errorf("%s: %w", path, errTooLarge)
	}
	data, err := io.ReadAll(io.LimitReader(file, maxSize))
	if err == nil {
		contents, err = decode[T](data)
	}
	if err != nil {
		return contents, fmt.Errorf("%s: %w", path, err)
	}
	return contents, nil
}

func decode[T any](data []byte) (T, error) {
	var contents, none T
	// The version is read alone, since a newer file may give any other key another type.
	var header struct{ Version int }
	switch err := json.Unmarshal(data, &header); {
	case err != nil:
		return none, fmt.Errorf("%w: %w", ErrCorrupt, err)
	case header.Version > version:
		return none, fmt.Errorf("written by a newer readdress (format version %d; this one reads %d)", header.Version, version)
	case header.Version < 1:
		return none, fmt.Errorf("%w: it has no version", ErrCorrupt)
	}
	if err := json.Unmarshal(data, &contents); err != nil {
		return none, fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	return contents, nil
}

func (h head) encode() []byte {
	if h.Version = version; h.Bindings == nil {
		h.Bindings = map[string]binder.Past{}
	}
	data, _ := json.Marshal(h) // it holds only text, addresses and the registrar's JSON
	return append(data, '\n')
}
