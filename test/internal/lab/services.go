package lab

import (
	"context"
	"net"
	"slices"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
)

// Web describes a service on port 8080. Its check has the usual interval, and passes until the agent's next start has
// it wait for its first run.
func Web(name, address string) *api.AgentServiceRegistration {
	return &api.AgentServiceRegistration{
		Name: name, Address: address, Port: 8080,
		Check: &api.AgentServiceCheck{
			HTTP: "http://" + net.JoinHostPort(address, "8080") + "/health", Interval: "10s", Status: api.HealthPassing,
		},
	}
}

// Register registers services with the agent, as their owner would.
func (c *Consul) Register(services ...*api.AgentServiceRegistration) {
	c.host.Helper()
	for _, service := range services {
		require.NoError(c.host, c.API.Agent().ServiceRegister(service))
	}
}

// Services returns the agent's services by ID.
func (c *Consul) Services() map[string]*api.AgentService {
	c.host.Helper()
	services, err := c.API.Agent().Services()
	require.NoError(c.host, err)
	for _, service := range services {
		delete(service.TaggedAddresses, "consul-virtual") // a current server gives a proxy this, in its own time
	}
	return services
}

// Service returns one of the agent's services, which must exist.
func (c *Consul) Service(id string) *api.AgentService {
	c.host.Helper()
	service := c.Services()[id]
	require.NotNil(c.host, service, "the agent has no service %q", id)
	return service
}

// Checks returns the agent's checks by ID.
func (c *Consul) Checks() map[string]*api.AgentCheck {
	c.host.Helper()
	checks, err := c.API.Agent().Checks()
	require.NoError(c.host, err)
	return checks
}

// WaitAddress waits until the agent has the service on address.
func (c *Consul) WaitAddress(id, address string) {
	c.host.Helper()
	c.host.Eventually(func(t require.TestingT) {
		service := c.Services()[id]
		require.NotNil(t, service, "the agent has no service %q", id)
		require.Equal(t, address, service.Address, "the address of %q", id)
	})
}

// WaitCheck waits until the agent gives the check a status, such as
// [api.HealthPassing].
func (c *Consul) WaitCheck(id, status string) {
	c.host.Helper()
	c.host.Eventually(func(t require.TestingT) {
		check := c.Checks()[id]
		require.NotNil(t, check, "the agent has no check %q", id)
		require.Equal(t, status, check.Status, "check %q says: %s", id, check.Output)
	})
}

// Lookup asks the agent's DNS for the addresses of a service's healthy
// instances, and returns them sorted.
func (c *Consul) Lookup(name string) ([]string, error) {
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return c.host.Dial(ctx, network, consulDNS)
	}}
	addresses, err := resolver.LookupHost(context.Background(), name+".service."+datacenter+".consul.")
	slices.Sort(addresses)
	return addresses, err
}

// WaitDNS waits until [Consul.Lookup] gives exactly these addresses.
func (c *Consul) WaitDNS(name string, addresses ...string) {
	c.host.Helper()
	c.host.Eventually(func(t require.TestingT) {
		found, err := c.Lookup(name)
		require.NoError(t, err)
		require.ElementsMatch(t, addresses, found, "DNS for %q", name)
	})
}
