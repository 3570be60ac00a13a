package e2e

import (
	"io"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// listNoChecksUntil acts out a reload of Consul, in which the agent lists services without their checks.
// The real one takes too short a time to aim at.
func (s *site) listNoChecksUntil(ends func(*http.Request) bool) {
	var ended atomic.Bool
	s.Front.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if ends(r) {
			ended.Store(true)
		}
		if r.URL.Path == "/v1/agent/checks" && !ended.Load() {
			_, _ = io.WriteString(w, "{}")
		} else {
			agent.ServeHTTP(w, r)
		}
	})
}

func TestASidecarKeepsItsChecksWhenAMoveMeetsAReloadOfConsul(t *testing.T) {
	// A write waits in the agent until the reload is over.
	aWrite := func(r *http.Request) bool { return r.Method != http.MethodGet }
	theLastLook := func(r *http.Request) bool { return aWrite(r) || r.URL.Query().Has("filter") }
	stored := func(web *api.AgentServiceRegistration) func(*site) {
		return func(s *site) { s.Consul.Register(web) }
	}
	inFile := func(checks string) func(*site) {
		return func(s *site) {
			s.WriteFile(filepath.Join(s.Consul.ConfigDir, "web.hcl"),
				`service { name = "web", address = "192.0.2.10", port = 8080, connect { sidecar_service { port = 22000, checks = [`+checks+`] } } }`)
			s.Consul.Reload()
		}
	}
	for name, c := range map[string]struct {
		register func(*site)
		until    func(*http.Request) bool
	}{
		"stored, with the default checks":    {stored(withSidecar(onEth0, &api.AgentServiceRegistration{})), aWrite},
		"stored, with its own":               {stored(asNomadSends()), aWrite},
		"in a file, with the default checks": {inFile(""), theLastLook},
		"in a file, with its own":            {inFile(`{ name = "a", ttl = "1h" }, { name = "b", ttl = "1h" }`), theLastLook},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *site) {
				c.register(s)
				want := slices.Sorted(maps.Keys(s.Consul.Checks()))
				d := s.StartDaemon(s.withConfigDirs())
				d.WaitHealthy()
				s.listNoChecksUntil(c.until)

				s.Renumber(onEth0, fresh)

				s.Consul.WaitAddress(sidecarID, fresh)
				d.Sync(2)
				require.Equal(s, want, slices.Sorted(maps.Keys(s.Consul.Checks())))
			}, withConnect)
		})
	}
}

func TestASidecarWhoseOwnerRemovedItsChecksGetsNone(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(withSidecar(onEth0, &api.AgentServiceRegistration{}))
		for _, id := range []string{firstCheck, secondCheck} {
			require.NoError(s, s.Consul.API.Agent().CheckDeregister(id))
		}
		require.NoError(s, s.Consul.API.Agent().EnableServiceMaintenance(sidecarID, "upgrade"))
		d := s.StartDaemon(lab.UseEth0)

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress(sidecarID, fresh)
		d.Sync(2)
		require.Equal(s, []string{"_service_maintenance:" + sidecarID}, slices.Collect(maps.Keys(s.Consul.Checks())))
	}, lab.WithConfig("connect { enabled = true }\nenable_central_service_config = false")) // or the agent may add a check again by itself
}
