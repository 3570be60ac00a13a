package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// An audience is a site with every kind of service, and a blocking query on a server for each.
type audience struct {
	site
	// web has an address and a check. heir has no address, so it goes with the agent. mesh is a sidecar.
	web, heir, mesh *lab.Watcher
	// drained are in maintenance throughout, while their owner keeps writing.
	drained []*lab.Watcher
}

func newAudience(s site, address string) *audience {
	s.Helper()
	owner := s.Agent.API.Agent()
	if s.Agent.RootToken != "" {
		owner = s.Agent.Client(s.Server.Token(`service_prefix "" { policy = "write" }`)).Agent()
	}
	s.ServeHTTP(":21000")
	heir, shop := web("heir", "127.0.0.1"), web("shop", address)
	heir.Address = ""
	shop.Connect = &api.AgentServiceConnect{SidecarService: &api.AgentServiceRegistration{Port: 21000}}
	for _, service := range []*api.AgentServiceRegistration{heir, shop, withTTL("billing", address), withTTL("ledger", "")} {
		s.Eventually(func(t require.TestingT) { require.NoError(t, owner.ServiceRegister(service)) })
	}
	// Consul syncs a maintenance apart from its service if their tokens differ.
	require.NoError(s, owner.EnableServiceMaintenance("billing", "by its owner"))
	require.NoError(s, s.Agent.API.Agent().EnableServiceMaintenance("ledger", "by the operator"))

	a := &audience{site: s, web: s.Server.Watch("web"), heir: s.Server.Watch("heir"), mesh: s.Server.WatchSidecars("shop")}
	for _, name := range []string{"billing", "ledger"} {
		a.waitMaintenance(name, api.ServiceMaintPrefix+name)
		a.drained = append(a.drained, s.Server.Watch(name))
	}
	a.waitServed(address, address)
	ctx, cancel := context.WithCancel(context.Background())
	s.Cleanup(cancel)
	go keepWriting(ctx, owner)
	return a
}

func withTTL(name, address string) *api.AgentServiceRegistration {
	return &api.AgentServiceRegistration{
		Name: name, Address: address, Port: 8080, Check: &api.AgentServiceCheck{TTL: "1h", Status: api.HealthPassing},
	}
}

// keepWriting is an owner that knows nothing of the maintenance. Each of its writes makes the agent sync the service,
// and fails while there is no agent.
func keepWriting(ctx context.Context, owner *api.Agent) {
	statuses := []string{api.HealthWarning, api.HealthPassing} // clients are sent to both
	for n := 0; ctx.Err() == nil; n++ {
		_ = owner.UpdateTTL("service:billing", "", statuses[n%2])
		_ = owner.UpdateTTL("service:ledger", "", statuses[n%2])
		if n%4 == 0 {
			_ = owner.ServiceRegister(withTTL("ledger", ""))
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// placeholderRule lets readdress write the node that stands in for the host's.
const placeholderRule = `node "web-1-moving" { policy = "write" }` + "\n"

// leastToken returns the line of config for a token with no more than a move needs, if there are ACLs.
func (s site) leastToken() string {
	s.Helper()
	if s.Agent.RootToken == "" {
		return ""
	}
	return fmt.Sprintf("consul { token = %q }\n", s.Server.Token(policyOfAServer(s.Host)+placeholderRule))
}

func (a *audience) served() []*lab.Watcher { return []*lab.Watcher{a.web, a.heir, a.mesh} }

// waitServed waits until clients are sent to the services on address, and to heir on the agent's.
func (a *audience) waitServed(address, agentAddress string) {
	a.Helper()
	a.web.WaitHealthy(address)
	a.mesh.WaitHealthy(address)
	a.heir.WaitHealthy(agentAddress)
}

// waitMaintenance waits until the catalog has one instance of the service, and a maintenance on it.
func (a *audience) waitMaintenance(service, checkID string) {
	a.Helper()
	a.Eventually(func(t require.TestingT) {
		entries, _, err := a.Server.API.Health().Service(service, "", false, nil)
		require.NoError(t, err)
		require.Len(t, entries, 1, service)
		isIt := func(check *api.HealthCheck) bool { return check.CheckID == checkID }
		require.True(t, slices.ContainsFunc(entries[0].Checks, isIt), "%s lacks the check %s", service, checkID)
	})
}

// requireNoLeak expects that no client was ever sent to a service in maintenance, and that the maintenance is as it was.
func (a *audience) requireNoLeak() {
	a.Helper()
	for name, reason := range map[string]string{"billing": "by its owner", "ledger": "by the operator"} {
		a.waitMaintenance(name, api.ServiceMaintPrefix+name)
		require.Equal(a, reason, a.Agent.Checks()[api.ServiceMaintPrefix+name].Notes)
	}
	for _, w := range a.drained {
		w.RequireNever("served in its maintenance", lab.Answer.IsServed)
	}
}

// hasPeers reports that the catalog is there while the host's agent is not.
func (s site) hasPeers() bool { return s.Server != s.Far }

// whileDrained has the node in maintenance for a change, which must return only once the agent is in its place.
func (a *audience) whileDrained(change func()) {
	a.Helper()
	require.NoError(a, a.Agent.API.Agent().EnableNodeMaintenance("a new kernel"))
	for _, w := range a.served() {
		w.WaitHealthy()
		w.Reset()
	}

	change()

	a.waitMaintenance("web", api.NodeMaint)
	for _, w := range a.served() {
		w.RequireNever("served in its node's maintenance", lab.Answer.IsServed)
	}
	require.Equal(a, "a new kernel", a.Agent.Checks()[api.NodeMaint].Notes)
	require.NoError(a, a.Agent.API.Agent().DisableNodeMaintenance())
}

func (s site) placeholder() string { return s.Name + "-moving" }

func (s site) hasCopy(answer lab.Answer) bool { return answer.HasNode(s.placeholder()) }
