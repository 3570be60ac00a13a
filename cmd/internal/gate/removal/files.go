package removal

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/readdress/readdress/registrar/consul/stored"
)

func (in *inspection) consulFiles() error {
	dirs := in.ConfigDirs
	if len(dirs) == 0 {
		in.warn(Source, "consul.config_dirs", "Consul's own files were not found, and so not searched for the address", `run this as root, or set consul.config_dirs, for example to ["/etc/consul.d"]`)
	}
	cure := "put the new address there"
	if in.Config.Agent.Enabled {
		cure += "; for the agent's own addresses that can wait, since readdress's address file overrides them"
	}
	own := new(stored.ConfigDirs).Read(dirs, "")
	if own.Err != nil {
		return fmt.Errorf("consul.config_dirs: %w", own.Err)
	}
	for _, file := range own.Files {
		text, err := os.ReadFile(file.Path)
		if err != nil {
			return fmt.Errorf("consul.config_dirs: %w", err)
		}
		at := slices.IndexFunc(strings.Split(string(text), "\n"), in.isIn)
		isOurs := in.Config.Agent.Enabled && file.Path == in.Status.Launch.AddressFile // moving the agent rewrites it
		if at >= 0 && !isOurs {
			in.warn(File, file.Path, fmt.Sprintf("line %d has %s, and Consul reads this file again at each reload and start", at+1, in.Address), cure)
		}
	}
	return nil
}
