package consul

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"time"

	"github.com/readdress/readdress/registrar/problem"

	"github.com/hashicorp/consul/api"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// PlaceholderName returns the name of the node that stands in for a node while its agent is restarted.
func PlaceholderName(node string) string {
	// A longer label makes DNS time out for every instance of a service that has no address of its own.
	const suffix, longestLabel = "-moving", 63
	label := node[strings.LastIndex(node, ".")+1:]
	if len(label)+len(suffix) <= longestLabel {
		return node + suffix
	}
	hash := fmt.Sprintf("-%.4x", sha256.Sum256([]byte(node)))
	return node[:len(node)-len(label)] + label[:longestLabel-len(hash)-len(suffix)] + hash + suffix
}

// PlaceholderMark is the key in a placeholder's meta whose value is the node that it stands in for.
const PlaceholderMark = "readdress-placeholder-for"

// A Placeholder is a node that only the catalog has. It has no ID: with the real node's, it would replace that.
type Placeholder struct {
	// For is the name of the real node.
	For                   string
	Address               netip.Addr
	Meta, TaggedAddresses map[string]string
	// IsSwept makes the leader take it for a member that gossip has forgotten, and delete it within a minute.
	IsSwept bool
}

// A catalogEntry is the body of catalog/register. The library's own type would drop what it does not know of a service.
type catalogEntry struct {
	Node, Address             string
	NodeMeta, TaggedAddresses map[string]string `json:",omitempty"`
	SkipNodeUpdate            bool
	Service                   definition.Body `json:",omitempty"`
	Checks                    []catalogCheck
}

type catalogCheck struct {
	Check
	Node string `json:",omitempty"`
}

func (p Placeholder) entry() catalogEntry {
	entry := catalogEntry{
		Node: PlaceholderName(p.For), Address: p.Address.String(), TaggedAddresses: p.TaggedAddresses,
		NodeMeta: map[string]string{PlaceholderMark: p.For},
	}
	maps.Copy(entry.NodeMeta, p.Meta)
	return entry
}

// RegisterPlaceholder makes the node, or brings it up to date. It needs node:write on its name.
func (c *Client) RegisterPlaceholder(ctx context.Context, p Placeholder) error {
	entry := p.entry()
	if p.IsSwept {
		entry.Checks = []catalogCheck{{Check: Check{CheckID: gossipCheck, Name: "Placeholder", Status: api.HealthPassing}}}
	}
	return c.write(ctx, "/v1/catalog/register", entry)
}

// DeniesPlaceholder reports that the token may not make a node's placeholder. It writes nothing: once
// the servers have allowed the node, they refuse it for having the check of another.
func (c *Client) DeniesPlaceholder(ctx context.Context, node string) bool {
	stray := catalogCheck{Check{CheckID: "readdress-permission-probe"}, "readdress-permission-probe"}
	entry := catalogEntry{Node: PlaceholderName(node), Address: "192.0.2.1", Checks: []catalogCheck{stray}}
	return IsDenied(c.write(ctx, "/v1/catalog/register", entry))
}

// PutInCatalog writes a service with its checks to a node that the catalog has, with the service's own token.
func (c *Client) PutInCatalog(ctx context.Context, node string, at netip.Addr, s definition.Service, checks []Check) error {
	return c.put(ctx, catalogEntry{Node: node, Address: at.String()}, s, checks)
}

// PutCopy is PutInCatalog for a placeholder. If the leader has just swept that away, the write makes it again, and so must carry its mark.
func (c *Client) PutCopy(ctx context.Context, p Placeholder, s definition.Service, check Check) error {
	return c.put(ctx, p.entry(), s, []Check{check})
}

func (c *Client) put(ctx context.Context, entry catalogEntry, s definition.Service, checks []Check) error {
	entry.SkipNodeUpdate, entry.Service = true, s.ForCatalog()
	for _, check := range checks {
		entry.Checks = append(entry.Checks, catalogCheck{Check: check})
	}
	return c.asOwner(s.Token, func(c *Client) error { return c.write(ctx, "/v1/catalog/register", entry) })
}

// DropFromCatalog deletes a service from a node, or the whole node if the service has no ID.
func (c *Client) DropFromCatalog(ctx context.Context, node string, service Removal) error {
	entry := api.CatalogDeregistration{Node: node, ServiceID: service.ID}
	drop := func(c *Client) error { return c.write(ctx, "/v1/catalog/deregister", entry) }
	if service.ID == "" {
		return drop(c)
	}
	return c.asOwner(service.Token, drop)
}

// AddBarrier registers a critical check with its service's token, so that the agent syncs the two in one request.
//
// A server that starts compares itself with its own catalog while it replays that, and would leave out a check that it finds there.
// So the check then gets an output that no catalog has had. The agent stores that at once, and sends it only after minutes.
func (c *Client) AddBarrier(ctx context.Context, barrier Check, token string) error {
	body := api.AgentCheckRegistration{ID: barrier.CheckID, Name: barrier.Name, ServiceID: barrier.ServiceID}
	body.TTL, body.Status = "87600h", api.HealthCritical
	return c.asOwner(token, func(c *Client) error {
		if err := c.write(ctx, "/v1/agent/check/register", body); err != nil {
			return err
		}
		result := struct{ Status, Output string }{api.HealthCritical, "since " + time.Now().UTC().Format(time.RFC3339Nano)}
		return c.write(ctx, "/v1/agent/check/update/"+barrier.CheckID, result)
	})
}

// RemoveService deregisters a service from the agent, with its owner's token.
func (c *Client) RemoveService(ctx context.Context, service Removal) error {
	return c.asOwner(service.Token, func(c *Client) error { return c.DeregisterService(ctx, service.ID) })
}

// RemoveBarrier undoes AddBarrier.
func (c *Client) RemoveBarrier(ctx context.Context, barrier Removal) error {
	return c.asOwner(barrier.Token, func(c *Client) error { return c.DeregisterCheck(ctx, barrier.ID) })
}

// RemoveNodeCommand returns a command that deletes a placeholder whose host has died.
func RemoveNodeCommand(name string) string {
	body, _ := json.Marshal(map[string]string{"Node": name})
	return `curl -X PUT -H "X-Consul-Token: $CONSUL_HTTP_TOKEN" -d ` + problem.ShellWord(string(body)) + " localhost:8500/v1/catalog/deregister"
}
