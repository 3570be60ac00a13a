package nomad

import (
	"context"
	"errors"
	"net/netip"
	"net/url"

	"github.com/hashicorp/nomad/api"

	"github.com/readdress/readdress/binder"
)

// An API calls the agent of a host. Each call connects afresh, since the agent may have moved.
type API struct {
	Settings Settings
	Host     binder.Host
}

func call[T any](a API, f func(client) (T, error)) (none T, _ error) {
	c, err := newClient(a.Settings)
	if err != nil {
		return none, err
	}
	defer c.api.Close()
	if a.Host.History.Knows(c.host) && !a.Host.Network.Has(c.host) { // the token would go to its next holder
		return none, errors.New("the Nomad agent listens on no address that this host has")
	}
	return f(c)
}

// Agent asks the agent alone, which answers even while it is cut off from its servers.
func (a API) Agent(ctx context.Context) (Agent, error) {
	return call(a, func(c client) (Agent, error) { return c.agent(ctx) })
}

// Node asks a server, and leaves out the allocations.
func (a API) Node(ctx context.Context, id string) (Node, error) {
	return call(a, func(c client) (Node, error) { return c.node(ctx, id) })
}

// Allocations returns what it saw and an error, if the token may not read every namespace.
func (a API) Allocations(ctx context.Context, id string) ([]Allocation, error) {
	return call(a, func(c client) ([]Allocation, error) { return c.allocations(ctx, id) })
}

// SetServers replaces a client's list of servers. It needs agent:write.
func (a API) SetServers(ctx context.Context, servers []netip.AddrPort) error {
	query := url.Values{}
	for _, server := range servers {
		query.Add("address", server.String())
	}
	_, err := call(a, func(c client) (*api.WriteMeta, error) {
		meta, err := c.api.Raw().Write("/v1/agent/servers?"+query.Encode(), nil, nil, new(api.WriteOptions).WithContext(ctx))
		return meta, c.explain("/v1/agent/servers", err)
	})
	return err
}
