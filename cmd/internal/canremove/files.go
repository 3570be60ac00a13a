package canremove

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/consul/stored"
)

const (
	nomadsAddressFile = "zz-readdress.hcl"
	cureNewAddress    = "put the new address there"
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
		if err := in.search("Consul", file.Path, in.cureFile(own, file.Path)); err != nil {
			return fmt.Errorf("consul.config_dirs: %w", err)
		}
	}
	return nil
}

// nomadFiles searches those that Nomad has loaded. The address file is left out, since moving the agent rewrites it.
func (in *inspection) nomadFiles() {
	for _, path := range in.NomadAgent.Files {
		if filepath.Base(path) == nomadsAddressFile || path == in.Config.Nomad.AddressFile {
			continue
		}
		err := cmp.Or(in.search("Nomad", path, cureNewAddress), in.searchForLink(path))
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // one that has been deleted is not loaded again
			in.warn(Source, path, fmt.Sprintf("this file of Nomad's was not searched: %v", err), "run this as root")
		}
	}
}

// searchForLink warns if a file of Nomad's names an interface that would be left with no address.
func (in *inspection) searchForLink(path string) error {
	hasOther := slices.ContainsFunc(in.link.Addresses, func(a netwatch.Address) bool {
		return a.Global && a != in.own && a.Prefix.Addr().Is4() == in.Address.Is4()
	})
	if in.link.Index == 0 || hasOther {
		return nil
	}
	setting := regexp.MustCompile(`^[^#]*interface"?\s*[=:]\s*"` + regexp.QuoteMeta(in.link.Name) + `"`)
	line, err := findLine(path, setting.MatchString)
	if line > 0 {
		reason := fmt.Sprintf("line %d gives Nomad %s, which has no address but %s", line, in.link.Name, in.Address)
		in.warn(File, path, reason, "put the new interface there")
	}
	return err
}

// nomadsConsul blocks for each way to Consul that Nomad has on the address. No move rewrites those.
func (in *inspection) nomadsConsul() {
	const cure = "have Consul listen on 127.0.0.1 too, put that in Nomad's consul block, and restart Nomad"
	if in.isIn(in.NomadAgent.Consul) {
		in.block(Nomad, "consul.address", "Nomad calls Consul at "+in.NomadAgent.Consul, cure)
	}
	if grpc := in.NomadAgent.ConsulGRPC; in.isIn(grpc) {
		in.block(Nomad, "consul.grpc_address", "Nomad's sidecars get their configuration from "+grpc, cure)
	}
}

// search warns if a program's file names the address.
func (in *inspection) search(program, path, cure string) error {
	line, err := findLine(path, in.isIn)
	if line > 0 {
		const reason = "line %d has %s, and %s reads this file again at each reload and start"
		in.warn(File, path, fmt.Sprintf(reason, line, in.Address, program), cure)
	}
	return err
}

// findLine returns the number of the first that matches, or 0.
func findLine(path string, matches func(string) bool) (int, error) {
	text, err := os.ReadFile(path)
	return 1 + slices.IndexFunc(strings.Split(string(text), "\n"), matches), err
}

func (in *inspection) cureFile(own stored.Config, path string) string {
	for key, setting := range own.Settings {
		if _, isAgents := in.self.Addresses[consul.Key(key)]; isAgents && setting.File == path && in.isIn(setting.Value) && in.Config.Agent.Enabled {
			return "put the new address there when it suits you; until then, readdress's address file overrides the agent's own addresses"
		}
	}
	return cureNewAddress
}
