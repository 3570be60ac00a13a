package plan

import (
	"encoding/json"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/consul/stored"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// currentAgent has web and a proxy that is named like its sidecar, as Consul 1.21 lists and stores them.
func currentAgent(t *testing.T, registeredAsSidecar bool) *Input {
	t.Helper()
	o := &consul.Snapshot{
		Info:      consul.Info{Version: "1.21.4"},
		DataDir:   "/opt/consul",
		Services:  map[string]definition.Service{},
		Persisted: stored.Definitions{Services: map[string]stored.Service{}},
	}
	for _, raw := range []string{
		`{"ID": "web", "Service": "web", "Address": "192.0.2.10", "Port": 8080}`,
		`{"ID": "web-sidecar-proxy", "Service": "web-sidecar-proxy", "Kind": "connect-proxy", "Address": "192.0.2.10", "Port": 21000,
		  "Proxy": {"DestinationServiceID": "web"}}`,
	} {
		var body definition.Body
		require.NoError(t, json.Unmarshal([]byte(raw), &body))
		s := definition.FromAgent(body, "")
		o.Services[s.ID], o.Persisted.Services[s.ID] = s, stored.Service{Service: s, IsSidecar: s.IsProxy() && registeredAsSidecar}
	}
	return &Input{Agent: o}
}

func TestACurrentAgentSaysWhichProxyIsASidecar(t *testing.T) {
	require.Len(t, currentAgent(t, true).observe(), 1)
	require.Len(t, currentAgent(t, false).observe(), 2)
}

func TestTheSidecarCheckThatACurrentAgentDoesNotStoreCanBeMoved(t *testing.T) {
	o := currentAgent(t, true)
	o.Agent.Checks = map[string][]consul.Check{"web-sidecar-proxy": {
		{CheckID: "service:web-sidecar-proxy:1", ServiceID: "web-sidecar-proxy", Name: "Connect Sidecar Listening", Type: "tcp"},
	}}
	s := o.observe()[ServiceKey("web")]
	require.Empty(t, s.undefinedChecks)
	require.Equal(t, "192.0.2.10:21000", s.have.Sidecar.Checks[0].Body["TCP"])
}

func TestASidecarIsRegisteredOnceAfterOurRestartBeforeItsCopyMayGo(t *testing.T) {
	w := newWorld(t)
	w.Agent = currentAgent(t, true).Agent
	w.Agent.Checks = map[string][]consul.Check{"web-sidecar-proxy": {{
		CheckID: "service:web-sidecar-proxy:1", ServiceID: "web-sidecar-proxy", Name: "Connect Sidecar Listening", Type: "tcp", Status: passing,
	}}}
	require.Empty(t, w.round().Due(), "after a start that was not ours")

	w.RestartedAt = w.Now
	w.wait(time.Second)
	result := w.round()
	require.Len(t, result.Due(), 1)
	write := result.Due()[0]
	require.True(t, write.Write.WithSidecar)
	require.True(t, w.Instances(result, ip(oldIP), w).List[1].MayFailLate)

	m, keep := write.AfterWrite(w.Memory[write.Key], Attempt{At: w.Now})
	w.remember(write.Key, m, keep)
	w.wait(time.Minute)
	result = w.round()
	require.Empty(t, result.Due())
	require.False(t, w.Instances(result, ip(oldIP), w).List[1].MayFailLate)
}

func TestACheckOutputGivesItsTarget(t *testing.T) {
	for output, want := range map[string]string{
		`HTTP GET http://192.0.2.10:8080/health: 200 OK Output: I am 198.51.100.1`: "192.0.2.10",
		`Get "http://user@[2001:db8::1]/": dial tcp: connection refused`:           "2001:db8::1",
		`dial tcp 192.0.2.100:22: connect: connection refused`:                     "192.0.2.100",
		`HTTP GET http://web.example/: 200 OK Output: I am 192.0.2.10`:             "",
	} {
		addr, _ := netip.ParseAddr(want)
		require.Equal(t, addr, targetIn(output), output)
	}
}
