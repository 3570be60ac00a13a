package proxy_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

const registerService = "/v1/agent/service/register"

// Consul is the oracle: what it makes of a body that names the right address is
// what it must hold when the owner names the old one.
func TestEverySpellingOfARegistrationIsRewritten(t *testing.T) {
	spellings := map[string]string{
		"as consul/api sends it": `{"ID":"web","Name":"web","Address":"@","Port":8080,"Tags":["a"],"Meta":{"Seen":"192.0.2.10"},
			"Weights":{"Passing":7,"Warning":2},"Check":{"HTTP":"http://@:8080/health","Interval":"1s"}}`,
		"lower case": `{"id":"web","name":"web","address":"@","port":8080,"checks":[{"http":"http://@:8080/","interval":"1s"},{"tcp":"@:8080","interval":"1s"}]}`,
		"upper case": `{"NAME":"web","ADDRESS":"@","PORT":8080,"CHECK":{"CHECKID":"up","TCP":"@:8080","INTERVAL":"1s"}}`,
		"snake case": `{"name":"web","address":"@","port":8080,"enable_tag_override":true,
			"tagged_addresses":{"lan":{"address":"@","port":80},"wan":{"address":"203.0.113.99","port":443}},
			"check":{"http":"http://@:8080/","interval":"1s","tls_skip_verify":true,"deregister_critical_service_after":"1h"}}`,
		"Check and Checks": `{"Name":"web","Address":"@","Port":8080,"Check":{"TCP":"@:8080","Interval":"1s"},"Checks":[{"HTTP":"http://@:8080/","Interval":"1s"}]}`,
	}
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		h.ServeHTTP(":8080")
		daemon := h.StartDaemon(on("eth0", plainProxy))
		proxied, direct := newOwner(h), ownerAt(h, consul.URL, h.Transport(), "")

		for name, body := range spellings {
			h.Logf("spelling: %s", name)
			want := map[string]*api.AgentService{}
			var wantChecks []string
			for _, address := range []string{oldIP, newIP} {
				direct.put(registerService, strings.ReplaceAll(body, "@", address))
				want[address], wantChecks = consul.Service("web"), checkIDs(consul, "web")
				require.NoError(h, direct.ServiceDeregister("web"))
			}
			requireOn := func(address string) {
				consul.WaitAddress("web", address)
				require.Equal(h, want[address], consul.Service("web"))
				require.Equal(h, want[oldIP], proxied.view()["web"])
				require.Equal(h, wantChecks, checkIDs(consul, "web"))
				for _, id := range wantChecks {
					waitPassingOn(h, consul, id, address)
				}
			}

			daemon.Reload(on("eth1", plainProxy))
			proxied.put(registerService, strings.ReplaceAll(body, "@", oldIP))
			require.Equal(h, newIP, consul.Service("web").Address, "the write itself is rewritten")
			requireOn(newIP)

			daemon.Reload(on("eth0", plainProxy))
			requireOn(oldIP)
			require.NoError(h, proxied.ServiceDeregister("web"))
		}
	})
}

