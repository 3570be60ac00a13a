package proxy_test

import (
	"bufio"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// Each call is a read, or a write that changes nothing when it is repeated.
var repeatableCalls = []struct {
	method, path, body string
	status             int
}{
	{"PUT", "/v1/kv/app/colour", "blue", 200},
	{"PUT", "/v1/kv/app/colour?cas=1", "red", 200},
	{"PUT", "/v1/kv/app/a%20b%2Fc%3F%25;%C3%A9", "\x00\xff", 200},
	{"PUT", "/v1/kv/app/long", strings.Repeat("long enough for gzip ", 200), 200},
	{"PUT", "/v1/kv/v1/agent/service/register", `{"Name":"web","Address":"` + oldIP + `"}`, 200},
	{"GET", "/v1/kv/v1/agent/service/register?raw", "", 200},
	{"GET", "/v1/kv/app/a%20b%2Fc%3F%25;%C3%A9?raw", "", 200},
	{"GET", "/v1/kv/app/?recurse&pretty", "", 200},
	{"GET", "/v1/kv/?keys&separator=%2F&stale", "", 200},
	{"GET", "/v1/kv/app/colour?index=1", "", 200},
	{"GET", "/v1/kv/app/colour?index=999999&wait=50ms", "", 200},
	{"GET", "/v1/kv/app//colour", "", 301},
	{"GET", "/v1/kv/missing", "", 404},
	{"DELETE", "/v1/kv/missing", "", 200},
	{"PUT", "/v1/txn", `[{"KV":{"Verb":"get","Key":"app/colour"}}]`, 200},
	{"PUT", "/v1/txn", `[{"KV":{"Verb":"get","Key":"missing"}}]`, 409},

	{"GET", "/v1/session/list", "", 200},
	{"GET", "/v1/session/info/SESSION", "", 200},
	{"PUT", "/v1/session/renew/SESSION", "", 200},
	{"PUT", "/v1/kv/lock?acquire=SESSION", "", 200},
	{"PUT", "/v1/session/renew/00000000-0000-0000-0000-000000000000", "", 404},

	{"GET", "/v1/catalog/nodes", "", 200},
	{"GET", "/v1/catalog/services?consistent", "", 200},
	{"GET", "/v1/catalog/service/web?tag=v1", "", 200},
	{"GET", "/v1/health/service/web?filter=Service.Port%3D%3D8080", "", 200},
	{"GET", "/v1/health/state/any?index=999999&wait=50ms", "", 200},
	{"GET", "/v1/status/leader", "", 200},
	{"GET", "/v1/agent/members", "", 200},
	{"GET", "/v1/agent/checks", "", 200},
	{"GET", "/v1/agent/service/consul-is-not-local", "", 404},
	{"GET", "/v1/agent/services?filter=Port%3D%3D1", "", 200},

	{"GET", "/v1/agent/services?filter=nonsense", "", 500},
	{"GET", "/v1/catalog/nodes?wait=soon", "", 400},
	{"GET", "/v1/catalog/nodes?dc=nowhere", "", 500},
	{"GET", "/v1/acl/tokens", "", 401},
	{"GET", "/nowhere", "", 404},
	{"OPTIONS", registerService, "", 200},
	{"GET", registerService, "", 405},
	{"POST", registerService, `{"Name":"web"}`, 405},
	{"PUT", registerService, "", 400},
	{"PUT", registerService, `{"Name":`, 400},
	{"PUT", registerService, `["web"]`, 400},
	{"PUT", registerService, `{"Address":"` + oldIP + `"}`, 400},
	{"PUT", registerService, `{"Name":"db","Address":7}`, 400},
	{"PUT", registerService, `{"Name":"db","Address":"` + oldIP + `","Colour":"blue"}`, 400},
	{"PUT", registerService, `{"Name":"db","Address":"` + oldIP + `","Check":{"TCP":"` + oldIP + `:1"}}`, 400},
	{"PUT", "/v1/agent/check/register", `{"TTL":"1m"}`, 400},
	{"PUT", "/v1/agent/check/register", `{"Name":"orphan","ServiceID":"db","TTL":"1m"}`, byVersion},
	{"PUT", "/v1/agent/service/deregister/db", "", byVersion},
	{"PUT", "/v1/agent/check/deregister/orphan", "", byVersion},
	{"PUT", "/v1/agent/service/maintenance/db?enable=true", "", 404},
}

// byVersion is the status of a call about an unknown ID: 404 on a current Consul, and 200 or 500 on 1.7.
const byVersion = 0

func TestTheProxyAnswersAsTheAgentDoes(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		daemon := h.StartDaemon(on("eth0", plainProxy))
		daemon.Reload(on("eth1", plainProxy))
		proxied, direct := verbatim(h, proxyURL), verbatim(h, consul.URL)
		proxied.put(registerService, `{"Name":"web","Address":"`+oldIP+`","Port":8080,"Tags":["v1"],"Check":{"TTL":"1h","Status":"passing"}}`)
		consul.WaitDNS("web", newIP)
		var session struct{ ID string }
		require.NoError(h, json.Unmarshal([]byte(proxied.call("PUT", "/v1/session/create", `{"TTL":"1h"}`).Body), &session))

		for _, call := range repeatableCalls {
			path := strings.ReplaceAll(call.path, "SESSION", session.ID)
			for _, encoding := range []string{"identity", "gzip"} {
				got := proxied.call(call.method, path, call.body, "Accept-Encoding", encoding)
				want := direct.call(call.method, path, call.body, "Accept-Encoding", encoding)
				got.Header.Del("Date")
				want.Header.Del("Date")
				if call.status != byVersion {
					assert.Equal(h, call.status, want.Status, "%s %s: %s", call.method, path, want.Body)
				}
				assert.Equal(h, want, got, "%s %s %.40s (%s)", call.method, path, call.body, encoding)
			}
		}

		require.Equal(h, "gzip", proxied.call("GET", "/v1/kv/app/long", "", "Accept-Encoding", "gzip").Header.Get("Content-Encoding"))
		require.Len(h, daemon.Status().Services, 1, "a refused registration leaves no trace")
	})
}

