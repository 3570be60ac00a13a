package store

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/plan"
)

func TestDefinitionsComeBackFromMemoryWhole(t *testing.T) {
	for _, body := range []string{
		`{"Name": "web", "Port": 9007199254740993, "Unknown": {"a": [null, 1.50]}}`,
		`{"Name": "web", "Connect": {"SidecarService": {}}}`,
		`{"Name": "web", "Checks": [{"CheckID": "bare"}], "Connect": {"SidecarService": {"Token": "own"}}}`,
	} {
		request, err := definition.ParseServiceRequest([]byte(body))
		require.NoError(t, err)
		want := plan.Record{Proxied: true, Definition: new(request.Definition("token"))}

		var saved []byte
		before, err := Open(nil, Options{SaveWhole: func(memory []byte) error { saved = memory; return nil }})
		require.NoError(t, err)
		before.Update(plan.ServiceKey("web"), func(plan.Memory) (plan.Memory, bool) { return plan.Memory{Record: want}, true })
		require.NoError(t, before.Save())

		after, err := Open(saved, Options{})
		require.NoError(t, err, body)
		require.Equal(t, want, after.All()[plan.ServiceKey("web")].Record, body)
	}
}

func TestDamagedMemoryIsRefusedWithoutBeingQuoted(t *testing.T) {
	for _, memory := range []string{
		`{"records": {"service:web": {"definition": {"token": secret}}}}`,
		`{"bindings": {"default": null}}`,
		`{"bindings": {"default": {"known": {"secret": {}}}}}`,
		`{"records": {"secret": {"proxied": true}}}`,
		`{"records": {"service:web": {"definition": {"id": "web", "body": {}, "sidecar": {}}}}}`,
		`{"records": {"service:web": {"definition": {"id": "web", "checks": [{"id": "secret"}]}}}}`,
	} {
		_, err := Open([]byte(memory), Options{})
		require.Error(t, err, memory)
		require.NotContains(t, err.Error(), "secret")
	}
}

// The file was stored by the last release of version 1, with a service of every kind.
func TestNothingThatVersion1StoredIsLost(t *testing.T) {
	stored, err := os.ReadFile("testdata/version1.json")
	require.NoError(t, err)
	s, err := Open(stored, Options{})
	require.NoError(t, err)

	again := whole{common{History: s.Host().History, NomadUsesProxy: s.TrustsNomad()}, map[plan.Key]json.RawMessage{}}
	for k, m := range s.All() {
		again.Records[k] = encode(m.Record)
	}
	encoded, err := json.Marshal(again)
	require.NoError(t, err)
	require.JSONEq(t, string(stored), string(encoded))
}
