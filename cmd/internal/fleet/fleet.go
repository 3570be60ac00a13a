// Package fleet finds what Consul's catalog still has in some prefixes. It only
// reads, any server may answer, and the servers leave out what does not match.
package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/errgroup"

	"github.com/readdress/readdress/registrar/consul"
)

// readsAtOnce is how many requests the servers get from us at a time.
const readsAtOnce = 8

// A Report is the catalog's word on a renumbering.
type Report struct {
	Prefixes Prefixes `json:"prefixes"`
	// Nodes and Services are those that are still in the prefixes.
	Nodes    []Entry `json:"nodes"`
	Services []Entry `json:"services"`
	// Unhealthy covers the whole catalog, because a host that has moved badly has left the prefixes.
	Unhealthy []Failure `json:"unhealthy"`
	// Placeholders covers it too. One that lasts was left by a host that died while it moved.
	Placeholders []Placeholder `json:"placeholders"`
	// ACLFiltered says that the token may not read every node and service.
	ACLFiltered bool `json:"acl_filtered"`
	// Gaps holds the reasons, that one included, why the lists may lack something.
	Gaps []string `json:"gaps"`
}

// An Entry is a node or a service that is in the prefixes.
type Entry struct {
	Node string `json:"node"`
	// ID and Name are empty for a node.
	ID      string `json:"id,omitempty"`
	Name    string `json:"name,omitempty"`
	Address string `json:"address"`
	// Field says where Address is: in "Address", in "TaggedAddresses[TAG]", or for a service that has none, in "Node.Address".
	// It is "Member.Addr" for a node that only gossip has there.
	Field string `json:"field"`
	// Status is how gossip sees a node, such as "alive", "left" or "failed". It is empty for one that gossip does not have there.
	Status string `json:"status,omitempty"`
}

// A Failure is a node or a service with critical checks.
type Failure struct {
	Node string `json:"node"`
	// ID and Name are empty for a node.
	ID     string   `json:"id,omitempty"`
	Name   string   `json:"name,omitempty"`
	Checks []string `json:"checks"`
}

// A Placeholder is a node that stands in for another, whose agent is being restarted.
type Placeholder struct {
	Node    string `json:"node"`
	For     string `json:"for"`
	Address string `json:"address"`
}

// Remains reports that something is still in the prefixes.
func (r Report) Remains() bool { return len(r.Nodes)+len(r.Services) > 0 }

// Survey reads the catalog of a datacenter, or if that is empty, of the agent's own.
// It tells progress how many of the service names it has read.
func Survey(ctx context.Context, client *consul.Client, datacenter string, prefixes Prefixes, progress func(done, total int)) (Report, error) {
	c := &catalog{client: client, datacenter: datacenter, pattern: prefixes.pattern(), gaps: map[string]bool{}}
	report := Report{Prefixes: prefixes, Nodes: []Entry{}, Services: []Entry{}, Placeholders: []Placeholder{}}
	nodes, err := c.nodes(ctx)
	if err != nil {
		return Report{}, err
	}
	for _, node := range nodes {
		if field, address, found := prefixes.find("Address", node.Address, node.TaggedAddresses); found {
			report.Nodes = append(report.Nodes, Entry{Node: node.Node, Address: address, Field: field})
		}
		if original, isMarked := node.Meta[consul.PlaceholderMark]; isMarked {
			report.Placeholders = append(report.Placeholders, Placeholder{Node: node.Node, For: original, Address: node.Address})
		}
	}
	members, err := client.Members(ctx)
	if err != nil {
		return Report{}, fmt.Errorf("asking the Consul agent for the members of its cluster: %w", err)
	}
	// An agent gossips with its own datacenter alone.
	members = slices.DeleteFunc(members, func(m consul.Member) bool { return datacenter != "" && m.Datacenter != datacenter })
	report.Nodes = prefixes.withMembers(report.Nodes, members)
	names, err := c.serviceNames(ctx)
	if err != nil {
		return Report{}, err
	}

	var mu sync.Mutex // guards report.Services, done and progress
	var done int
	reads, readCtx := errgroup.WithContext(ctx)
	reads.SetLimit(readsAtOnce)
	for _, name := range names {
		reads.Go(func() error {
			instances, err := c.instances(readCtx, name)
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			report.Services = append(report.Services, prefixes.entries(instances)...)
			done++
			progress(done, len(names))
			return nil
		})
	}
	if err := reads.Wait(); err != nil {
		return Report{}, err
	}
	slices.SortFunc(report.Services, func(a, b Entry) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID)) })

	critical, err := c.criticalChecks(ctx)
	if err != nil {
		return Report{}, err
	}
	report.Unhealthy = failures(critical)
	if err := c.checkACLs(ctx, members); err != nil {
		return Report{}, err
	}
	report.ACLFiltered = c.aclFiltered
	report.Gaps = append([]string{}, slices.Sorted(maps.Keys(c.gaps))...)
	return report, nil
}

// withMembers adds to the catalog's nodes what gossip has in the prefixes. An agent that has said goodbye is in no catalog,
// and one that the cluster refuses on its new address is in the catalog there.
func (ps Prefixes) withMembers(nodes []Entry, members []consul.Member) []Entry {
	byName := map[string]Entry{}
	for _, node := range nodes {
		byName[node.Node] = node
	}
	for _, m := range members {
		if address := m.Gossip.Addr().String(); ps.contain(address) {
			node := cmp.Or(byName[m.Name], Entry{Node: m.Name, Address: address, Field: "Member.Addr"})
			node.Status = m.Status.String()
			byName[m.Name] = node
		}
	}
	nodes = slices.AppendSeq([]Entry{}, maps.Values(byName))
	slices.SortFunc(nodes, func(a, b Entry) int { return strings.Compare(a.Node, b.Node) })
	return nodes
}

// entries returns those of the instances that are in the prefixes.
func (ps Prefixes) entries(instances []*api.CatalogService) (list []Entry) {
	for _, s := range instances {
		tagged := map[string]string{}
		for tag, at := range s.ServiceTaggedAddresses {
			tagged[tag] = at.Address
		}
		field, address := "Address", s.ServiceAddress
		if address == "" {
			field, address = "Node.Address", s.Address
		}
		if field, address, found := ps.find(field, address, tagged); found {
			list = append(list, Entry{Node: s.Node, ID: s.ServiceID, Name: s.ServiceName, Address: address, Field: field})
		}
	}
	return list
}

// find returns the main address if that is in the prefixes, and else the first tagged one that is.
func (ps Prefixes) find(mainField, main string, tagged map[string]string) (field, address string, found bool) {
	if ps.contain(main) {
		return mainField, main, true
	}
	for _, tag := range slices.Sorted(maps.Keys(tagged)) {
		if ps.contain(tagged[tag]) {
			return "TaggedAddresses[" + tag + "]", tagged[tag], true
		}
	}
	return "", "", false
}

// failures groups checks by their node or service.
func failures(critical api.HealthChecks) []Failure {
	slices.SortFunc(critical, func(a, b *api.HealthCheck) int {
		return cmp.Or(strings.Compare(a.Node, b.Node), strings.Compare(a.ServiceID, b.ServiceID), strings.Compare(a.CheckID, b.CheckID))
	})
	list := []Failure{}
	for i, check := range critical {
		if i == 0 || check.Node != critical[i-1].Node || check.ServiceID != critical[i-1].ServiceID {
			list = append(list, Failure{Node: check.Node, ID: check.ServiceID, Name: check.ServiceName})
		}
		last := &list[len(list)-1]
		last.Checks = append(last.Checks, cmp.Or(check.Name, check.CheckID))
	}
	return list
}
