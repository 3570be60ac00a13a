package canremove

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/consul/stored"
)

func (in *inspection) consulFiles() error {
	dirs := in.ConfigDirs
	if len(dirs) == 0 {
		in.warn(Source, "consul.config_dirs", "Consul's own files were not found, and so not searched for the address", `run this as root, or set consul.config_dirs, for example to ["/etc/consul.d"]`)
	}
	var ours string
	if in.Config.Agent.Enabled { // moving the agent rewrites it
		ours = in.Status.Launch.AddressFile
	}
	own := new(stored.ConfigDirs).ReadWithout(dirs, ours)
	if own.Err != nil {
		return fmt.Errorf("consul.config_dirs: %w", own.Err)
	}
	for _, file := range own.Files {
		text, err := os.ReadFile(file.Path)
		if err != nil {
			return fmt.Errorf("consul.config_dirs: %w", err)
		}
		if at := slices.IndexFunc(strings.Split(string(text), "\n"), in.isIn); at >= 0 {
			in.warn(File, file.Path, fmt.Sprintf("line %d has %s, and Consul reads this file again at each reload and start", at+1, in.Address), in.cureFile(own, file.Path))
		}
	}
	return nil
}

func (in *inspection) cureFile(own stored.Config, path string) string {
	for key, setting := range own.Settings {
		if _, isAgents := in.self.Addresses[consul.Key(key)]; isAgents && setting.File == path && in.isIn(setting.Value) && in.Config.Agent.Enabled {
			return "put the new address there when it suits you; until then, readdress's address file overrides the agent's own addresses"
		}
	}
	return "put the new address there"
}
