package launch

import (
	"maps"
	"path/filepath"
	"strings"

	"github.com/readdress/readdress/registrar/consul/stored"
)

// A CommandLine is what an agent's flags say.
type CommandLine struct {
	// Places holds its config files and folders, in the order in which it loads them.
	Places []string `json:"places,omitempty"`
	// Format is -config-format.
	Format string `json:"format,omitempty"`
	// Flags holds, by the key that each overrides, those that bear on its addresses.
	Flags map[string]Flag `json:"flags,omitempty"`

	IsDev    bool `json:"is_dev,omitempty"`
	IsServer bool `json:"is_server,omitempty"`
	IsClient bool `json:"is_client,omitempty"`
}

// A Flag wins over every config file.
type Flag struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// flagKeys gives the key that each flag sets. Nomad's -client, which takes no value, is the one name that the programs use differently.
var flagKeys = map[string]string{
	"bind": "bind_addr", "advertise": "advertise_addr", "advertise-wan": "advertise_addr_wan", "client": "client_addr",
	"serf-lan-bind": "serf_lan", "serf-wan-bind": "serf_wan", "serf-lan-allowed-cidrs": "serf_lan_allowed_cidrs",
	"network-interface": "client.network_interface", "data-dir": "data_dir", "bootstrap-expect": "server.bootstrap_expect",
}

// parseCommandLine reads flags as Go's flag package does, without knowing them all: a value never begins with a dash.
func parseCommandLine(program Program, args []string, dir string) CommandLine {
	c := CommandLine{Flags: map[string]Flag{}}
	snippets := map[string]Flag{}
	for i, arg := range args {
		name, value, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if !strings.HasPrefix(arg, "-") {
			continue
		}
		if !hasValue && i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
			value = args[i+1]
		}

		switch isOn := value != "false"; {
		case name == "config" || name == "config-dir" || name == "config-file":
			if !filepath.IsAbs(value) {
				value = filepath.Join(dir, value)
			}
			c.Places = append(c.Places, filepath.Clean(value))
		case name == "config-format":
			c.Format = value
		case name == "hcl":
			for key, setting := range stored.ParseSnippet(value) {
				snippets[key] = Flag{"-hcl", setting.Value}
			}
		case name == "dev":
			c.IsDev = isOn
		case name == "server":
			c.IsServer = isOn
		case name == "client" && program == Nomad:
			c.IsClient = isOn
		case flagKeys[name] != "":
			c.Flags[flagKeys[name]] = Flag{"-" + name, value}
		}
	}
	maps.Copy(c.Flags, snippets) // they win over the other flags too
	return c
}
