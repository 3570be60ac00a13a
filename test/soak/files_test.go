package soak

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"
)

// filePrefix begins the ID of each service that is defined in Consul's own configuration.
const filePrefix = "file-"

func isFromFile(id string) bool { return strings.HasPrefix(id, filePrefix) }

func (c *campaign) fileOf(s *service) string { return filepath.Join(c.consul.ConfigDir, s.id+".json") }

func (c *campaign) define() {
	s := c.newService(file)
	s.id, s.sidecar = filePrefix+s.id, false
	c.launch(s)
}

func (c *campaign) redefine(s *service) {
	c.reloadConsul(func() {
		var r rule
		if s.version%2 == 1 {
			r.dropped = s.id + "-tcp"
		}
		c.watcher.bind(s.id, r)
		c.WriteFile(c.fileOf(s), s.asFile())
	})
}

func (c *campaign) undefine(s *service) {
	c.watcher.bind(s.id, rule{removed: true})
	c.reloadConsul(func() { require.NoError(c, os.Remove(c.fileOf(s))) })
}

// reloadConsul edits Consul's files, and has it put every service in them back on the address that it was defined with.
func (c *campaign) reloadConsul(edit func()) {
	c.watcher.expectRepeats() // While it reloads, the agent's lists are incomplete.
	c.watcher.turn.Lock()
	defer c.watcher.turn.Unlock()
	edit()
	c.consul.Reload()
	for _, s := range c.services {
		s.tied = false // Consul 1.7 forgets the tie.
		if s.route == file {
			c.watcher.races.ownerWrote(s.id)
		}
	}
}

// asFile spells the registration as Consul's configuration has it.
func (s *service) asFile() string {
	r := s.registration(s.address)
	var checks []map[string]any
	for _, c := range r.Checks {
		check := map[string]any{"id": c.CheckID, "name": c.Name, "interval": c.Interval, "tcp": c.TCP}
		if c.HTTP != "" {
			delete(check, "tcp")
			maps.Copy(check, map[string]any{
				"http": c.HTTP, "method": c.Method, "header": c.Header, "notes": c.Notes, "status": c.Status, "timeout": c.Timeout, "tls_skip_verify": c.TLSSkipVerify,
			})
		}
		checks = append(checks, check)
	}
	tagged := map[string]any{}
	for name, at := range r.TaggedAddresses {
		tagged[name] = map[string]any{"address": at.Address, "port": at.Port}
	}
	text, _ := json.Marshal(map[string]any{"service": map[string]any{ // It holds only text and numbers.
		"id": r.ID, "name": r.Name, "address": r.Address, "port": r.Port, "tags": r.Tags, "meta": r.Meta, "token": s.token,
		"weights": map[string]int{"passing": r.Weights.Passing, "warning": r.Weights.Warning}, "tagged_addresses": tagged, "checks": checks,
	}})
	return string(text)
}

// isStoredOnly reports a fact that only the data_dir shows. That has nothing of a file's service until readdress registers a copy.
func isStoredOnly(path string) bool {
	return !strings.Contains(path, "_maintenance") && (strings.HasSuffix(path, "Token") || strings.Contains(path, definitionPath))
}

// asFarAsStored leaves out what can't be seen of a file's service that has no copy.
func (f facts) asFarAsStored(have facts) facts {
	if have["Token"] == "" {
		maps.DeleteFunc(f, func(path, _ string) bool { return isStoredOnly(path) })
	}
	return f
}
