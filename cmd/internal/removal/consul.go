package removal

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/readdress/readdress/registrar"
)

// agentSelf is the part of /v1/agent/self that has the agent's addresses.
type agentSelf struct {
	Config struct {
		NodeName string
		Server   bool
	}
	Member      struct{ Addr string }
	Meta        map[string]string
	DebugConfig struct {
		AdvertiseAddrWAN, BindAddr, SerfBindAddrLAN, SerfBindAddrWAN, RPCBindAddr string
		HTTPAddrs, HTTPSAddrs, DNSAddrs, GRPCAddrs, GRPCTLSAddrs                  []string
	}
}

func (in *inspection) agent(ctx context.Context) error {
	var self agentSelf
	if _, err := in.Consul.Raw().Query("/v1/agent/self", &self, new(api.QueryOptions).WithContext(ctx)); err != nil {
		return fmt.Errorf("asking the Consul agent for its addresses: %w", err)
	}
	c := self.DebugConfig
	var settings []string
	for _, setting := range []struct {
		name   string
		values []string
	}{
		{"advertise_addr", []string{self.Member.Addr}},
		{"advertise_addr_wan", []string{c.AdvertiseAddrWAN}},
		{"bind_addr", []string{c.BindAddr, c.SerfBindAddrLAN, c.SerfBindAddrWAN, c.RPCBindAddr}},
		{"client_addr", slices.Concat(c.HTTPAddrs, c.HTTPSAddrs, c.DNSAddrs, c.GRPCAddrs, c.GRPCTLSAddrs)},
	} {
		if slices.ContainsFunc(setting.values, in.isIn) {
			settings = append(settings, setting.name)
		}
		for _, value := range setting.values {
			_, socket, _ := strings.Cut(value, "://")
			if at, err := netip.ParseAddrPort(socket); err == nil && at.Addr() == in.Address {
				in.explained[at.Port()] = true
			}
		}
	}
	if len(settings) > 0 {
		list := strings.Join(settings, ", ")
		in.agentCure = in.cureAgent(self, list)
		in.block(Agent, self.Config.NodeName, fmt.Sprintf("the Consul agent has %s as its %s, and takes those only when it starts", in.Address, list), in.agentCure)
	}
	if places := in.mentions(nil, self.Meta); places != "" {
		in.warn(Agent, self.Config.NodeName, fmt.Sprintf("%s is in the node's %s", in.Address, places), "change node_meta in Consul's configuration, and run `consul reload`")
	}
	return nil
}

func (in *inspection) cureAgent(self agentSelf, settings string) string {
	byHand := "put the new address in Consul's configuration (" + settings + "), and restart Consul"
	name, isBound := in.binding()
	switch {
	case self.Config.Server:
		return byHand + "; it is a server, so do one server at a time"
	case !in.isIn(self.Member.Addr):
		return byHand
	case in.Config.Agent == nil:
		return byHand + "; or add an agent block to readdress's configuration, reload, and run `readdress move-agent`"
	case isBound:
		return in.bindingCure(name) + ", then `readdress move-agent`"
	default:
		return "run `readdress move-agent`"
	}
}

func (in *inspection) registrations() {
	services, checks := byID(in.Status.Services), byID(in.Status.Checks)
	for _, use := range in.Uses {
		kind, status := Service, services[use.ID]
		if use.IsCheck {
			kind, status = Check, checks[use.ID]
		}
		for _, port := range use.Ports {
			in.explained[port] = true
		}
		switch {
		case len(use.Fields) > 0:
			reason, cure := in.explain(status)
			in.block(kind, use.ID, fmt.Sprintf("%s is in its %s: %s", in.Address, summary(use.Fields), reason), cure)
		case use.Inherits:
			in.block(kind, use.ID, fmt.Sprintf("it has no address of its own, so clients get the Consul agent's, %s", in.Address), in.agentCure)
		}
		for _, id := range use.Unreadable {
			in.warn(Check, id, "its definition can't be read, and its output names no address, so its target is unknown",
				"set consul.config_dirs if it comes from Consul's own files, and run this as root")
		}
	}
}

func byID(list []registrar.Service) map[string]registrar.Service {
	index := make(map[string]registrar.Service, len(list))
	for _, s := range list {
		index[s.ID] = s
	}
	return index
}

