package stored_test

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/consul/stored"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// The files here, and the schema below, follow the source of Consul 1.21. No
// agent of that version has written or received them.
const current = "testdata/consul-1.21/"

// accepted gives the keys that 1.21 takes in each kind of object. It ignores
// case, and refuses any other key. "Key:kind" holds objects of that kind.
var accepted = map[string]string{
	"/v1/agent/service/register": "ID " + serviceKeys,
	"/v1/agent/check/register":   "ID ServiceID Token " + checkKeys,

	"sidecar":  serviceKeys,
	"check":    "CheckID " + checkKeys,
	"weights":  "Passing Warning",
	"locality": "Region Zone",
	"connect":  "Native SidecarService:sidecar",
	"proxy": `DestinationServiceName DestinationServiceID LocalServiceAddress LocalServicePort LocalServiceSocketPath Mode Config
		Upstreams:upstream MeshGateway:gateway Expose:expose TransparentProxy:transparent AccessLogs:logs EnvoyExtensions:extension`,
	"upstream": `DestinationType DestinationNamespace DestinationPartition DestinationPeer DestinationName Datacenter
		LocalBindAddress LocalBindPort LocalBindSocketPath LocalBindSocketMode Config MeshGateway:gateway`,
	"gateway":     "Mode",
	"expose":      "Checks Paths:path",
	"path":        "ListenerPort Path LocalPathPort Protocol ParsedFromCheck",
	"transparent": "OutboundListenerPort DialedDirectly",
	"logs":        "Enabled DisableListenerLogs Type Path JSONFormat TextFormat",
	"extension":   "Name Required Arguments ConsulVersion EnvoyVersion",
}

const (
	serviceKeys = `Kind Name Tags Address TaggedAddresses Meta Port SocketPath Token EnableTagOverride
		Check:check Checks:check Weights:weights Locality:locality Proxy:proxy Connect:connect`
	checkKeys = `Name Status Notes ScriptArgs Args HTTP H2PING H2PingUseTLS Header Method Body DisableRedirects TCP TCPUseTLS UDP
		Interval AliasNode AliasService DockerContainerID Shell GRPC GRPCUseTLS OSService TLSServerName TLSSkipVerify Timeout TTL
		SuccessBeforePassing FailuresBeforeWarning FailuresBeforeCritical DeregisterCriticalServiceAfter OutputMaxSize`
)

// refused returns the keys in value that 1.21 does not take.
func refused(kind string, value any) (keys []string) {
	if list, ok := value.([]any); ok {
		for _, item := range list {
			keys = append(keys, refused(kind, item)...)
		}
		return keys
	}
	kinds := map[string]string{}
	for entry := range strings.FieldsSeq(accepted[kind]) {
		key, inner, _ := strings.Cut(entry, ":")
		kinds[strings.ToLower(key)] = inner
	}
	for key, child := range value.(map[string]any) {
		if inner, known := kinds[strings.ToLower(key)]; !known {
			keys = append(keys, kind+"."+key)
		} else if inner != "" {
			keys = append(keys, refused(inner, child)...)
		}
	}
	return keys
}

// moveAll returns the writes that take all that was found to another address.
func moveAll(found stored.Definitions) (calls []definition.Call) {
	var checks []definition.Check
	for _, id := range slices.Sorted(maps.Keys(found.Checks)) {
		checks = append(checks, found.Checks[id].Check)
	}
	var units []definition.Service
	for _, id := range slices.Sorted(maps.Keys(found.Services)) {
		s := found.Services[id]
		if sidecar := found.Services[id+definition.SidecarSuffix]; sidecar.IsSidecar {
			s.Sidecar = &sidecar.Service
		}
		if !s.IsSidecar {
			units = append(units, s.Service)
		}
	}
	for _, s := range append(units, definition.Service{}) { // the last is the node
		s = s.With(checks...)
		to := definition.Placement{}
		for _, field := range s.Fields() {
			if field.Host == "192.0.2.10" {
				to[field.Path] = "198.51.100.7"
			}
		}
		calls = append(calls, s.Moved(to).Calls(true, func(definition.Check) bool { return true })...)
	}
	return calls
}

func TestACurrentAgentGetsBackEveryFieldAndNoneThatItRefuses(t *testing.T) {
	for source, found := range map[string]stored.Definitions{
		"data":   new(stored.DataDir).Read(current+"data", ""),
		"config": new(stored.ConfigDirs).Read([]string{current + "config"}, "").Definitions,
	} {
		t.Run(source, func(t *testing.T) {
			require.NoError(t, found.Err)
			sent, err := json.Marshal(moveAll(found))
			require.NoError(t, err)

			want, err := os.ReadFile(current + "sent/" + source + ".json")
			require.NoError(t, err)
			require.JSONEq(t, string(want), string(sent))

			var calls []definition.Call
			require.NoError(t, json.Unmarshal(sent, &calls))
			for _, call := range calls {
				require.Empty(t, refused(call.Path, map[string]any(call.Body)))
			}
		})
	}
}

func TestACurrentAgentWouldRefuseItsOwnFile(t *testing.T) {
	raw, err := os.ReadFile(current + "data/services/edge")
	require.NoError(t, err)
	var file struct{ Service any }
	require.NoError(t, json.Unmarshal(raw, &file))

	require.Len(t, refused("/v1/agent/service/register", file.Service), 4, "Service, PeerName and the two indexes")
}
