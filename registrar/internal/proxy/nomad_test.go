package proxy

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestNomadIsSpottedByItsSync(t *testing.T) {
	// Each call is SECOND:CONNECTION:ROUTE.
	for calls, isNomad := range map[string]bool{
		"0:a:self 0:a:services 0:a:checks":                   true,
		"0:a:services 0:a:checks 30:a:services 30:a:checks":  true,
		"0:a:self 0:a:services 0:a:checks 50:a:services":     true,
		"0:a:self 0:a:services 0:a:checks 100:a:services":    false,
		"0:a:services 0:a:checks":                            false,
		"0:a:services 0:a:checks 10:a:services 10:a:checks":  false,
		"0:a:services 0:a:checks 30:b:services 30:b:checks":  false,
		"0:a:self 0:b:services 0:c:checks":                   false,
		"0:a:self 30:a:self 60:a:self":                       false,
		"0:a:services 30:a:services 60:a:services 90:a:self": false,
	} {
		var spotter nomadSpotter
		var spotted bool
		for call := range strings.FieldsSeq(calls) {
			part := strings.Split(call, ":")
			after, err := time.ParseDuration(part[0] + "s")
			require.NoError(t, err)
			spotted = spotter.spotsAt(goRequest(part[1], part[2]), time.Unix(0, 0).Add(after))
		}
		require.Equal(t, isNomad, spotted, calls)
	}
}

func TestSpotterFollowsABoundedNumberOfConnections(t *testing.T) {
	var spotter nomadSpotter
	for _, route := range []string{"self", "services", "checks"} {
		spotter.spots(goRequest("nomad", route))
	}
	for i := range 10 * maxTrails {
		spotter.spots(goRequest(fmt.Sprint(i), "self"))
	}
	require.LessOrEqual(t, len(spotter.trails), maxTrails)
	require.True(t, spotter.spots(goRequest("nomad", "services")))
}

func goRequest(connection, route string) *http.Request {
	req := httptest.NewRequest(http.MethodGet, "/v1/agent/"+route, nil)
	req.RemoteAddr = connection
	req.Header.Set("User-Agent", "Go-http-client/1.1")
	return req
}
