package registrar

import (
	"encoding/json"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/internal/agent"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/stored"
)

// currentAgent has web and a proxy that is named like its sidecar, as Consul 1.21 lists and stores them.
func currentAgent(t *testing.T, registeredAsSidecar bool) *observation {
	t.Helper()
	o := &observation{
		info:      agent.Info{Version: "1.21.4"},
		dataDir:   "/opt/consul",
		services:  map[string]definition.Service{},
		persisted: stored.Definitions{Services: map[string]stored.Service{}},
	}
	for _, raw := range []string{
		`{"ID": "web", "Service": "web", "Address": "192.0.2.10", "Port": 8080}`,
		`{"ID": "web-sidecar-proxy", "Service": "web-sidecar-proxy", "Kind": "connect-proxy", "Address": "192.0.2.10", "Port": 21000,
		  "Proxy": {"DestinationServiceID": "web"}}`,
	} {
		var body definition.Body
		require.NoError(t, json.Unmarshal([]byte(raw), &body))
		s := definition.FromAgent(body, "")
		o.services[s.ID], o.persisted.Services[s.ID] = s, stored.Service{Service: s, IsSidecar: s.IsProxy() && registeredAsSidecar}
	}
	return o
}

func noRecords(key) record { return record{} }

func TestACurrentAgentSaysWhichProxyIsASidecar(t *testing.T) {
	require.Len(t, currentAgent(t, true).subjects(noRecords), 1)
	require.Len(t, currentAgent(t, false).subjects(noRecords), 2)
}

func TestTheSidecarCheckThatACurrentAgentDoesNotStoreCanBeMoved(t *testing.T) {
	o := currentAgent(t, true)
	o.checks = map[string][]agent.Check{"web-sidecar-proxy": {
		{CheckID: "service:web-sidecar-proxy:1", ServiceID: "web-sidecar-proxy", Name: "Connect Sidecar Listening", Type: "tcp"},
	}}
	s := o.subjects(noRecords)[serviceKey("web")]
	require.Empty(t, s.blind)
	require.Equal(t, "192.0.2.10:21000", s.have.Sidecar.Checks[0].Body["TCP"])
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
