package registrar

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/internal/definition"
)

func TestDefinitionsComeBackFromMemoryWhole(t *testing.T) {
	for _, body := range []string{
		`{"Name": "web", "Port": 9007199254740993, "Unknown": {"a": [null, 1.50]}}`,
		`{"Name": "web", "Connect": {"SidecarService": {}}}`,
		`{"Name": "web", "Checks": [{"CheckID": "bare"}], "Connect": {"SidecarService": {"Token": "own"}}}`,
	} {
		request, err := definition.ParseServiceRequest([]byte(body))
		require.NoError(t, err)
		want := record{Proxied: true, Definition: new(request.Definition("token"))}

		var stored []byte
		before, err := New(Options{Save: func(memory []byte) error { stored = memory; return nil }})
		require.NoError(t, err)
		before.remember(before.entry(serviceKey("web")), want)
		require.NoError(t, before.save())

		after, err := New(Options{Memory: stored})
		require.NoError(t, err, body)
		require.Equal(t, want, after.entries[serviceKey("web")].record, body)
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
		_, err := New(Options{Memory: []byte(memory)})
		require.Error(t, err, memory)
		require.NotContains(t, err.Error(), "secret")
	}
}
