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
	// version is that of both files. A higher one is never read or overwritten.
	version = 1
	maxSize = 64 << 20
)

// ErrCorrupt marks a file that no version of readdress would have written.
var ErrCorrupt = errors.New("corrupt")

var errTooLarge = fmt.Errorf("larger than %d MiB", maxSize>>20)

// Contents is what state.json holds. The zero value is a first start.
type Contents struct {
	Bindings map[string]binder.Past `json:"bindings"`
	// Hooks holds the addresses that the hooks have run for, by binding. It is empty where there are no hooks.
	Hooks map[string][2]netip.Addr `json:"hooks,omitempty"`
	// Registrar is the registrar's memory, which only it understands.
	Registrar json.RawMessage `json:"registrar,omitempty"`
}

// Read returns the state in dir. It needs no lock, since the file is only ever replaced whole.
func Read(dir string) (Contents, error) {
	return readFile[Contents](filepath.Join(dir, stateFile))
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

// encodeHead returns state.json without the registrar's memory, and without its closing brace.
func encodeHead(bindings map[string]binder.Past, hooks map[string][2]netip.Addr) []byte {
	if bindings == nil {
		bindings = map[string]binder.Past{}
	}
	head, _ := json.Marshal(struct { // it holds only text and addresses
		Version int `json:"version"`
		Contents
	}{version, Contents{Bindings: bindings, Hooks: hooks}})
	return head[:len(head)-1]
}

// encode returns state.json in pieces. memory can be megabytes, so it is neither parsed nor copied.
func encode(head, memory []byte) [][]byte {
	if len(memory) == 0 {
		return [][]byte{head, []byte("}\n")}
	}
	return [][]byte{head, []byte(`,"registrar":`), memory, []byte("}\n")}
}
