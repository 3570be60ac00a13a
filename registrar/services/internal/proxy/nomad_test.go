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

func TestHowMuchACallerResemblesNomad(t *testing.T) {
	// Each call is SECOND:CONNECTION:ROUTE.
	const twoSyncs = "0:a:services 0:a:checks 30:a:services 30:a:checks"
	for calls, want := range map[string]resemblance{
		"0:a:self 0:a:services":                             mayBeNomad,
		"0:a:self 0:a:services 0:a:checks":                  mayBeNomad,
		twoSyncs:                                            likelyNomad,
		twoSyncs + " 80:a:services":                         likelyNomad,
		twoSyncs + " 130:a:services":                        unlike,
		"0:a:services 0:a:checks 10:a:services 10:a:checks": mayBeNomad,
		"0:a:services 0:a:checks 30:b:services 30:b:checks": mayBeNomad,
		"0:a:self 0:b:services":                             unlike,
		"0:a:services 30:a:services 60:a:services":          unlike,
	} {
		var spotter nomadSpotter
		var got resemblance
		for call := range strings.FieldsSeq(calls) {
			part := strings.Split(call, ":")
			after, err := time.ParseDuration(part[0] + "s")
			require.NoError(t, err)
			got = spotter.note(goRequest(part[1], part[2]), time.Unix(0, 0).Add(after))
		}
		require.Equal(t, want, got, calls)
	}
}

func TestAConnectionThatNomadHasRegisteredOnNeedsNoPace(t *testing.T) {
	var spotter nomadSpotter
	now := time.Now()
	spotter.registered(connectionOf(goRequest("nomad", "service/register")), now)
	for _, after := range []time.Duration{time.Second, 45 * time.Second, 100 * time.Second} {
		require.Equal(t, likelyNomad, spotter.note(goRequest("nomad", "services"), now.Add(after)))
		require.Equal(t, unlike, spotter.note(goRequest("other", "services"), now.Add(after)))
	}
}

func TestSpotterFollowsABoundedNumberOfConnections(t *testing.T) {
	var spotter nomadSpotter
	now := time.Now()
	for _, route := range []string{"self", "services", "checks"} {
		spotter.note(goRequest("nomad", route), now)
	}
	for i := range 10 * maxTrails {
		spotter.note(goRequest(fmt.Sprint(i), "self"), now)
	}
	require.LessOrEqual(t, len(spotter.trails), maxTrails)
	require.Equal(t, mayBeNomad, spotter.note(goRequest("nomad", "services"), now))
}

func goRequest(connection, route string) *http.Request {
	req := httptest.NewRequest(http.MethodGet, "/v1/agent/"+route, nil)
	req.RemoteAddr = connection
	req.Header.Set("User-Agent", "Go-http-client/1.1")
	return req
}
