package proxy_test

import (
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
	"github.com/readdress/readdress/test/internal/nomadlab"
)

// This is why the proxy exists, and what the other tests would see without it.
func TestNomadAloneUndoesAMoveAndEndsMaintenance(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		front := nomadlab.StartFront(consul)
		nomad := nomadlab.Start(h, nomadlab.Config{Version: nomadlab.V1_11, Interface: "eth0", Consul: front.Address})
		nomad.Run(nomadlab.Job{Name: "web"})
		id := nomad.ServiceID("web")

		nomad.Interface = "eth1"
		nomad.Restart()
		require.Equal(h, oldIP, consul.Service(id).Address, "a restart moves no running service")

		require.NoError(h, consul.API.Agent().EnableServiceMaintenance(id, "repairs"))
		writes := nomad.WritingSyncs()
		consul.Register(&api.AgentServiceRegistration{ID: id, Name: "web", Address: newIP, Port: consul.Service(id).Port})
		consul.WaitAddress(id, oldIP)

		h.WaitFor("Nomad to log its write", func() bool { return nomad.WritingSyncs() > writes })
		require.NotContains(h, consul.Checks(), maintenance(id))
	})
}
