package definition_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/internal/definition"
)

func none(definition.Check) bool { return false }

func TestOnlyChosenChecksAreSentAndEachWithItsID(t *testing.T) {
	s := parse(t, `{"Name": "web", "Checks": [{"TTL": "5s"}, {"TCP": "a:1"}]}`).Definition("")

	calls := s.Calls(true, func(c definition.Check) bool { return !c.IsTTL() })

	require.Len(t, calls, 1)
	require.JSONEq(t, `{"ID": "web", "Name": "web", "Checks": [{"CheckID": "service:web:2", "TCP": "a:1"}]}`, marshal(t, calls[0].Body))
}

func TestACheckWithATokenOfItsOwnIsSentApart(t *testing.T) {
	check, err := definition.ParseCheckRequest([]byte(`{"Name": "ping", "ServiceID": "web", "TCP": "a:1"}`))
	require.NoError(t, err)
	s := parse(t, `{"Name": "web"}`).Definition("owner").With(check.Definition("monitor").Checks...)

	require.Equal(t, []definition.Call{
		{Path: "/v1/agent/service/register", Token: "owner", Body: definition.Body{"ID": "web", "Name": "web"}},
		{Path: "/v1/agent/check/register", Token: "monitor", Body: definition.Body{"ID": "ping", "Name": "ping", "ServiceID": "web", "TCP": "a:1"}},
	}, s.Calls(true, all))
}

func TestASidecarIsSentWithItsMostHarmlessCheck(t *testing.T) {
	s := parse(t, `{"Name": "web", "Connect": {"Native": false, "SidecarService": {"Token": "own", "Checks": [
		{"TTL": "5s"}, {"Args": ["true"]}, {"AliasService": "web"}]}}}`).Definition("owner")

	require.JSONEq(t, `{"ID": "web", "Name": "web", "Connect": {"Native": false, "SidecarService": {"Token": "own", "Checks": [
		{"CheckID": "service:web-sidecar-proxy:3", "AliasService": "web"}]}}}`, marshal(t, s.Calls(true, none)[0].Body))
	require.NotContains(t, marshal(t, s.Calls(false, none)[0].Body), "SidecarService")
}
