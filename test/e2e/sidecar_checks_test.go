package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

const (
	firstCheck, secondCheck = "service:" + sidecarID + ":1", "service:" + sidecarID + ":2"
	proxyAt                 = "127.0.0.1:8550"
	withProxy               = `proxy { listen = "` + proxyAt + `" }` + "\n"
)

// asNomadSends returns a service whose sidecar has the agent's two default checks in the other order.
func asNomadSends() *api.AgentServiceRegistration {
	return withSidecar(onEth0, &api.AgentServiceRegistration{Port: 22000, Checks: api.AgentServiceChecks{
		{Name: "Connect Sidecar Aliasing web", AliasService: "web"},
		{Name: "Connect Sidecar Listening", TCP: onEth0 + ":22000", Interval: "1s"},
	}})
}

// reloadAsACurrentAgent reloads Consul. A current one then gives a stored sidecar the default checks,
// and stores neither. With one that does not, it does the same by hand, while the daemon can't see.
func (s *site) reloadAsACurrentAgent(d *lab.Daemon) (interval time.Duration) {
	s.Helper()
	d.Pause()
	defer d.Resume()
	s.Consul.Reload()
	if first := s.Consul.Checks()[firstCheck]; first != nil && first.Name == "Connect Sidecar Listening" {
		return 10 * time.Second
	}
	agent, sidecar := s.Consul.API.Agent(), s.Consul.Service(sidecarID)
	for _, c := range []*api.AgentCheckRegistration{
		{ID: firstCheck, Name: "Connect Sidecar Listening", AgentServiceCheck: api.AgentServiceCheck{TCP: sidecar.Address + ":22000", Interval: "1s"}},
		{ID: secondCheck, Name: "Connect Sidecar Aliasing web", AgentServiceCheck: api.AgentServiceCheck{AliasService: "web"}},
	} {
		_ = agent.CheckDeregister(c.ID) // which stops its checker, if there is one
		c.ServiceID = sidecarID
		require.NoError(s, agent.CheckRegister(c))
	}
	files, err := filepath.Glob(filepath.Join(s.Consul.DataDir, "checks", "*"))
	require.NoError(s, err)
	for _, file := range files {
		if raw, _ := os.ReadFile(file); strings.Contains(string(raw), `"`+firstCheck) || strings.Contains(string(raw), `"`+secondCheck) {
			require.NoError(s, os.Remove(file))
		}
	}
	return time.Second
}

// requireSidecarIsCheckedOnlyOnEth1 watches for longer than the interval of any checker that may be left on eth0.
func (s *site) requireSidecarIsCheckedOnlyOnEth1(d *lab.Daemon, sidecar *lab.Workload, interval time.Duration) {
	s.Helper()
	s.Consul.WaitAddress(sidecarID, onEth1)
	sidecar.WaitRequestOn(onEth1)
	d.WaitHealthy()
	sidecar.Reset()
	began := time.Now()
	s.WaitFor("an interval of checks", func() bool {
		seen := sidecar.Requests()
		return len(seen) > 0 && seen[len(seen)-1].Time.Sub(began) > interval+time.Second
	})
	for _, r := range sidecar.Requests() {
		require.Equal(s, onEth1, r.Local)
	}
	s.Eth0.Remove(onEth0 + "/24")
	for id := range s.Consul.Checks() {
		s.Consul.WaitCheck(id, api.HealthPassing)
	}
}

func TestASidecarWithItsOwnChecksStaysInTheMeshAfterAReload(t *testing.T) {
	for name, c := range map[string]struct{ proxied, again bool }{
		"adopted": {}, "adopted, and registered again": {again: true},
		"proxied": {proxied: true}, "proxied, and registered again": {proxied: true, again: true},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *site) {
				sidecar, d, address := s.ServeTCP(":22000"), s.StartDaemon(lab.UseEth0+withProxy), s.Consul.URL
				if c.proxied {
					address = proxyAt
				}
				owner, err := api.NewClient(&api.Config{Address: address})
				require.NoError(s, err)
				require.NoError(s, owner.Agent().ServiceRegister(asNomadSends()))
				interval := s.reloadAsACurrentAgent(d)
				if d.Sync(1); c.again {
					require.NoError(s, owner.Agent().ServiceRegister(asNomadSends()))
				}

				d.Reload(lab.UseEth1 + withProxy)

				s.requireSidecarIsCheckedOnlyOnEth1(d, sidecar, interval)
				require.Len(s, s.Consul.Checks(), 2)
			}, withConnect)
		})
	}
}

func TestAStrayCheckerThatWasNeverSeenToStartIsStopped(t *testing.T) {
	run(t, func(s *site) {
		sidecar, defaultOrder := s.ServeTCP(":22000"), asNomadSends()
		slices.Reverse(defaultOrder.Connect.SidecarService.Checks)
		s.Consul.Register(defaultOrder, asNomadSends())
		d := s.StartDaemon(lab.UseEth0)

		d.Reload(lab.UseEth1)

		s.WaitFor("the check to be removed", func() bool { return slices.Contains(s.written(), "/v1/agent/check/deregister/"+firstCheck) })
		s.requireSidecarIsCheckedOnlyOnEth1(d, sidecar, time.Second)
	}, withConnect)
}

func TestADeclaredSidecarGetsItsOwnChecksBackAfterAReload(t *testing.T) {
	const listening = `{ name = "own", tcp = "${address}:22000", interval = "1s" }`
	for name, checks := range map[string][]string{"alias first": {`{ name = "alias", alias_service = "web" }`, listening}, "only one": {listening}} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *site) {
				block := `service { name = "web", port = 8080, connect { sidecar_service { port = 22000, checks = [` + strings.Join(checks, ", ") + `] } } }`
				sidecar, d := s.ServeTCP(":22000"), s.StartDaemon(lab.UseEth0+block)
				d.WaitHealthy()
				want := s.definitions()

				interval := s.reloadAsACurrentAgent(d)

				s.Eventually(func(t require.TestingT) {
					require.Equal(t, want, s.definitions())
					require.Len(t, s.Consul.Checks(), len(checks))
				})
				d.Reload(lab.UseEth1 + block)
				s.requireSidecarIsCheckedOnlyOnEth1(d, sidecar, interval)
			}, withConnect)
		})
	}
}
