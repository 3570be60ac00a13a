package nomadlab

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// ServiceID returns the ID that the job's running allocation has in Consul.
func (a *Agent) ServiceID(job string) string {
	a.host.Helper()
	return "_nomad-task-" + a.Allocation(job).ID + "-group-app-" + job + "-http"
}

// WaitNativeService waits until Nomad's own catalog has one instance of the job's service, and returns its host and port.
func (a *Agent) WaitNativeService(job string) string {
	a.host.Helper()
	var instances []struct {
		Address string
		Port    int
	}
	a.host.WaitFor("one instance of "+job, func() bool {
		a.get("/v1/service/"+job, &instances)
		return len(instances) == 1
	})
	return net.JoinHostPort(instances[0].Address, strconv.Itoa(instances[0].Port))
}

// WaitServing waits until Consul has the job's service on address, and its HTTP
// and TCP checks have passed there. It returns those, in that order.
func (a *Agent) WaitServing(consul *lab.Consul, job, address string) (checks []*api.AgentCheck) {
	a.host.Helper()
	id := a.ServiceID(job)
	consul.WaitAddress(id, address)
	a.host.Eventually(func(t require.TestingT) {
		checks = nil
		for _, check := range consul.Checks() {
			if check.ServiceID == id && strings.HasPrefix(check.CheckID, "_nomad-check-") {
				require.Equal(t, api.HealthPassing, check.Status, check.Output)
				require.Contains(t, check.Output, address+":")
				checks = append(checks, check)
			}
		}
		require.Len(t, checks, 2, "the checks of %s", job)
	})
	slices.SortFunc(checks, func(a, b *api.AgentCheck) int { return cmp.Compare(a.Type, b.Type) })
	return checks
}
