package stored

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// A Service is a definition, without its checks if it is from the data_dir, and the file that it is in.
type Service struct {
	definition.Service
	File Stamp
	// IsSidecar is the agent's record of the tie to a parent. Consul keeps it from 1.8.5 on.
	IsSidecar bool
}

// A Check is a definition and the file that it is in.
type Check struct {
	definition.Check
	File      Stamp
	namespace string
}

// Definitions is what could be read, by ID.
type Definitions struct {
	Services map[string]Service
	Checks   map[string]Check
	// Err is the first reason why something may be missing.
	Err error
}

func newDefinitions(errs []error) Definitions {
	d := Definitions{Services: map[string]Service{}, Checks: map[string]Check{}}
	if len(errs) > 0 {
		d.Err = errs[0]
	}
	return d
}

// A DataDir reads what was registered through an agent's API. The zero value is ready for use.
type DataDir struct {
	services folder[Service]
	checks   folder[Check]
}

// Read returns the definitions of one namespace; "" is the default one.
func (d *DataDir) Read(dir, namespace string) Definitions {
	if _, err := os.Stat(dir); err != nil {
		return newDefinitions([]error{err})
	}
	// A file's name is a hash that differs between versions, so the ID inside is what counts.
	settled := func(folder string) ([]string, error) {
		return filesIn(folder, func(path string) bool { return !strings.HasSuffix(path, "tmp") })
	}
	services, serviceErrs := d.services.scan([]string{filepath.Join(dir, "services")}, settled, parseService)
	checks, checkErrs := d.checks.scan([]string{filepath.Join(dir, "checks")}, settled, parseCheck)
	// The agent makes each folder when it first has something to put there.
	found := newDefinitions(slices.DeleteFunc(append(serviceErrs, checkErrs...), func(err error) bool { return errors.Is(err, fs.ErrNotExist) }))
	for _, s := range services {
		if SameNamespace(s.Namespace(), namespace) {
			found.Services[s.ID] = s
		}
	}
	for _, c := range checks {
		if c.Body != nil && SameNamespace(c.namespace, namespace) {
			found.Checks[c.ID] = c
		}
	}
	return found
}

// SameNamespace reports whether a and b name one namespace of Consul Enterprise.
func SameNamespace(a, b string) bool {
	isDefault := func(name string) bool { return name == "" || name == "default" }
	return a == b || isDefault(a) && isDefault(b)
}

var errFormat = errors.New("not in a format of Consul's that this version knows")

func parseService(file Stamp, raw []byte) (Service, error) {
	var persisted struct {
		Token                      string
		Service                    definition.Body
		LocallyRegisteredAsSidecar bool
	}
	// The decoder's own message could quote the file, which holds a token.
	if json.Unmarshal(raw, &persisted) != nil || persisted.Service == nil {
		return Service{}, errFormat
	}
	s := definition.FromAgent(persisted.Service, persisted.Token)
	if s.ID == "" || s.Name() == "" {
		return Service{}, errFormat
	}
	return Service{s, file, persisted.LocallyRegisteredAsSidecar}, nil
}

func parseCheck(file Stamp, raw []byte) (Check, error) {
	var persisted struct {
		Token   string
		Check   definition.Body
		ChkType *definition.Body // null for maintenance
	}
	err := json.Unmarshal(raw, &persisted)
	id, _ := persisted.Check["CheckID"].(string)
	if err != nil || id == "" {
		return Check{}, errFormat
	}
	if persisted.ChkType == nil || definition.IsBarrier(id) {
		return Check{}, nil
	}
	namespace, _ := persisted.Check["Namespace"].(string)
	return Check{definition.CheckFromAgent(persisted.Check, *persisted.ChkType, persisted.Token), file, namespace}, nil
}

// APITokens are those that were set through the API, and that the agent has stored. They win over its files'.
type APITokens struct {
	Tokens
	// Registration is for the services of the agent's own files.
	Registration string `json:"config_file_service_registration"`
}

// ReadAPITokens returns none for most agents, which have no such file.
func ReadAPITokens(dataDir string) (tokens APITokens) {
	// If it can't be read, Consul's refusal of the move names the token.
	if raw, err := os.ReadFile(filepath.Join(dataDir, "acl-tokens.json")); err == nil {
		_ = json.Unmarshal(raw, &tokens)
	}
	return tokens
}

// ReadKeyring returns the keys that the agent's gossip is encrypted with, the one in use first. There may be none.
func ReadKeyring(dataDir string) (keys [][]byte) {
	if raw, err := os.ReadFile(filepath.Join(dataDir, "serf", "local.keyring")); err == nil {
		_ = json.Unmarshal(raw, &keys) // with a wrong key, no member answers
	}
	return keys
}
