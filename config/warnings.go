package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/etcd"
	"github.com/readdress/readdress/registrar/problem"
)

// maxWarnings keeps a status readable when one mistake is made in every service.
const maxWarnings = 20

func (c *Config) warn(cure, format string, args ...any) {
	if len(c.Warnings) < maxWarnings {
		c.Warnings = append(c.Warnings, problem.ConfigDoubtful.With(fmt.Sprintf(format, args...), cure))
	}
}

// warnOfCommas finds lists that were written as one selector. A link's name may have a comma, so that is no error.
func (c *Config) warnOfCommas() {
	for _, binding := range c.Bindings {
		for _, selector := range binding.Selectors {
			if names := strings.Split(selector.String(), ","); len(names) > 1 && !selector.IsTemplate() {
				c.warn(fmt.Sprintf(`write a list: ["%s"]`, strings.Join(names, `", "`)),
					"the selector %q is the name of one link, not of several", selector)
			}
		}
	}
}

// warnOfIDs finds the services and checks that Consul would register, but could never remove.
func (c *Config) warnOfIDs(declared declarations) {
	for _, service := range declared.blocks {
		name, _ := service.child("name").text()
		for _, n := range slices.Concat([]node{service}, descend(service, "check"), descend(service, "checks")) {
			id, _ := n.child("id").text()
			if id = cmp.Or(id, name); !survivesInURL(id) {
				c.warn(`give it an id with no control character, no "/" at its start, and no "//", "/./" or "/../"`,
					"%s: Consul can't remove %.80q again, since that ID does not survive in a URL's path", n.at, id)
			}
			name = "" // a check's ID does not default to it
		}
	}
}

// survivesInURL reports an ID that the agent's HTTP server neither refuses nor redirects to a cleaner path.
func survivesInURL(id string) bool {
	route := strings.TrimSuffix("/deregister/"+id, "/")
	return path.Clean(route) == route && !strings.ContainsFunc(id, func(r rune) bool { return !unicode.IsPrint(r) })
}

// MissingFiles warns of each token, certificate or key that the config names and this machine lacks. Unlike Warnings, it looks at the disk.
func (c *Config) MissingFiles() (warnings []problem.Problem) {
	consul, nomad, keys := c.Registrar.Consul, cmp.Or(c.Nomad, &agents.NomadSettings{}), cmp.Or(c.Etcd, &etcd.Settings{})
	files := map[string]string{
		"consul.token_file": consul.TokenFile, "consul.ca_file": consul.CAFile, "consul.cert_file": consul.CertFile, "consul.key_file": consul.KeyFile,
		"nomad.token_file": nomad.TokenFile, "nomad.ca_file": nomad.CAFile, "nomad.cert_file": nomad.CertFile, "nomad.key_file": nomad.KeyFile,
		"etcd.password_file": keys.PasswordFile, "etcd.ca_file": keys.CAFile, "etcd.cert_file": keys.CertFile, "etcd.key_file": keys.KeyFile,
		"proxy.ca_file": c.Proxy.CAFile, "proxy.cert_file": c.Proxy.CertFile, "proxy.key_file": c.Proxy.KeyFile,
	}
	for _, key := range slices.Sorted(maps.Keys(files)) {
		// One that this user may not see can still be there for the daemon.
		if _, err := os.Stat(files[key]); files[key] != "" && err != nil && !errors.Is(err, fs.ErrPermission) {
			finding := fmt.Sprintf("%s: there is no file %s", key, files[key])
			warnings = append(warnings, problem.ConfigDoubtful.With(finding, "put it there before readdress starts or reloads, or correct the path"))
		}
	}
	return warnings
}
