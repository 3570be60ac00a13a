package store

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/internal/plan"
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

		var saved Saved
		before := Open(Saved{}, Options{Save: func(changes Saved) error { saved = changes; return nil }})
		before.Update(plan.ServiceKey("web"), func(plan.Memory) (plan.Memory, bool) { return plan.Memory{Record: want}, true })
		require.NoError(t, before.Save())

		after := Open(saved, Options{})
		require.Equal(t, want, after.All()[plan.ServiceKey("web")].Record, body)
	}
}

func TestADamagedRecordIsLeftOutAlone(t *testing.T) {
	for key, record := range map[string]string{
		"service:a": `{"definition": {"token": secret}}`,
		"unknown":   `{"proxied": true}`,
		"service:b": `{"definition": {"id": "b", "body": {}, "sidecar": {}}}`,
		"service:c": `{"definition": {"id": "c", "checks": [{"id": "x"}]}}`,
		"service:d": `{"ties": {"Address": {"at": "10.0.0.x"}}}`,
	} {
		saved := Saved{Records: map[string]json.RawMessage{key: []byte(record), "service:whole": []byte(`{"proxied": true}`)}}

		isCommonDamaged, keys := saved.Damaged()

		require.False(t, isCommonDamaged)
		require.Equal(t, []string{key}, keys)
		require.Len(t, Open(saved, Options{}).All(), 1)
	}
}

// The file was stored by the last release of version 1, with a service of every kind.
func TestNothingThatVersion1StoredOfAServiceIsLost(t *testing.T) {
	stored, err := os.ReadFile("testdata/version1.json")
	require.NoError(t, err)
	var old struct{ Records map[string]json.RawMessage }
	require.NoError(t, json.Unmarshal(stored, &old))

	s := Open(Saved{stored, old.Records}, Options{})

	require.True(t, s.TrustsNomad())
	require.Len(t, s.All(), len(old.Records))
	for k, m := range s.All() {
		require.JSONEq(t, string(old.Records[string(k)]), string(encode(m.Record)))
	}
}
