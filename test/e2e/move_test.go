package e2e

import (
	"net/http"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

const declaredWithPOST = `service {
  name = "declared"
  port = 8081
  check {
    http     = "http://${host}:8081/health?deep=1"
    method   = "POST"
    header   = { X-Probe = ["a", "b"] }
    body     = "{\"ping\": true}"
    interval = "1s"
  }
}`

func TestServicesAndTheirChecksFollow(t *testing.T) {
	for name, move := range map[string]struct {
		to     string
		change func(s *site, d *lab.Daemon)
	}{
		"swap": {onEth1, func(_ *site, d *lab.Daemon) { d.SIGHUP(lab.UseEth1 + lab.EventsOnly + declaredWithPOST) }},
		"add then delete": {fresh, func(s *site, _ *lab.Daemon) {
			s.Eth0.Add(fresh + "/24")
			s.Eth0.Remove(onEth0 + "/24")
		}},
		"delete then add": {fresh, func(s *site, _ *lab.Daemon) { s.Renumber(onEth0, fresh) }},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *site) {
				header := http.Header{"X-Probe": {"a", "b"}}
				workloads := map[string]*lab.Workload{"adopted": s.ServeHTTP(":8080"), "declared": s.ServeHTTP(":8081")}
				s.Consul.Register(service("adopted", onEth0, &api.AgentServiceCheck{
					HTTP: healthURL(onEth0) + "?deep=1", Method: "POST", Header: header, Body: `{"ping": true}`, Interval: "1s",
				}))
				d := s.StartDaemon(lab.UseEth0 + lab.EventsOnly + declaredWithPOST)
				s.Consul.WaitDNS("declared", onEth0)
				s.Front.Reset()

				move.change(s, d)

				for name, workload := range workloads {
					s.Consul.WaitDNS(name, move.to)
					probe := workload.WaitRequestOn(move.to)
					require.Equal(s, "POST /health?deep=1", probe.Method+" "+probe.Path+"?"+probe.Query)
					require.Equal(s, header["X-Probe"], probe.Header["X-Probe"])
					require.JSONEq(s, `{"ping": true}`, probe.Body)
				}
				s.requireWritten(d, "adopted", "declared")
				d.WaitHealthy()
			})
		})
	}
}

func TestAMoveChangesOnlyAddresses(t *testing.T) {
	run(t, func(s *site) {
		register := func(address string) {
			s.Consul.Register(&api.AgentServiceRegistration{
				ID: "web/1 ü", Name: "web", Address: address, Port: 8080,
				Tags:              []string{"v2", "origin=" + onEth0},
				Meta:              map[string]string{"born_on": onEth0, "empty": ""},
				Weights:           &api.AgentWeights{Passing: 7},
				EnableTagOverride: true,
				Connect:           &api.AgentServiceConnect{Native: true},
				TaggedAddresses: map[string]api.ServiceAddress{
					"lan": {Address: address, Port: 81}, "wan": {Address: "203.0.113.9", Port: 82},
				},
				Checks: api.AgentServiceChecks{
					{
						Name: "deep", Notes: "asks " + onEth0, HTTP: "https://user:secret@" + address + ":8443/a%2Fb?via=" + onEth0,
						Header: map[string][]string{"Host": {onEth0}}, TLSSkipVerify: true, Interval: "90s", Timeout: "1500ms",
						SuccessBeforePassing: 2, FailuresBeforeCritical: 3, DeregisterCriticalServiceAfter: "72h",
					},
					{CheckID: "tcp", Name: "tcp", TCP: address + ":8080", Interval: "1h"},
					{CheckID: "grpc", Name: "grpc", GRPC: address + ":9090/web.Health", GRPCUseTLS: true, Interval: "1h"},
					{CheckID: "local", Name: "local", HTTP: healthURL("127.0.0.1"), Interval: "1h"},
					{CheckID: "beat", Name: "beat", TTL: "1h"},
				},
			})
		}
		register(fresh)
		wantServices, wantChecks := s.stored("services"), s.definitions()
		register(onEth0)
		d := s.StartDaemon(lab.UseEth0)

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("web/1 ü", fresh)
		s.requireWritten(d, "web/1 ü")
		require.Equal(s, wantServices, s.stored("services"))
		require.Equal(s, wantChecks, s.definitions())
	})
}

