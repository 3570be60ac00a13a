// Package config turns HCL or JSON files into one validated value.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/etcd"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

// DefaultPath is where the configuration is unless a flag says otherwise.
const DefaultPath = "/etc/readdress.d"

// A Config is everything that the operator has decided. It must not be modified.
type Config struct {
	StateDir string
	// Bindings has the default binding first.
	Bindings             []binder.Spec
	Registrar            services.Settings
	Proxy                Listener
	Telemetry            Listener
	Hooks                []Hook
	Agent                agents.ConsulSettings
	CloseDeadConnections bool
	// AsksToClose says that close_dead_connections = true is written out.
	AsksToClose bool
	// Nomad is nil without a nomad block.
	Nomad *agents.NomadSettings
	// Etcd is nil without an etcd block.
	Etcd *etcd.Settings
	// ConsulIsOptional says that there is an etcd block, and nothing that asks for Consul.
	ConsulIsOptional bool
	// Warnings holds what loads, but is unlikely to do what was meant.
	Warnings []problem.Problem
	// Sources is the text that all this was read from.
	Sources []Source
}

// A Listener says where to serve. The zero value is nowhere.
type Listener struct {
	// Address is "host:port" or "unix:///path".
	Address string
	// CertFile and KeyFile turn TLS on. With CAFile, callers need a certificate too.
	CertFile, KeyFile, CAFile string
	SocketMode                fs.FileMode
}

// A Hook is a command to run when a binding's address has changed.
type Hook struct {
	Command []string
	Timeout time.Duration
}

// Flags is what the command line says. It wins over the files.
type Flags struct {
	// Path is a file or a folder. Empty means DefaultPath, which Interface makes optional.
	Path      string
	Interface []string
	StateDir  string
}

// Location returns the file or folder that f names.
func (f Flags) Location() string { return cmp.Or(f.Path, DefaultPath) }

// Load reads the files that flags name, and parses them.
func Load(flags Flags) (*Config, error) {
	sources, err := readSources(flags.Location())
	switch {
	case len(flags.Interface) == 0 && err == nil && len(sources) == 0:
		return nil, fmt.Errorf("%s: no *.hcl or *.json file; write one that sets client_interface, or pass --interface", flags.Location())
	case flags.Path == "" && errors.Is(err, fs.ErrNotExist) && !exists(DefaultPath):
		if len(flags.Interface) == 0 {
			return nil, fmt.Errorf("%w; pass --config, or --interface", err)
		}
	case err != nil:
		return nil, err
	}
	return Parse(sources, flags)
}

// Parse validates sources as a whole. Each line of its error names a file, a line and a cause.
func Parse(sources []Source, flags Flags) (*Config, error) {
	var files []node
	var errs []error
	for _, source := range sources {
		file, err := source.parse()
		files, errs = append(files, file), append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, abridge(err)
	}
	c, err := decode(files, flags)
	if err != nil {
		return nil, abridge(err)
	}
	c.Sources = sources
	return c, nil
}

// DefaultStateDir is the state_dir of a configuration that sets none.
func DefaultStateDir() string {
	first, _, _ := strings.Cut(os.Getenv("STATE_DIRECTORY"), ":") // as systemd sets it
	return cmp.Or(first, "/var/lib/readdress")
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// abridge keeps the first lines of an error that lists many causes.
func abridge(err error) error {
	const most = 20
	lines := strings.Split(err.Error(), "\n")
	if len(lines) <= most {
		return err
	}
	return fmt.Errorf("%s\nand %d more", strings.Join(lines[:most], "\n"), len(lines)-most)
}