// verbatim returns a caller that neither follows redirects nor unpacks answers.
func verbatim(h *lab.Host, url string) *owner {
	transport := h.Transport()
	transport.DisableCompression = true
	caller := ownerAt(h, url, transport, "")
	caller.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return caller
}

func TestAStreamArrivesAsItIsWritten(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		h.StartDaemon(on("eth0", plainProxy))
		response, err := h.HTTPClient().Get(proxyURL + "/v1/agent/monitor?loglevel=info")
		require.NoError(h, err)
		defer response.Body.Close()

		line := inBackground(func() (string, error) {
			for log := bufio.NewReader(response.Body); ; {
				if line, err := log.ReadString('\n'); err != nil || strings.Contains(line, "maintenance mode") {
					return line, err
				}
			}
		})
		require.NoError(h, consul.API.Agent().EnableNodeMaintenance("repairs"))

		require.Contains(h, line.wait(h), "Node entered maintenance mode")
	})
}

// consulCLI runs a consul command against plainProxy, and returns its output.
func consulCLI(h *lab.Host, args ...string) string {
	h.Helper()
	cmd := h.Command(h.Tool("consul"), args...)
	cmd.Env = append(cmd.Env, "CONSUL_HTTP_ADDR="+proxyAddress)
	result := h.Exec(cmd)
	require.Zero(h, result.Exit, "consul %v: %s", args, result.Output())
	return result.Stdout
}

func TestTheConsulCLIWorksThroughTheProxy(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		daemon := h.StartDaemon(on("eth0", plainProxy))
		daemon.Reload(on("eth1", plainProxy))

		consulCLI(h, "services", "register", "-name=web", "-address="+oldIP, "-port=8080")
		consul.WaitDNS("web", newIP)
		require.Contains(h, consulCLI(h, "catalog", "services"), "web")
		require.Contains(h, consulCLI(h, "watch", "-type=service", "-service=web"), newIP)
		consulCLI(h, "services", "deregister", "-id=web")
		require.Empty(h, consul.Services())

		consulCLI(h, "kv", "put", "colour", "blue")
		consulCLI(h, "snapshot", "save", "backup.snap")
		consulCLI(h, "kv", "put", "colour", "red")
		consulCLI(h, "snapshot", "restore", "backup.snap")
		require.Equal(h, "blue\n", consulCLI(h, "kv", "get", "colour"))

		require.Contains(h, consulCLI(h, "lock", "locks/one", "echo locked"), "locked")
		require.Contains(h, consulCLI(h, "members"), h.Name)
	})
}
