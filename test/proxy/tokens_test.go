package proxy_test

import (
	"fmt"
	"net/http"
	"os"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// leastPolicy is all that readdress needs for services that others own.
const leastPolicy = `
	agent_prefix ""   { policy = "read" }
	node_prefix ""    { policy = "read" }
	service_prefix "" { policy = "read" }`

func mayWrite(service string) string { return fmt.Sprintf(`service %q { policy = "write" }`, service) }

func revoke(h *lab.Host, consul *lab.Consul, secret string) {
	h.Helper()
	token, _, err := consul.Client(secret).ACL().TokenReadSelf(nil)
	require.NoError(h, err)
	_, err = consul.API.ACL().TokenDelete(token.AccessorID, nil)
	require.NoError(h, err)
}

// waitInCatalog stands in for DNS, which ACLs close.
func waitInCatalog(h *lab.Host, consul *lab.Consul, name, address string) {
	h.Helper()
	h.Eventually(func(t require.TestingT) {
		instances, _, err := consul.API.Catalog().Service(name, "", nil)
		require.NoError(t, err)
		require.Len(t, instances, 1)
		require.Equal(t, address, instances[0].ServiceAddress)
	})
}

func TestACallerGetsNoMoreThanItsOwnTokenAllows(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h, lab.WithACL())
		privileged := block("consul", "token", consul.RootToken)
		daemon := h.StartDaemon(on("eth0", plainProxy, privileged))
		owner := ownerAt(h, proxyURL, h.Transport(), consul.Token(mayWrite("web")))
		owner.register(web())
		daemon.Reload(on("eth1", plainProxy, privileged))
		consul.WaitAddress("web", newIP)
		services, checks := consul.Services(), checkIDs(consul, "web")

		caller := newOwner(h)
		for _, token := range []string{"", consul.Token(mayWrite("db"))} {
			for _, call := range []struct{ method, path, body string }{
				{"PUT", registerService, `{"Name":"web","Address":"` + oldIP + `","Tags":["other"]}`},
				{"PUT", registerService + "?replace-existing-checks", `{"Name":"web","Address":"` + oldIP + `"}`},
				{"PUT", "/v1/agent/check/register", `{"Name":"other","ServiceID":"web","TTL":"1m"}`},
				{"PUT", "/v1/agent/check/deregister/web-http", ""},
				{"PUT", "/v1/agent/service/deregister/web", ""},
				{"PUT", "/v1/kv/colour", "blue"},
				{"GET", "/v1/agent/service/web", ""},
				{"GET", "/v1/agent/self", ""},
			} {
				got := caller.call(call.method, call.path, call.body, "X-Consul-Token", token)
				require.Equal(h, http.StatusForbidden, got.Status, "%s %s: %s", call.method, call.path, got.Body)
			}
			require.JSONEq(h, "{}", caller.call("GET", "/v1/agent/services", "", "X-Consul-Token", token).Body)
		}

		// A refused write must not come true with the next move, either.
		daemon.Reload(on("eth0", plainProxy, privileged))
		consul.WaitAddress("web", oldIP)
		require.Equal(h, services["web"].Tags, consul.Service("web").Tags)
		require.Equal(h, checks, checkIDs(consul, "web"))
	})
}

func TestAMoveUsesTheOwnersTokenHoweverItWasSent(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h, lab.WithACL())
		consul.HideDataDir()
		readOnly := block("consul", "token", consul.Token(leastPolicy))
		daemon := h.StartDaemon(on("eth0", plainProxy, readOnly))
		tokens := map[string]string{}
		register := func(name, query string, header ...string) {
			got := newOwner(h).call("PUT", registerService+query, `{"Name":"`+name+`","Address":"`+oldIP+`"}`, header...)
			require.Equal(h, http.StatusOK, got.Status, got.Body)
		}
		for _, name := range []string{"header", "bearer", "query"} {
			tokens[name] = consul.Token(mayWrite(name))
		}
		register("header", "", "X-Consul-Token", tokens["header"])
		register("bearer", "", "Authorization", "Bearer "+tokens["bearer"])
		register("query", "?token="+tokens["query"])

		daemon.Reload(on("eth1", plainProxy, readOnly))

		for name := range tokens {
			waitInCatalog(h, consul, name, newIP) // The agent syncs to the catalog with the same token.
		}
		consul.Kill()
		failure := newOwner(h).call("GET", "/v1/kv/colour?token="+tokens["query"], "")
		for _, token := range tokens {
			require.NotContains(h, daemon.Log()+daemon.CLI("status", "--json").Output()+failure.Body, token)
		}
		state, err := os.Stat(stateFile(daemon))
		require.NoError(h, err)
		require.Equal(h, os.FileMode(0o600), state.Mode())
	})
}

func TestAnOwnerWithANewTokenIsMadeToRegisterAgain(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h, lab.WithACL())
		privileged := block("consul", "token", consul.RootToken)
		daemon := h.StartDaemon(on("eth0", plainProxy, privileged))
		former := consul.Token(mayWrite("web"))
		ownerAt(h, proxyURL, h.Transport(), former).register(web())
		revoke(h, consul, former)
		owner := ownerAt(h, proxyURL, h.Transport(), consul.Token(mayWrite("web")))
		require.Contains(h, owner.view(), "web")

		daemon.Reload(on("eth1", plainProxy, privileged))
		daemon.WaitState("web", lab.Failed)
		require.Equal(h, oldIP, consul.Service("web").Address, "readdress's own token is no substitute")
		require.Equal(h, map[string]*api.AgentService{}, owner.view())

		owner.register(web())
		require.Equal(h, newIP, consul.Service("web").Address)
		require.Contains(h, owner.view(), "web")
		require.Equal(h, oldIP, owner.view()["web"].Address)
		daemon.WaitState("web", lab.Current)
	})
}
