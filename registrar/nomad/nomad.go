// Package nomad reads how this host's Nomad agent is set up, and what it runs. It writes nothing but a client's list of servers.
package nomad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
)

// A Node is this host as Nomad's servers know it.
type Node struct {
	// Networks holds the address that new allocations get, by the name of each host network. Nomad finds them when its client starts.
	Networks map[string]netip.Addr
	// IsDown says that the servers have given the node up.
	IsDown bool
	// Advertised is where the client tells the cluster that its API is.
	Advertised netip.Addr
	// Allocations holds those that have not ended, ordered by ID.
	Allocations []Allocation
}

// DefaultNetwork is the host network that network_interface sets.
const DefaultNetwork = "default"

// Gives reports that new allocations get addr.
func (n Node) Gives(addr netip.Addr) bool {
	return slices.Contains(slices.Collect(maps.Values(n.Networks)), addr)
}

// An Allocation is a job's task group on this host.
type Allocation struct {
	ID, Namespace, Job string
	// Addresses are the host's addresses that Nomad gave it ports on.
	Addresses   []netip.Addr
	HasServices bool
	// Fixed holds what keeps an address until the allocation is replaced.
	Fixed []Use
	// Rerendered names the tasks that a restart of the client would restart, since a template would give another text.
	Rerendered []string
	Consumers  []Consumer
}

// A Use is a part of an allocation that needs an address, and that readdress can't move.
type Use struct {
	Address netip.Addr
	// What is a clause about the allocation, and names the address.
	What string
}

// ErrPartial comes with a list of allocations that may lack some.
var ErrPartial = errors.New(`Nomad's token may not read every namespace; add namespace "*" { capabilities = ["read-job"] } to its policy`) //nolint:staticcheck // Nomad is a name.

// Read asks the client that settings name. If the token may not read every namespace, it returns what it saw, and an error.
func Read(ctx context.Context, settings Settings) (Node, error) {
	c, err := newClient(settings)
	if err != nil {
		return Node{}, err
	}
	defer c.api.Close()
	agent, err := c.agent(ctx)
	if err != nil {
		return Node{}, err
	}
	if agent.NodeID == "" {
		return Node{}, fmt.Errorf("the Nomad agent at %s is not a client; set nomad.address to this host's client", c.address)
	}
	node, err := c.node(ctx, agent.NodeID)
	if err != nil {
		return Node{}, err
	}
	node.Allocations, err = c.allocations(ctx, agent.NodeID)
	return node, err
}

// node leaves out the allocations.
func (c client) node(ctx context.Context, id string) (Node, error) {
	// The library lacks NodeNetworks. Its Networks keeps a lost address after a reload.
	var info struct {
		Status, HTTPAddr string
		NodeResources    struct {
			NodeNetworks []struct {
				Addresses []struct{ Address, Alias string }
			}
		}
	}
	if err := c.get(ctx, "/v1/node/"+id, "", &info); err != nil {
		return Node{}, err
	}
	node := Node{Networks: map[string]netip.Addr{}, IsDown: info.Status == api.NodeStatusDown, Advertised: parseAddr(info.HTTPAddr)}
	for _, network := range info.NodeResources.NodeNetworks {
		for _, a := range network.Addresses {
			node.Networks[a.Alias] = cmp.Or(node.Networks[a.Alias], parseAddr(a.Address)) // the scheduler takes the first
		}
	}
	return node, nil
}

func (c client) allocations(ctx context.Context, id string) (list []Allocation, _ error) {
	var allocations []*api.Allocation
	if err := c.get(ctx, "/v1/node/"+id+"/allocations", "", &allocations); err != nil {
		return nil, err
	}
	slices.SortFunc(allocations, func(a, b *api.Allocation) int { return strings.Compare(a.ID, b.ID) })
	for _, a := range slices.DeleteFunc(allocations, (*api.Allocation).ClientTerminalStatus) {
		allocation, err := c.allocation(ctx, a)
		if err != nil {
			return nil, err
		}
		list = append(list, allocation)
	}
	// A list leaves out what the token may not read, but a single job is refused aloud.
	if errors.Is(c.get(ctx, "/v1/job/none", "readdress-permission-probe", new(api.Job)), ErrDenied) {
		return list, ErrPartial
	}
	return list, nil
}

