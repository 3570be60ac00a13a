package definition_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/internal/definition"
)

func checkIDs(s definition.Service) (ids []string) {
	for _, c := range s.AllChecks() {
		ids = append(ids, c.ID)
	}
	return ids
}

func TestChecksGetTheIDsThatTheAgentGives(t *testing.T) {
	for raw, want := range map[string][]string{
		`{"Name": "web", "Check": {"TTL": "1s"}}`:                                                  {"service:web"},
		`{"Name": "web", "ID": "w1", "Check": {"TTL": ""}, "Checks": [{"TTL": "1s"}]}`:             {"service:w1"},
		`{"Name": "web", "Checks": [{"CheckID": "own"}, {"TTL": "2s"}], "Check": {"TTL": "1s"}}`:   {"service:web:1", "own", "service:web:3"},
		`{"Name": "web", "Check": null, "Connect": {"sidecar_service": {"Check": {"TTL": "1s"}}}}`: {"service:web-sidecar-proxy"},
	} {
		require.Equal(t, want, checkIDs(parse(t, raw).Definition("")), raw)
	}
}

func TestARequestThatCannotBeReadSafelyIsRefused(t *testing.T) {
	for raw, cause := range map[string]string{
		``:                           "EOF",
		`null`:                       "not a JSON object",
		`[]`:                         "array",
		`{"Port": 80}`:               "no name",
		strings.Repeat(`{"a":`, 1e5): "depth",

		`{"Name": "w", "Address": "a", "address": "b"}`:                                     "twice",
		`{"Name": "w", "Address": "a", "Addreſs": "b"}`:                                     "twice",
		`{"Name": "w", "Checks": [{"HTTP": "a", "http": "b"}]}`:                             "twice",
		`{"Name": "w", "Proxy": {"LocalServiceAddress": "a", "local_service_address": ""}}`: "twice",
		`{"Name": "w", "TaggedAddresses": {"lan": {"Address": "a", "ADDRESS": "b"}}}`:       "twice",
		`{"Name": "w", "Connect": {"SidecarService": {}, "sidecar_service": {}}}`:           "twice",
	} {
		_, err := definition.ParseServiceRequest([]byte(raw))
		require.ErrorContains(t, err, cause, "%.80s", raw)
	}
}

func TestTheUsersOwnKeysMayDifferOnlyInCase(t *testing.T) {
	s := parse(t, `{"Name": "w", "Meta": {"a": "1", "A": "2"}, "TaggedAddresses": {"x": {}, "X": {}}}`).Definition("")
	require.Equal(t, []string{"1", "2"}, []string{s.Meta()["a"], s.Meta()["A"]})
}

func TestASidecarWithNoAddressIsOnItsParents(t *testing.T) {
	s := parse(t, `{"Name": "web", "Address": "192.0.2.10", "Connect": {"SidecarService": {"Port": 21000}}}`).Definition("")
	sidecar := s.Fields()[1]
	require.True(t, sidecar.InSidecar())
	require.Equal(t, []any{"192.0.2.10", uint16(21000)}, []any{sidecar.Host, sidecar.Port})
}

func FuzzProxiedBody(f *testing.F) {
	f.Add(marshal(f, generator{rand.New(rand.NewPCG(1, 0)), "192.0.2.10", "192.0.2.10"}.service()))
	f.Add(`{"Name": "c", "ServiceID": "web", "TCP": "192.0.2.10:80"}`)
	f.Add(`{"Name": "w", "Address": "[192.0.2.10]", "Checks": [null, 1], "Proxy": [], "Connect": {"SidecarService": {}}} trailing`)
	f.Fuzz(func(t *testing.T, raw string) {
		for _, parse := range []func([]byte) (definition.Request, error){definition.ParseServiceRequest, definition.ParseCheckRequest} {
			request, err := parse([]byte(raw))
			if err != nil {
				continue
			}
			s := request.Definition("secret")
			to := placement(s, "192.0.2.10", "198.51.100.7")
			moved, err := request.Moved(to)
			require.NoError(t, err)
			again, err := parse(moved)
			require.NoError(t, err)
			require.Empty(t, placement(again.Definition(""), "192.0.2.10", "198.51.100.7"))
			require.True(t, s.Moved(to).Equal(again.Definition("secret")), "the request and its definition moved differently")
			require.NotEmpty(t, s.Calls(true, all))
		}
	})
}