func checkIDs(consul *lab.Consul, serviceID string) (ids []string) {
	for id, check := range consul.Checks() {
		if check.ServiceID == serviceID {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

func TestChecksRegisteredOnTheirOwnAreRewrittenAndMoved(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		consul.HideDataDir()
		h.ServeHTTP(":8080")
		daemon := h.StartDaemon(on("eth0", plainProxy))
		owner := newOwner(h)
		daemon.Reload(on("eth1", plainProxy))

		owner.register(web())
		owner.put("/v1/agent/check/register", `{"id":"web-tcp","name":"tcp","service_id":"web","tcp":"`+oldIP+`:8080","interval":"1s"}`)
		owner.put("/v1/agent/check/register", `{"Name":"node-tcp","TCP":"`+oldIP+`:8080","Interval":"1s"}`)
		waitPassingOn(h, consul, "web-tcp", newIP)
		waitPassingOn(h, consul, "node-tcp", newIP)

		require.NoError(h, owner.CheckDeregister("web-http"))
		daemon.Reload(on("eth0", plainProxy))
		waitPassingOn(h, consul, "web-tcp", oldIP)
		waitPassingOn(h, consul, "node-tcp", oldIP)
		require.Equal(h, []string{"web-tcp"}, checkIDs(consul, "web"), "a check that was removed stays removed")
	})
}

func TestFieldsOfANewerConsulSurvive(t *testing.T) {
	const novelty = `{"big":9007199254740993,"host":"192.0.2.10"}`
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		front := consul.StartFront()
		front.Intercept(acceptField(h, "Novelty"))
		consul.HideDataDir() // A Consul that knew the field would store it there.
		viaFront := block("consul", "address", front.Address)
		daemon := h.StartDaemon(on("eth0", plainProxy, viaFront))
		daemon.Reload(on("eth1", plainProxy, viaFront))

		newOwner(h).put(registerService, `{"Name":"web","Address":"`+oldIP+`","Novelty":`+novelty+`}`)
		daemon.Reload(on("eth0", plainProxy, viaFront))
		consul.WaitAddress("web", oldIP)

		writes := front.Writes()
		require.Len(h, writes, 2, "the owner's, and the move")
		require.Contains(h, writes[0].Body, newIP)
		for _, write := range writes {
			require.Contains(h, write.Body, `"Novelty":`+novelty)
		}
	})
}

// acceptField plays a Consul that knows a field which the real one refuses.
func acceptField(h *lab.Host, name string) lab.Interceptor {
	return func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.URL.Path == registerService {
			var fields map[string]json.RawMessage
			if err := json.NewDecoder(r.Body).Decode(&fields); err != nil {
				h.Errorf("the agent was sent no JSON object: %v", err)
			}
			delete(fields, name)
			known, _ := json.Marshal(fields)
			r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(known)), int64(len(known))
		}
		agent.ServeHTTP(w, r)
	}
}

func TestAWriteIsGuardedLikeAnyMove(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		workload := h.ServeHTTP(oldIP + ":8080")
		daemon := h.StartDaemon(on("eth0", plainProxy))
		daemon.Reload(on("eth1", plainProxy))

		newOwner(h).register(web())
		require.Equal(h, oldIP, consul.Service("web").Address)
		daemon.WaitState("web", lab.Held)

		workload.Close()
		h.ServeHTTP(":8080")
		consul.WaitAddress("web", newIP)
	})
}

func TestWithNoAddressAWriteGetsTheLastOne(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, eth0 := twoLinks(h)
		daemon := h.StartDaemon(on("eth0", plainProxy))
		owner := newOwner(h)
		owner.register(web())
		eth0.Renumber(oldIP+"/24", thirdIP+"/24")
		consul.WaitAddress("web", thirdIP)

		eth0.Remove(thirdIP + "/24")
		daemon.WaitProblem("no_address")
		owner.register(web())

		require.Equal(h, thirdIP, consul.Service("web").Address)
	})
}

func TestAWriteThatFollowsNothingIsLeftAlone(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		daemon := h.StartDaemon(on("eth0", plainProxy))
		daemon.Reload(on("eth1", plainProxy, `follow { exclude = ["legacy-*"] }`))
		owner := newOwner(h)

		for _, service := range []*api.AgentServiceRegistration{
			{Name: "legacy-db", Address: oldIP},
			{Name: "opted-out", Address: oldIP, Meta: map[string]string{"readdress": "ignore"}},
			{Name: "elsewhere", Address: oldIP + "0"},
			{Name: "by-name", Address: "web.example.com"},
			{Name: "inherits"},
		} {
			owner.register(service)
			daemon.WaitState(service.Name, lab.Ignored)
			require.Equal(h, service.Address, consul.Service(service.Name).Address)
		}
	})
}

