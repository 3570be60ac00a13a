package definition_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/internal/definition"
)

func fromConfig(t *testing.T, raw string) definition.Service {
	t.Helper()
	s, err := definition.FromConfig([]byte(raw))
	require.NoError(t, err)
	return s
}

func TestAConfigIsRespelledButTheUsersKeysAreNot(t *testing.T) {
	s := fromConfig(t, `{"name": "web", "token": "secret", "meta": [{"Build_ID": "7"}],
		"tagged_addresses": [{"lan_ipv4": [{"address": "a", "port": 1}]}],
		"check": [{"id": "c", "success_before_passing": 2, "header": [{"X_Probe": ["a"]}]}]}`)

	call := s.Calls(true, all)[0]

	require.Equal(t, "secret", call.Token)
	require.JSONEq(t, `{"ID": "web", "name": "web", "meta": {"Build_ID": "7"},
		"taggedaddresses": {"lan_ipv4": {"address": "a", "port": 1}},
		"Checks": [{"CheckID": "c", "successbeforepassing": 2, "header": {"X_Probe": ["a"]}}]}`, marshal(t, call.Body))
}

func TestAFilesSingleCheckIsNumberedLast(t *testing.T) {
	s := fromConfig(t, `{"name": "web", "check": {"ttl": "1s"}, "checks": [{"tcp": "a:1"}]}`)
	last, _ := s.Check("service:web:2")
	require.True(t, last.IsTTL())

	for range 20 { // in any order of a map
		require.Equal(t, []string{"service:web"}, checkIDs(fromConfig(t, `{"name": "web", "check": {"ttl": "1s"}, "checks": []}`)))
	}
}

func TestAWeightThatAFileLeavesOutIsOne(t *testing.T) {
	for weights, want := range map[string]string{
		`{"passing": 5}`: `{"passing": 5, "Warning": 1}`,
		`{"warning": 0}`: `{"Passing": 1, "warning": 0}`,
	} {
		require.JSONEq(t, want, marshal(t, fromConfig(t, `{"name": "web", "weights": `+weights+`}`).Body["weights"]))
	}
}

func TestExpandedReachesEveryStringOfACopy(t *testing.T) {
	const template = `{"name": "web", "tags": ["@"], "connect": {"sidecar_service": {"checks": [{"args": ["ping", "@"]}]}}}`
	s := fromConfig(t, template)

	require.Equal(t, fromConfig(t, strings.ReplaceAll(template, "@", "::1")), s.Expanded(strings.NewReplacer("@", "::1")))
	require.Equal(t, fromConfig(t, template), s)
}

func TestOnlyAServiceWithNowhereToBeGetsTheDefaultAddress(t *testing.T) {
	for fields, want := range map[string]string{`"port": 1`: "::1", `"address": "own"`: "own", `"socket_path": "/run/web"`: ""} {
		require.Equal(t, want, fromConfig(t, `{"name": "web", `+fields+`}`).WithDefaultAddress("::1").Address())
	}
}