func (c client) allocation(ctx context.Context, a *api.Allocation) (Allocation, error) {
	services := servicesOf(a)
	allocation := Allocation{ID: a.ID, Namespace: a.Namespace, Job: a.JobID, Addresses: hostAddresses(a), HasServices: len(services) > 0}
	allocation.readTemplates(a)
	if slices.ContainsFunc(services, func(s *api.Service) bool { return s.Provider == "nomad" }) {
		var registrations []api.ServiceRegistration
		if err := c.get(ctx, "/v1/allocation/"+a.ID+"/services", a.Namespace, &registrations); err != nil {
			return Allocation{}, err
		}
		for _, r := range registrations {
			what := fmt.Sprintf(`has the service %s on %s with provider = "nomad"`, r.ServiceName, r.Address)
			allocation.Fixed = append(allocation.Fixed, Use{parseAddr(r.Address), what})
		}
	}
	if slices.ContainsFunc(services, hasTransparentProxy) {
		// Nomad makes Consul's DNS the allocation's resolver. Where it does not say at which address, assume the allocation's own.
		resolvers := allocation.Addresses
		if status := a.NetworkStatus; status != nil && status.DNS != nil && len(status.DNS.Servers) > 0 {
			resolvers = []netip.Addr{parseAddr(status.DNS.Servers[0])}
		}
		for _, addr := range resolvers {
			allocation.Fixed = append(allocation.Fixed, Use{addr, "has a transparent proxy, which asks Consul's DNS at " + addr.String()})
		}
	}
	return allocation, nil
}

func servicesOf(a *api.Allocation) (services []*api.Service) {
	if a.Job == nil {
		return nil
	}
	if group := a.Job.LookupTaskGroup(a.TaskGroup); group != nil {
		services = append(services, group.Services...)
		for _, task := range group.Tasks {
			services = append(services, task.Services...)
		}
	}
	return services
}

func hasTransparentProxy(s *api.Service) bool {
	if s.Connect == nil || s.Connect.SidecarService == nil || s.Connect.SidecarService.Proxy == nil {
		return false
	}
	transparent := s.Connect.SidecarService.Proxy.TransparentProxy
	return transparent != nil && !transparent.NoDNS
}

func hostAddresses(a *api.Allocation) (addresses []netip.Addr) {
	if a.AllocatedResources == nil {
		return nil
	}
	for _, port := range a.AllocatedResources.Shared.Ports {
		addresses = append(addresses, parseAddr(port.HostIP))
	}
	for _, task := range a.AllocatedResources.Tasks {
		for _, network := range task.Networks {
			addresses = append(addresses, parseAddr(network.IP))
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses)
}

// Allocation finds an allocation by its ID.
func (n Node) Allocation(id string) (Allocation, bool) {
	at, found := slices.BinarySearchFunc(n.Allocations, id, func(a Allocation, id string) int { return strings.Compare(a.ID, id) })
	if !found {
		return Allocation{}, false
	}
	return n.Allocations[at], true
}

// Needs says why a can't do without addr. It is empty if nothing of a is fixed there.
func (a Allocation) Needs(addr netip.Addr) string {
	var clauses []string
	for _, use := range a.Fixed {
		if use.Address == addr {
			clauses = append(clauses, use.What)
		}
	}
	if len(clauses) == 0 {
		return ""
	}
	return fmt.Sprintf("the job %s %s, and readdress can't move that", a.Job, strings.Join(clauses, ", and "))
}

// StopCommand has Nomad replace the allocation.
func (a Allocation) StopCommand() string {
	if a.Namespace != api.DefaultNamespace && a.Namespace != "" {
		return fmt.Sprintf("nomad alloc stop -namespace %s %s", a.Namespace, a.ID)
	}
	return "nomad alloc stop " + a.ID
}

// InterfaceCure makes Nomad give new allocations the new address.
const InterfaceCure = "run `readdress move-agent` with nomad.move = true; or put the new interface and address in Nomad's config, and restart Nomad"

// Replacement says how to get an allocation off addr.
func (n Node) Replacement(a Allocation, addr netip.Addr) string {
	cure := fmt.Sprintf("replace the allocation with `%s`", a.StopCommand())
	if n.Gives(addr) {
		return InterfaceCure + ". Then " + cure
	}
	return cure
}