func TestASidecarIsRewrittenAndShownWithItsParent(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		daemon := h.StartDaemon(on("eth0", plainProxy))
		owner := newOwner(h)
		meshed := web()
		meshed.Connect = &api.AgentServiceConnect{SidecarService: &api.AgentServiceRegistration{
			Proxy: &api.AgentServiceConnectProxyConfig{Upstreams: []api.Upstream{{DestinationName: "db", LocalBindPort: 5432}}},
		}}
		owner.register(meshed)
		registered := consul.Services()

		daemon.Reload(on("eth1", plainProxy))
		consul.WaitAddress("web-sidecar-proxy", newIP)
		require.Equal(h, registered, owner.view())

		owner.register(meshed)
		require.Equal(h, newIP, consul.Service("web-sidecar-proxy").Address)
		require.Equal(h, registered, owner.view())

		require.NoError(h, owner.ServiceDeregister("web"))
		require.Empty(h, consul.Services())
	})
}

func TestOnlyRegistrationsHaveASizeLimit(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h, lab.WithConfig(`limits { kv_max_value_size = 4194304 }`))
		h.StartDaemon(on("eth0", plainProxy))
		owner := newOwner(h)
		const limit = 1 << 20
		padded := func(size int) string {
			const body = `{"Name":"big","TTL":"1m"}`
			return strings.Repeat(" ", size-len(body)) + body
		}

		for _, path := range []string{registerService, "/v1/agent/check/register"} {
			got := owner.call(http.MethodPut, path, padded(limit+1))
			require.Equal(h, http.StatusRequestEntityTooLarge, got.Status, got.Body)
		}
		require.Empty(h, consul.Checks())
		owner.put("/v1/agent/check/register", padded(limit))

		owner.put("/v1/kv/big", padded(2*limit))
		require.Len(h, owner.call(http.MethodGet, "/v1/kv/big?raw", "").Body, 2*limit)
	})
}

func TestAnyIDCanBeRegisteredAndMoved(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		d, o := h.StartDaemon(on("eth0", plainProxy)), newOwner(h)
		ids := []string{`a"b`, `a\"b`, `a\`, "a b", "a/b", "a?b", "a#b", "a%2Fb", "é", "register", "check:a"}
		for _, id := range ids {
			service := &api.AgentServiceRegistration{ID: id, Name: "web", Address: oldIP}
			require.NoError(h, o.ServiceRegisterOpts(service, api.ServiceRegisterOpts{ReplaceExistingChecks: true}), id)
		}
		consul.HideDataDir()

		d.Reload(on("eth1", plainProxy))

		for _, id := range ids {
			require.Equal(h, newIP, consul.Services()[id].Address, id)
		}
	})
}

func TestAnExcludedCheckOfTheNodeIsPassedOnAsItIs(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		twoLinks(h)
		const exclude = `follow { exclude = ["legacy-*"] }`
		workload, d := h.ServeTCP(":22"), h.StartDaemon(on("eth0", plainProxy, exclude))
		d.Reload(on("eth1", plainProxy, exclude))

		check := api.AgentServiceCheck{TCP: oldIP + ":22", Interval: "1s"}
		require.NoError(h, newOwner(h).CheckRegister(&api.AgentCheckRegistration{Name: "legacy-ssh", AgentServiceCheck: check}))

		workload.WaitRequestOn(oldIP)
	})
}

func TestARegistrationThatChangesNothingStartsNoRoundAndStoresNothing(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		h.ServeHTTP(":8080")
		front := consul.StartFront()
		rest := []string{plainProxy, `sync_interval = "1h"`, block("consul", "address", front.Address)}
		daemon := h.StartDaemon(on("eth0", rest...))
		daemon.Reload(on("eth1", rest...))
		owner := newOwner(h)
		owner.register(web())
		daemon.Sync(1)
		owner.register(web())
		files, err := filepath.Glob(filepath.Join(daemon.StateDir, "records", "*.json"))
		require.NoError(h, err)
		require.NoError(h, os.Link(files[0], h.Path("record"))) // a second name keeps the inode from being used again
		front.Reset()

		for start := time.Now(); time.Since(start) < 1500*time.Millisecond; { // a round would come within a second
			owner.register(web())
		}

		require.False(h, slices.ContainsFunc(front.Requests(), func(r lab.Request) bool { return r.Path == "/v1/agent/services" }))
		before, _ := os.Stat(h.Path("record"))
		after, _ := os.Stat(files[0])
		require.True(h, os.SameFile(before, after))
	})
}
