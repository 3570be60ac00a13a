// Package canremove finds all on this host that still needs an address. It changes nothing.
package canremove

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/nomad"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

// A Report says whether an address can go.
type Report struct {
	Address netip.Addr `json:"address"`
	// Blockers would stop being served without the address.
	Blockers []Item `json:"blockers"`
	// Warnings may be harmed, or could not be looked at.
	Warnings []Item `json:"warnings"`
	// Labels holds what a person calls each service, by its ID.
	Labels map[string]string `json:"-"`
}

// An Item is one blocker or warning.
type Item struct {
	Kind   Kind   `json:"kind"`
	ID     string `json:"id"`
	Reason string `json:"reason"`
	Cure   string `json:"cure"`
}

// A Kind says what an Item is about.
type Kind string

// The kinds, each with what its ID is.
const (
	Agent      Kind = "agent"      // the Consul node's name
	Service    Kind = "service"    // the service's ID
	Check      Kind = "check"      // the check's ID
	Allocation Kind = "allocation" // the Nomad allocation's ID
	Key        Kind = "etcd_key"   // the key's name
	Forward    Kind = "forward"    // the ID of the service or check
	Address    Kind = "address"    // an address
	Binding    Kind = "binding"    // the binding's name
	Nomad      Kind = "nomad"      // the setting of Nomad's
	File       Kind = "file"       // the path
	Listener   Kind = "listener"   // the port and protocol
	Connection Kind = "connection" // the far end, or for incoming ones our port
	Route      Kind = "route"      // the route, as `ip route` shows it, or "to" and a Consul server
	DNS        Kind = "dns"        // the setting of Consul's that has the TTL
	Source     Kind = "source"     // the setting that would let us look
	Problem    Kind = "problem"    // the code in `readdress status`
)

// Input is what the caller has gathered, and the means to ask for the rest.
type Input struct {
	Address netip.Addr
	Config  *config.Config
	Network netwatch.Snapshot
	// Host says where a program is now that was configured on a former address.
	Host   binder.Host
	Status control.Status
	// Running says that Status is the daemon's, not a plan.
	Running bool
	// ConfigDirs holds the Consul agent's own files and folders.
	ConfigDirs []string
	// Uses holds the registrations that name Address.
	Uses   []services.Use
	Consul *consul.Client
	// NomadAgent and Nomad are zero without a nomad block, and Nomad also where the agent is no client.
	NomadAgent nomad.Agent
	Nomad      nomad.Node
}

// An inspection builds one Report.
type inspection struct {
	Input
	report Report
	// self is what the agent says of itself, and listing holds its services.
	self    consul.Info
	listing consul.Listing
	// link has the address, as own. Both are zero if the host does not have it.
	link netwatch.Link
	own  netwatch.Address
	// agentCure is how to get the agent off the address.
	agentCure string
	// explained holds the ports on the address that need no warning as listeners, since the report has their owner.
	explained map[uint16]bool
	// forwarded holds those that a forward leads to.
	forwarded map[uint16]bool
}

// Inspect fails if a source that is configured can't be read: no answer must not pass for no blocker.
func Inspect(ctx context.Context, input Input) (Report, error) {
	in := &inspection{Input: input, explained: map[uint16]bool{}, forwarded: map[uint16]bool{}}
	in.report = Report{Address: input.Address, Blockers: []Item{}, Warnings: []Item{}, Labels: map[string]string{}}
	for _, s := range in.Status.Services {
		in.report.Labels[s.ID] = in.Nomad.Label(s)
	}
	in.link, in.own = in.Network.Find(in.Address)
	in.daemon()
	steps := []func(context.Context) error{in.keys, in.host}
	if !in.Status.WithoutConsul {
		steps = []func(context.Context) error{in.consul, in.keys, in.host, in.catalog, in.servers, in.clients}
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return Report{}, err
		}
	}
	return in.report, nil
}

