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
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar/services"
)

const (
	stateFile    = "state.json"
	lastGoodFile = "last-good.json"
	// version is that of state.json and the records. A higher one is never read or overwritten. migrate.go has the earlier ones.
	version         = 3
	lastGoodVersion = 1
	// maxSize is the limit for each file.
	maxSize = 64 << 20
)

// ErrCorrupt marks a file that no version of readdress would have written.
var ErrCorrupt = errors.New("corrupt")

var errTooLarge = fmt.Errorf("larger than %d MiB", maxSize>>20)

// Contents is the state. The zero value is a first start.
type Contents struct {
	History binder.History
	// Hooks holds the addresses that the hooks have run for, by binding. It is empty where there are no hooks.
	Hooks     map[string][2]netip.Addr
	Registrar services.Memory

	// damaged names the files, within the folder, of which a part or all was left out.
	damaged []string
	// version is that of state.json, or 0 if there is none.
	version int
}

// A head is what state.json holds. Its parts are decoded one by one, so that damage to one costs no other.
type head struct {
	Version   int                        `json:"version"`
	Bindings  map[string]json.RawMessage `json:"bindings"`
	Hooks     json.RawMessage            `json:"hooks,omitempty"`
	Registrar json.RawMessage            `json:"registrar,omitempty"`
}

// Read returns the state in dir, as the present version has it. What is damaged is left out, and rebuilt from the
// rest as far as possible. It needs no lock, since a file is only ever replaced whole.
func Read(dir string) (Contents, error) {
	h, err := ReadFile[head](dir, stateFile, version)
	switch {
	case errors.Is(err, ErrCorrupt):
		h.Version = version
	case err != nil || h.Version == 0: // without state.json, records are left over from a state that was moved away
		return Contents{}, err
	}
	c, isWhole := h.decode()
	isWhole = isWhole && err == nil

	if h.Version > 1 {
		if c.Registrar.Records, c.damaged, err = readRecords(dir); err != nil {
			return Contents{}, err
		}
	}
	if h.Version < version {
		isWhole = c.migrate() && isWhole
	}
	common, keys := c.Registrar.Damaged()
	for _, key := range keys {
		delete(c.Registrar.Records, key)
		if h.Version > 1 {
			c.damaged = append(c.damaged, filepath.Join(recordsDir, fileName(key)))
		}
	}
	if !isWhole || common || h.Version == 1 && len(keys) > 0 {
		c.damaged = append(c.damaged, stateFile)
		c.History = c.Registrar.Recalled(c.History, time.Now())
	}
	return c, nil
}

func (h head) decode() (c Contents, isWhole bool) {
	c = Contents{History: binder.History{}, Registrar: services.Memory{Common: h.Registrar}, version: h.Version}
	isWhole = len(h.Hooks) == 0 || json.Unmarshal(h.Hooks, &c.Hooks) == nil
	for name, raw := range h.Bindings {
		var past binder.Past
		if json.Unmarshal(raw, &past) == nil {
			c.History[name] = past
		} else {
			isWhole = false
		}
	}
	return c, isWhole
}

func encodeHead(history binder.History, hooks map[string][2]netip.Addr, common json.RawMessage) []byte {
	h := head{Version: version, Bindings: map[string]json.RawMessage{}, Registrar: common}
	for name, past := range history {
		h.Bindings[name], _ = json.Marshal(past) // these hold only text, times and addresses
	}
	if len(hooks) > 0 {
		h.Hooks, _ = json.Marshal(hooks)
	}
	data, _ := json.Marshal(h)
	return append(data, '\n')
}

type lastGood struct {
	Version int             `json:"version"`
	Sources []config.Source `json:"sources"`
}

// LastGood returns the text of the last configuration that a daemon ran on in dir, if there was one.
func LastGood(dir string) ([]config.Source, error) {
	good, err := ReadFile[lastGood](dir, lastGoodFile, lastGoodVersion)
	return good.Sources, err
}

// ReadFile decodes a file of dir that has a version of at most newest. A file that is missing gives the zero value.
func ReadFile[T any](dir, name string, newest int) (contents T, err error) {
	path := filepath.Join(dir, name)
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
		contents, err = decode[T](data, newest)
	}
	if err != nil {
		return contents, fmt.Errorf("%s: %w", path, err)
	}
	return contents, nil
}

// decode does not pass the decoder's own message on, which could quote a token.
func decode[T any](data []byte, newest int) (T, error) {
	var contents, none T
	// The version is read alone, since a newer file may give any other key another type.
	var header struct{ Version int }
	switch err := json.Unmarshal(data, &header); {
	case header.Version > newest:
		return none, fmt.Errorf("written by a newer readdress (format version %d; this one reads %d)", header.Version, newest)
	case err != nil || header.Version < 1 || json.Unmarshal(data, &contents) != nil:
		return none, ErrCorrupt
	}
	return contents, nil
}
