package proxy_test

import (
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestWhileConsulIsDownCallersAreToldSo(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		daemon := h.StartDaemon(on("eth0", plainProxy))
		owner := newOwner(h)
		owner.register(web())

		consul.Kill()
		daemon.Reload(on("eth1", plainProxy))
		for _, call := range []struct{ method, path, body string }{
			{"GET", "/v1/kv/colour", ""},
			{"GET", "/v1/agent/services", ""},
			{"PUT", registerService, `{"Name":"db","Address":"` + oldIP + `"}`},
			{"PUT", registerService + "?replace-existing-checks", `{"Name":"web","Address":"` + oldIP + `"}`},
			{"PUT", "/v1/agent/service/deregister/web", ""},
		} {
			got := owner.call(call.method, call.path, call.body)
			require.Equal(h, http.StatusBadGateway, got.Status, "%s %s", call.method, call.path)
			require.Contains(h, got.Body, "Consul")
			require.Contains(h, got.Body, lab.ConsulHTTP)
		}

		logged := daemon.WaitLogged("the proxy could not pass a call on", 1)
		require.Equal(h, []any{"warn", 502.0}, []any{logged["level"], logged["status"]})

		consul.Start()
		consul.WaitAddress("web", newIP)
		require.Equal(h, oldIP, owner.view()["web"].Address)
		require.Equal(h, []string{"web-http"}, checkIDs(consul, "web"), "what failed has not happened since")
		require.NotContains(h, consul.Services(), "db")
	})
}

func TestAProxyPointedAtItselfSaysSo(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", oldIP+"/24")
		daemon := h.NewDaemon(on("eth0", plainProxy))
		daemon.Env = []string{"CONSUL_HTTP_ADDR=localhost:8550"} // as on a host where every tool uses the proxy
		daemon.Start()

		require.Equal(h, http.StatusLoopDetected, newOwner(h).call("GET", "/v1/status/leader", "").Status)
		daemon.WaitProblem("agent_unreachable")
	})
}

func TestABlockingQueryOutlastsEveryReload(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		front := consul.StartFront()
		viaFront := block("consul", "address", front.Address)
		daemon := h.StartDaemon(on("eth0", plainProxy, viaFront))
		// Go retries only on a reused connection, which would hide a dropped query.
		transport := h.Transport()
		transport.DisableKeepAlives = true
		client, err := api.NewClient(&api.Config{Address: proxyURL, HttpClient: &http.Client{Transport: transport}})
		require.NoError(h, err)
		_, absent, err := client.KV().Get("colour", nil)
		require.NoError(h, err)
		watch := inBackground(func() (*api.KVPair, error) {
			pair, _, err := client.KV().Get("colour", &api.QueryOptions{WaitIndex: absent.LastIndex, WaitTime: time.Hour})
			return pair, err
		})
		waitForQuery(h, front, "index=")

		daemon.Reload(on("eth1", plainProxy, viaFront))
		daemon.SIGHUP("not a config")
		daemon.WaitLogged("config refused", 1)
		daemon.Reload(on("eth1", plainProxy))
		daemon.Reload(on("eth1", block("proxy", "listen", "127.0.0.1:8551")))
		ownerAt(h, "http://127.0.0.1:8551", h.Transport(), "").put("/v1/kv/colour", "blue")

		require.Equal(h, "blue", string(watch.wait(h).Value))
		_, err = newOwner(h).Services()
		require.ErrorContains(h, err, "connection refused", "the former port takes no new callers")
	})
}

func TestAReloadTakesANewCertificate(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		twoLinks(h)
		former, next := h.NewCA("former"), h.NewCA("next")
		daemon := h.StartDaemon(on("eth0", tlsProxy(former)))
		connected := ownerAt(h, tlsProxyURL, overTLS(h, former.ClientConfig()), "")
		connected.register(web())

		daemon.Reload(on("eth0", tlsProxy(next)))

		require.Contains(h, ownerAt(h, tlsProxyURL, overTLS(h, next.ClientConfig()), "").view(), "web")
		require.Contains(h, connected.view(), "web", "only its old connection can serve this caller")
	})
}

func TestABadStartStillServesThePort(t *testing.T) {
	for name, start := range map[string]struct {
		spoil     func(h *lab.Host, daemon *lab.Daemon)
		problem   string
		ownerSees string // with its memory gone, the proxy has only the truth to show
	}{
		"broken config": {
			func(_ *lab.Host, d *lab.Daemon) { d.WriteConfig("proxy {") }, "config", oldIP,
		},
		"missing config": {
			func(h *lab.Host, d *lab.Daemon) { require.NoError(h, os.Remove(d.ConfigPath)) }, "config", oldIP,
		},
		"missing token file": {
			func(h *lab.Host, d *lab.Daemon) {
				d.WriteConfig(on("eth1", plainProxy, block("consul", "token_file", h.Path("missing"))))
			}, "config", oldIP,
		},
		"unreadable state": {
			func(h *lab.Host, d *lab.Daemon) {
				require.NoError(h, os.Remove(stateFile(d)))
				require.NoError(h, os.Mkdir(stateFile(d), 0o500))
			}, "state", newIP,
		},
		"corrupt state": {
			func(h *lab.Host, d *lab.Daemon) { h.WriteFile(stateFile(d), `{"version":`) }, "state", oldIP,
		},
		"state of a newer version": {
			func(h *lab.Host, d *lab.Daemon) { h.WriteFile(stateFile(d), `{"version":99}`) }, "state", newIP,
		},
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(h *lab.Host) {
				consul, _ := twoLinks(h)
				daemon := h.StartDaemon(on("eth0", plainProxy))
				daemon.Reload(on("eth1", plainProxy))
				owner := newOwner(h)
				owner.register(web())
				daemon.Stop()

				start.spoil(h, daemon)
				daemon.Start()

				require.Equal(h, start.ownerSees, owner.view()["web"].Address)
				owner.put("/v1/kv/colour", "blue")
				owner.put(registerService, `{"Name":"db","Address":"`+newIP+`"}`)
				daemon.WaitProblem(start.problem)
				require.Equal(h, 2, daemon.Status().Exit)
				require.Contains(h, daemon.Log(), `"msg":"problem","code":"`+start.problem)
				require.Equal(h, newIP, consul.Service("web").Address)
			})
		})
	}
}