// summary leaves out the tagged addresses that go with Address.
func summary(fields []string) string {
	if slices.Contains(fields, "Address") {
		fields = slices.DeleteFunc(slices.Clone(fields), func(field string) bool { return strings.HasPrefix(field, "TaggedAddresses") })
	}
	return strings.Join(fields, ", ")
}

// explain says why a service or check has not left the address, and how to make it.
func (in *inspection) explain(s registrar.Service) (reason, cure string) {
	const byOwner = "have its owner register it on the new address, or remove it"
	why, what, hasCure := strings.Cut(s.Reason, "; ")
	name, isBound := in.binding()
	switch {
	case s.PinnedTo != "":
		return "it is pinned to " + s.PinnedTo, byOwner
	case s.State == registrar.Pending && !in.Running:
		return "nothing moves it while readdress is stopped", "start readdress with `systemctl start readdress`"
	case s.State == registrar.Pending:
		return "it is pending: " + s.Reason, "wait a moment; if that lasts, `readdress status` has the cause"
	case s.State == registrar.Current && isBound:
		return "the binding that it follows is still there", in.bindingCure(name)
	case s.State == registrar.Ignored:
		return "readdress leaves it alone: " + s.Reason, byOwner + "; or let it follow, by adding the address to follow.from or ending its opt-out"
	case s.State == registrar.Current || s.State == "":
		return "that follows no binding", byOwner + "; or add the address to follow.from"
	case !hasCure:
		what = byOwner
	}
	if in.Nomad != nil && s.State == registrar.Held {
		if allocation, known := in.Nomad.Allocation(s.Allocation); known {
			what = in.Nomad.Replacement(allocation, in.Address)
			return fmt.Sprintf("it belongs to the job %s, and is held: %s", allocation.Job, why), what
		}
	}
	if s.State == registrar.Failed {
		return "its move has failed: " + why, what
	}
	return fmt.Sprintf("it is %s: %s", s.State, why), what
}

func (in *inspection) tagsAndMeta(ctx context.Context) error {
	services, err := in.Consul.Agent().ServicesWithFilterOpts("", new(api.QueryOptions).WithContext(ctx))
	if err != nil {
		return fmt.Errorf("asking the Consul agent for its services: %w", err)
	}
	for _, id := range slices.Sorted(maps.Keys(services)) {
		if places := in.mentions(services[id].Tags, services[id].Meta); places != "" {
			in.warn(Service, id, fmt.Sprintf("%s is in its %s, which readdress never rewrites", in.Address, places),
				"if a client reads the address from there, have the owner register the service again")
		}
	}
	return nil
}

// mentions names the places that have the address. It leaves their values out, which may hold a secret.
func (in *inspection) mentions(tags []string, meta map[string]string) string {
	var places []string
	if slices.ContainsFunc(tags, in.isIn) {
		places = append(places, "Tags")
	}
	for _, key := range slices.Sorted(maps.Keys(meta)) {
		if in.isIn(meta[key]) {
			places = append(places, "Meta["+key+"]")
		}
	}
	return strings.Join(places, ", ")
}

func (in *inspection) consulFiles() error {
	dirs := in.Config.Registrar.Consul.ConfigDirs
	if len(dirs) == 0 {
		in.warn(Source, "consul.config_dirs", "Consul's own files were not searched for the address", `set consul.config_dirs, as to ["/etc/consul.d"]`)
	}
	for _, dir := range dirs {
		paths, err := configFiles(dir)
		if err != nil {
			return fmt.Errorf("consul.config_dirs: %w", err)
		}
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				return fmt.Errorf("consul.config_dirs: %w", err)
			}
			lines := strings.Split(string(text), "\n")
			if at := slices.IndexFunc(lines, in.isIn); at >= 0 {
				in.warn(File, path, fmt.Sprintf("line %d has %s, and Consul reads this file again at each reload and start", at+1, in.Address),
					"put the new address there")
			}
		}
	}
	return nil
}

// configFiles returns the files that Consul loads from a folder, or the path itself if that is a file.
func configFiles(path string) (files []string, err error) {
	if isFile(path) {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		file := filepath.Join(path, entry.Name())
		if extension := filepath.Ext(file); (extension == ".hcl" || extension == ".json") && isFile(file) {
			files = append(files, file)
		}
	}
	return files, err
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
