package definition_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// listed returns web as an agent lists it, with some fields replaced.
func listed(t *testing.T, fields string) (body definition.Body) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(`{"ID": "web", "Service": "web", "Tags": ["v1"], "Meta": {}, "Port": 80, "Address": "192.0.2.10",
		"TaggedAddresses": {"lan_ipv4": {"Address": "192.0.2.10", "Port": 80}}, "Weights": {"Passing": 1, "Warning": 1},
		"EnableTagOverride": false, "Datacenter": "dc1"`+fields+`}`), &body))
	return body
}

func TestADefinitionDescribesWhatTheAgentMakesOfIt(t *testing.T) {
	s := parse(t, `{"name": "web", "tags": ["v1"], "port": 80, "address": "192.0.2.10"}`).Definition("")
	for fields, want := range map[string]bool{
		``: true,
		`, "TaggedAddresses": {"consul-virtual": {"Address": "240.0.0.3", "Port": 80}}`: true,
		`, "TaggedAddresses": {"wan": {"Address": "203.0.113.9", "Port": 80}}`:          false,

		`, "Port": 81`:                              false,
		`, "Address": "192.0.2.11"`:                 false,
		`, "Tags": []`:                              false,
		`, "Meta": {"a": ""}`:                       false,
		`, "Weights": {"Passing": 1, "Warning": 0}`: false,
	} {
		require.Equal(t, want, s.Describes(definition.FromAgent(listed(t, fields), "")), fields)
	}
}

func TestNamedPortsAreListedWithAPortThatIsNeverSent(t *testing.T) {
	s := parse(t, `{"name": "web", "tags": ["v1"], "address": "192.0.2.10",
		"ports": [{"name": "admin", "port": 81}, {"name": "http", "port": 80, "default": true}]}`).Definition("")
	const ports = `, "Ports": [{"Name": "admin", "Port": %d, "Default": false}, {"Name": "http", "Port": 80, "Default": true}]`
	live := definition.FromAgent(listed(t, fmt.Sprintf(ports, 81)), "")

	require.True(t, s.Describes(live))
	require.False(t, s.Describes(definition.FromAgent(listed(t, fmt.Sprintf(ports, 82)), "")))
	require.NotContains(t, live.Body, "Port")
	require.Equal(t, []uint16{80, 81}, live.Fields()[0].Ports())
}

func TestShowGivesAnOwnerItsOwnAddress(t *testing.T) {
	body := listed(t, "")
	show := func(host string) bool {
		return definition.Show(body, false, func(definition.Field) string { return host })
	}

	require.False(t, show("192.0.2.10"))

	require.True(t, show("192.0.2.7"))
	require.Equal(t, listed(t, `, "Address": "192.0.2.7", "TaggedAddresses": {"lan_ipv4": {"Address": "192.0.2.7", "Port": 80}}`), body)

	require.True(t, show(""))
	require.Equal(t, listed(t, `, "Address": "", "TaggedAddresses": {}`), body)
}