// definitions returns the stored checks, less what a registration may spell out
// or leave to the agent.
func (s *site) definitions() map[string]record {
	checks := s.stored("checks")
	for _, check := range checks {
		delete(check.ChkType, "CheckID")
		delete(check.ChkType, "Status")
	}
	return checks
}

func TestAMoveIsLoggedAndRemembered(t *testing.T) {
	run(t, func(s *site) {
		s.ServeHTTP(":8080")
		s.Consul.Register(service("adopted", onEth0, httpCheck(onEth0)))
		d := s.StartDaemon(lab.UseEth0 + declaredWeb)
		d.WaitHealthy()

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("adopted", fresh)
		status := d.WaitHealthy()
		require.Len(s, status.RecentMoves, 2)
		for i, move := range status.RecentMoves {
			require.Equal(s, []string{onEth0, fresh, fresh}, []string{move.From, move.To, status.Service(move.ID).Address})
			require.Subset(s, d.WaitLogged("service moved", i+1), lab.LogEntry{"from": onEth0, "to": fresh, "checks": 1.0})
		}
	})
}

func TestACheckFollowsEvenIfItsServiceDoesNot(t *testing.T) {
	run(t, func(s *site) {
		workload := s.ServeHTTP(":8080")
		s.Consul.Register(service("web", "web.example.com", httpCheck(onEth0)))
		s.StartDaemon(lab.UseEth0)

		s.Renumber(onEth0, fresh)

		workload.WaitRequestOn(fresh)
		require.Equal(s, "web.example.com", s.Consul.Service("web").Address)
	})
}

func TestChecksOfTheNodeFollow(t *testing.T) {
	run(t, func(s *site) {
		sshd := s.ServeTCP(":22")
		for id, target := range map[string]string{"ssh": onEth0 + ":22", "gateway": "192.0.2.1:22"} {
			require.NoError(s, s.Consul.API.Agent().CheckRegister(&api.AgentCheckRegistration{
				ID: id, Name: id, AgentServiceCheck: api.AgentServiceCheck{TCP: target, Interval: "1s"},
			}))
		}
		d := s.StartDaemon(lab.UseEth0)

		s.Renumber(onEth0, fresh)

		sshd.WaitRequestOn(fresh)
		s.requireWritten(d, "ssh")
		require.Empty(s, s.Consul.Checks()["ssh"].ServiceID)
		require.Equal(s, lab.Current, d.WaitHealthy().Check("ssh").State)
	})
}

func TestACheckThatWasAddedLaterMovesWithItsService(t *testing.T) {
	run(t, func(s *site) {
		workload := s.ServeHTTP(":8080")
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0)
		require.NoError(s, s.Consul.API.Agent().CheckRegister(&api.AgentCheckRegistration{
			ID: "late", Name: "late", ServiceID: "web", AgentServiceCheck: *httpCheck(onEth0),
		}))

		s.Renumber(onEth0, fresh)

		workload.WaitRequestOn(fresh)
		s.requireWritten(d, "web")
		require.Len(s, s.Consul.Checks(), 1)
	})
}

func TestAServiceThatAppearsOnAFormerAddressIsMoved(t *testing.T) {
	run(t, func(s *site) {
		s.ServeHTTP(":8080")
		d := s.StartDaemon(lab.UseEth0 + `sync_interval = "200ms"`)
		s.Renumber(onEth0, fresh)
		waitBinding(d, "eth0", fresh)

		s.Consul.Register(service("late", onEth0))

		s.Consul.WaitAddress("late", fresh)
	})
}
