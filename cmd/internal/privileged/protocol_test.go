package privileged

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Each of these is refused before any file or unit is looked at. `make test-systemd` runs those that are not.
func TestOnlyAddressesAreTaken(t *testing.T) {
	for _, request := range []string{
		``,
		`{}`,
		`{"command": ["id"]}`,
		`{"write": {"advertise_addr": "10.1.0.77"}, "path": "elsewhere.json"}`,
		`{"write": {"advertise_addr": "10.1.0.77", "enable_script_checks": true}}`,
		`{"write": {"advertise_addr": "{{ GetPublicIP }}"}}`,
		`{"write": {"advertise_addr": "10.1.0.77", "retry_join": ["provider=none"]}}`,
		`{"write": {"advertise_addr": "10.1.0.77", "client_addr": "unix:///tmp/api"}}`,
		`{"write": {"client_addr": "` + strings.Repeat("10.1.0.77 ", maxRequest) + `"}}`,
	} {
		var answer strings.Builder

		require.NoError(t, Serve(t.Context(), strings.NewReader(request), &answer))

		require.Contains(t, answer.String(), `{"error":"not a request`, "%.100s", request)
	}
}
