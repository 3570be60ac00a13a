package proxy_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestTheOwnerSeesWhatItRegisteredThroughEveryMove(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		h.AddLink("eth2", thirdIP+"/24")
		h.ServeHTTP(":8080")
		daemon := h.StartDaemon(on("eth0", plainProxy))
		owner := newOwner(h)
		service := web()
		service.Tags = []string{strings.Repeat("long enough for gzip ", 100)}
		owner.register(service)
		registered := consul.Services()

		for _, step := range []struct{ link, address, ownerAddress string }{
			{"eth1", newIP, oldIP},
			{"eth2", thirdIP, oldIP},
			{"eth0", oldIP, ""},
		} {
			daemon.Reload(on(step.link, plainProxy))
			consul.WaitDNS("web", step.address)

			require.Equal(h, registered, owner.view())
			filtered, err := owner.ServicesWithFilter(`Port == 8080`)
			require.NoError(h, err)
			require.Equal(h, registered, filtered)
			one, _, err := owner.Service("web", nil)
			require.NoError(h, err)
			require.Equal(h, oldIP, one.Address)
			require.Equal(h, registered["web"].TaggedAddresses, one.TaggedAddresses)

			for _, truth := range []string{"/v1/catalog/service/web", "/v1/health/service/web"} {
				require.Contains(h, owner.call(http.MethodGet, truth, "").Body, `Address":"`+step.address+`"`)
			}
			status := daemon.WaitState("web", lab.Current)
			require.Equal(h, "proxied", status.Kind)
			require.Equal(h, step.ownerAddress, status.OwnerAddress)
		}
	})
}

func TestBlockingOnAServicesHashWorksAfterAMove(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		front := consul.StartFront()
		viaFront := block("consul", "address", front.Address)
		daemon := h.StartDaemon(on("eth0", plainProxy, viaFront))
		owner := newOwner(h)
		owner.register(web())
		daemon.Reload(on("eth1", plainProxy, viaFront))
		consul.WaitAddress("web", newIP)
		watch := func(hash string, wait time.Duration) (*api.AgentService, error) {
			service, _, err := owner.Service("web", &api.QueryOptions{WaitHash: hash, WaitTime: wait})
			return service, err
		}
		before, meta, err := owner.Service("web", nil)
		require.NoError(h, err)
		require.Equal(h, before.ContentHash, meta.LastContentHash)

		start := time.Now()
		unchanged, err := watch(before.ContentHash, time.Second)
		require.NoError(h, err)
		require.GreaterOrEqual(h, time.Since(start), time.Second, "a watcher would spin")
		require.Equal(h, before, unchanged)

		front.Reset()
		woken := inBackground(func() (*api.AgentService, error) { return watch(before.ContentHash, time.Hour) })
		waitForQuery(h, front, "hash=")
		owner.register(tagged("v2"))
		after := woken.wait(h)
		require.Equal(h, []string{"v2"}, after.Tags)
		require.Equal(h, oldIP, after.Address)
		require.NotEqual(h, before.ContentHash, after.ContentHash)
	})
}

func TestWhatTheProxyLearnedSurvivesAKill(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		consul.HideDataDir()
		h.AddLink("eth2", thirdIP+"/24")
		h.ServeHTTP(":8080")
		daemon := h.StartDaemon(on("eth0", plainProxy))
		daemon.Reload(on("eth1", plainProxy))
		owner := newOwner(h)

		owner.register(web())
		daemon.Kill()
		daemon.WriteConfig(on("eth2", plainProxy))
		daemon.Start()

		require.Equal(h, oldIP, owner.view()["web"].Address)
		consul.WaitAddress("web", thirdIP)
		waitPassingOn(h, consul, "web-http", thirdIP)
		require.Equal(h, oldIP, owner.view()["web"].Address)
	})
}

func TestWhatTheProxyLearnedGoesWithTheService(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		daemon := h.StartDaemon(on("eth0", plainProxy))
		daemon.Reload(on("eth1", plainProxy))
		owner := newOwner(h)
		const mark = "a-tag-to-look-for"
		stored := func() bool { return strings.Contains(daemon.Records(), mark) }

		for _, deregister := range []func(id string) error{owner.ServiceDeregister, consul.API.Agent().ServiceDeregister} {
			owner.register(tagged(mark))
			require.True(h, stored())
			require.NoError(h, deregister("web"))
			h.WaitFor("the state file to forget the service", func() bool { daemon.Sync(1); return !stored() })
		}

		consul.Register(&api.AgentServiceRegistration{Name: "web", Address: newIP, Port: 8080})
		require.Equal(h, newIP, owner.view()["web"].Address, "a successor inherits no view")
	})
}
