// Package cluster tests a host in a real cluster, and judges it by what a client on another host sees.
package cluster

import (
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestWithoutReaddressARenumberingIsAnOutage(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c := h.StartCluster(lab.WithACL())
		agent := c.StartAgent(lab.Wildcard(lab.OnEth0))
		h.ServeHTTP(":8080")
		agent.Register(&api.AgentServiceRegistration{Name: "web", Address: lab.OnEth0, Port: 8080})
		c.WaitReached("web", lab.OnEth0)

		c.DHCP.Renumber("10.1.0.77")

		_, err := c.Reach("web")
		require.Error(h, err)
	})
}
