package proxy_test

import (
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestReplacingChecksSparesOnlyMaintenance(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		daemon := h.StartDaemon(on("eth0", plainProxy))
		daemon.Reload(on("eth1", plainProxy))
		owner := newOwner(h)

		// A service that follows nothing has the same right.
		for _, address := range []string{oldIP, "web.example.com"} {
			for _, flag := range []string{"?replace-existing-checks", "?replace-existing-checks=true"} {
				owner.put(registerService, `{"Name":"web","Address":"`+address+`","Checks":[{"CheckID":"kept","TTL":"1h"},{"CheckID":"dropped","TTL":"1h"}]}`)
				owner.put("/v1/agent/check/register", `{"Name":"added","ServiceID":"web","TTL":"1h"}`)
				require.NoError(h, consul.API.Agent().EnableServiceMaintenance("web", "repairs"))
				before := consul.Checks()[maintenance("web")]
				update := `{"Name":"web","Address":"` + address + `","Check":{"CheckID":"kept","TTL":"1h"}}`

				owner.put(registerService, update)
				require.Equal(h, []string{maintenance("web"), "added", "dropped", "kept"}, checkIDs(consul, "web"))

				owner.put(registerService+flag, update)
				require.Equal(h, []string{maintenance("web"), "kept"}, checkIDs(consul, "web"))
				require.Equal(h, before, consul.Checks()[maintenance("web")])
				require.NoError(h, owner.ServiceDeregister("web"))
			}
		}
	})
}

func TestOnlyTheOperatorEndsMaintenance(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		h.StartDaemon(on("eth0", plainProxy))
		owner := newOwner(h)
		owner.register(web())

		for checkID, scope := range map[string][]string{maintenance("web"): {"-service=web"}, api.NodeMaint: nil} {
			consulCLI(h, append([]string{"maint", "-enable", "-reason=repairs"}, scope...)...)
			require.Contains(h, consulCLI(h, "maint"), "repairs")

			require.NoError(h, owner.CheckDeregister(checkID), "as a stray, the way Nomad 0.8 did")
			require.Contains(h, consul.Checks(), checkID)

			consulCLI(h, append([]string{"maint", "-disable"}, scope...)...)
			require.NotContains(h, consul.Checks(), checkID)
		}
	})
}

func TestAnOwnerNeitherSeesNorRemovesABarrier(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		const barrier = "_readdress:test:web"
		consul, _ := twoLinks(h)
		h.StartDaemon(on("eth0", plainProxy))
		owner := newOwner(h)
		owner.register(web())
		require.NoError(h, consul.API.Agent().CheckRegister(&api.AgentCheckRegistration{
			ID: barrier, Name: "barrier", ServiceID: "web", AgentServiceCheck: api.AgentServiceCheck{TTL: "1h"},
		}))

		shown, err := owner.Checks()
		require.NoError(h, err)
		require.Contains(h, shown, "web-http")
		require.NotContains(h, shown, barrier)

		require.NoError(h, owner.ServiceRegisterOpts(web(), api.ServiceRegisterOpts{ReplaceExistingChecks: true}))
		require.NoError(h, owner.CheckDeregister(barrier))
		require.Equal(h, []string{barrier, "web-http"}, checkIDs(consul, "web"))
	})
}
