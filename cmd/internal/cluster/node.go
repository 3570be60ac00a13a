package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/readdress/readdress/registrar"
)

// A Node is this node as a server has it. The zero value is one that the catalog lacks.
type Node struct {
	Address netip.Addr
	// Failed says that the servers' gossip has given the node up.
	Failed bool
	// HealthIndex changes whenever gossip has the node join, leave or fail. It is 0 while gossip does not know it.
	HealthIndex uint64
	// Critical holds the IDs of the checks that are, but for maintenance.
	Critical []string

	services map[string]string // addresses by ID
}

// IsAliveOn reports that clients are sent to the node, at addr.
func (n Node) IsAliveOn(addr netip.Addr) bool {
	return n.HealthIndex != 0 && !n.Failed && n.Address == addr
}

// readNode is one stale read. This is the route of Consul's own UI, and the only one that has both health and services.
func readNode(ctx context.Context, client *api.Client, name string) (Node, error) {
	var info struct {
		Address  string
		Services []struct{ ID, Address string }
		Checks   []struct {
			CheckID, Status string
			ModifyIndex     uint64
		}
	}
	_, err := client.Raw().Query("/v1/internal/ui/node/"+name, &info, (&api.QueryOptions{AllowStale: true}).WithContext(ctx))
	if statusOf(err) == http.StatusNotFound {
		return Node{}, nil
	}
	node := Node{Address: parse(info.Address), services: map[string]string{}}
	for _, s := range info.Services {
		node.services[s.ID] = s.Address
	}
	for _, c := range info.Checks {
		isMaintenance := c.CheckID == api.NodeMaint || strings.HasPrefix(c.CheckID, api.ServiceMaintPrefix)
		if c.CheckID == "serfHealth" {
			node.Failed, node.HealthIndex = c.Status == api.HealthCritical, c.ModifyIndex
		} else if c.Status == api.HealthCritical && !isMaintenance {
			node.Critical = append(node.Critical, c.CheckID)
		}
	}
	return node, err
}

func statusOf(err error) int {
	status, _ := errors.AsType[api.StatusError](err)
	return status.Code
}

// differences says in what the catalog disagrees with the agent.
func (n Node) differences(agent Agent, services []registrar.Service) (list []string) {
	if n.Address != agent.Address() {
		list = append(list, fmt.Sprintf("it has the node on %s, not %s", n.Address, agent.Address()))
	}
	onAgent := map[string]bool{"consul": true} // the servers register that one themselves
	for _, s := range services {
		onAgent[s.ID] = true
		mayBeUnregistered := s.State == registrar.Pending || s.State == registrar.Failed && s.Kind == registrar.KindDeclared
		switch address, listed := n.services[s.ID]; {
		case mayBeUnregistered:
		case !listed:
			list = append(list, "it lacks "+s.ID)
		case address != s.Address:
			list = append(list, fmt.Sprintf("it has %s on %q, not %q", s.ID, address, s.Address))
		}
	}
	for id := range n.services {
		if !onAgent[id] {
			list = append(list, "it still has "+id)
		}
	}
	return list
}

// staleHealth names the checks that keep clients from a service only because the catalog has not heard of their recovery.
func (n Node) staleHealth(ctx context.Context, client *api.Client) (list []string) {
	if len(n.Critical) == 0 {
		return nil
	}
	// An agent that does not answer is the registrar's to report.
	recovered, _ := client.Agent().ChecksWithFilterOpts(`Status != "critical"`, new(api.QueryOptions).WithContext(ctx))
	for _, id := range n.Critical {
		if recovered[id] != nil {
			list = append(list, "it still has the check "+id+" critical")
		}
	}
	return list
}