// consul looks at the local agent, with all that is registered there.
func (in *inspection) consul(ctx context.Context) (err error) {
	if in.self, err = in.Consul.Self(ctx); err != nil {
		return fmt.Errorf("asking the Consul agent for its addresses: %w", err)
	}
	if err := in.Consul.Services(ctx, &in.listing); err != nil {
		return fmt.Errorf("asking the Consul agent for its services: %w", err)
	}
	in.agent()
	in.registrations()
	in.forwards()
	in.tagsAndMeta()
	return in.consulFiles()
}

// host looks at Nomad and the kernel.
func (in *inspection) host(context.Context) error {
	in.nomad()
	in.nomadsConsul()
	in.nomadFiles()
	return cmp.Or(in.neighbours(), in.listeners(), in.connections(), in.routes())
}

func (in *inspection) block(kind Kind, id, reason, cure string) {
	in.report.Blockers = append(in.report.Blockers, Item{kind, id, reason, cure})
}

func (in *inspection) warn(kind Kind, id, reason, cure string) {
	in.report.Warnings = append(in.report.Warnings, Item{kind, id, reason, cure})
}

// harmOfRemoval holds the warnings of `status` that come true when an address goes, and that no blocker repeats.
var harmOfRemoval = []problem.Kind{problem.ClosingOff, problem.AgentWouldStick, problem.WrongNetwork}

// daemon warns of readdress's own state.
func (in *inspection) daemon() {
	if in.link.Index == 0 {
		in.warn(Address, in.Address.String(), "it is not an address of this host", "nothing, if you have removed it; otherwise check the spelling, and that this is the right host")
	}
	if !in.Running {
		in.warn(Source, "daemon", "readdress is not running, so nothing is being moved", "start it with `systemctl start readdress`")
	}
	if name, isBound := in.binding(in.Address); isBound {
		in.warn(Binding, name, fmt.Sprintf("readdress still uses %s, so it moves nothing away from there", in.Address), in.bindingCure(name))
	}
	for _, p := range in.Status.Problems {
		if !p.HasCodeOf(problem.Inherited) && !p.HasCodeOf(problem.NomadDirect) { // their services are listed one by one
			in.warn(Problem, p.Code, p.Message, p.Cure)
		}
	}
	for _, w := range in.Status.Warnings {
		if slices.ContainsFunc(harmOfRemoval, w.HasCodeOf) {
			in.warn(Problem, w.Code, w.Message, w.Cure)
		}
	}
}

// binding returns the name of a binding that has addr now.
func (in *inspection) binding(addr netip.Addr) (name string, found bool) {
	for _, b := range in.Status.Bindings {
		if slices.Contains(b.Addresses, addr) {
			return b.Name, true
		}
	}
	return "", false
}

func (in *inspection) bindingCure(name string) string {
	setting := "client_interface"
	if name != in.Config.Bindings[0].Name {
		setting = fmt.Sprintf("the interface of network %q", name)
	}
	return "set " + setting + " to the new interface or network, and run `readdress reload`"
}

func (in *inspection) isIn(text string) bool { return netwatch.Mentions(text, in.Address) }

// ParseAddress takes an address as `ip address` shows it, with or without its prefix length.
func ParseAddress(word string) (netip.Addr, error) {
	word = strings.TrimSpace(word)
	if prefix, err := netip.ParsePrefix(word); err == nil {
		if prefix == prefix.Masked() && prefix.Bits() < prefix.Addr().BitLen()-1 {
			return netip.Addr{}, fmt.Errorf("%s is a network; name this host's address in it", prefix)
		}
		word = prefix.Addr().String()
	}
	addr, err := netip.ParseAddr(word)
	if err != nil || addr.IsUnspecified() {
		return netip.Addr{}, fmt.Errorf("%.80q is not an IP address of a host, such as 192.0.2.10", word)
	}
	return addr.WithZone("").Unmap(), nil
}
