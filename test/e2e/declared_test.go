package e2e

import (
	"maps"
	"net/http"
	"slices"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

const declaredWeb = `service {
  name = "web"
  port = 8080
  check {
    http     = "http://${host}:8080/health"
    interval = "1s"
  }
}
`

const everyKindOfCheck = `service {
  id                  = "web-1"
  name                = "web"
  port                = 8080
  tags                = ["v2"]
  meta                = { Build_ID = "7" }
  enable_tag_override = true
  weights {
    passing = 5
    warning = 2
  }
  check {
    id                                = "http"
    http                              = "http://${host}:8080/health"
    interval                          = "1s"
    timeout                           = "5s"
    tls_skip_verify                   = true
    success_before_passing            = 2
    failures_before_critical          = 3
    deregister_critical_service_after = "1h"
  }
  check {
    id       = "tcp"
    tcp      = "${host}:8081"
    interval = "1s"
  }
  check {
    id       = "grpc"
    grpc     = "${host}:8082/web"
    interval = "1s"
  }
  check {
    id       = "script"
    args     = ["/bin/echo", "${address}"]
    interval = "1s"
  }
  check {
    id                  = "docker"
    docker_container_id = "f00d"
    shell               = "/bin/sh"
    args                = ["/bin/true"]
    interval            = "1h"
  }
  check {
    id     = "ttl"
    ttl    = "1h"
    status = "passing"
  }
  check {
    id            = "alias"
    alias_service = "db"
  }
}`

func TestEveryKindOfCheckCanBeDeclaredAndMoved(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		// The Docker check must find no engine but the lab's, which has none.
		t.Setenv("DOCKER_HOST", "unix://"+h.Path("docker.sock"))
		s := newSite(h, lab.WithConfig(`enable_script_checks = true`))
		workloads := []*lab.Workload{s.ServeHTTP(":8080"), s.ServeTCP(":8081"), s.ServeTCP(":8082")}
		d := s.StartDaemon(lab.UseEth0 + everyKindOfCheck)
		s.Consul.WaitAddress("web-1", onEth0)

		d.SIGHUP(lab.UseEth1 + everyKindOfCheck)

		for _, workload := range workloads {
			workload.WaitRequestOn(onEth1)
		}
		s.Eventually(func(t require.TestingT) { require.Equal(t, onEth1+"\n", s.Consul.Checks()["script"].Output) })
		checks := s.Consul.Checks()
		require.Len(s, checks, 7)
		for id, check := range checks {
			require.Equal(s, id, check.Type)
		}
		require.Equal(s, api.HealthPassing, checks["ttl"].Status)
		require.Subset(s, s.stored("checks")["http"].ChkType, map[string]any{"SuccessBeforePassing": 2.0, "FailuresBeforeCritical": 3.0, "Timeout": 5e9})
		web := s.Consul.Service("web-1")
		require.Equal(s, map[string]string{"Build_ID": "7"}, web.Meta)
		require.Equal(s, api.AgentWeights{Passing: 5, Warning: 2}, web.Weights)
		require.True(s, web.EnableTagOverride)
	})
}

func TestADeclaredServiceIsUpsertedAtEachStart(t *testing.T) {
	run(t, func(s *site) {
		workload := s.ServeHTTP(":8080")
		d := s.StartDaemon(lab.UseEth0 + declaredWeb)
		s.requireWritten(d, "web")
		d.Stop()
		s.Consul.Register(service("web", onEth0, httpCheck("127.0.0.1")))

		d.Start()

		workload.WaitRequestOn(onEth0)
		s.requireWritten(d, "web", "web")
	})
}

func TestADeclaredServiceComesBack(t *testing.T) {
	run(t, func(s *site) {
		s.ServeHTTP(":8080")
		s.StartDaemon(lab.UseEth0 + declaredWeb + `sync_interval = "200ms"`)
		s.Consul.WaitAddress("web", onEth0)

		require.NoError(s, s.Consul.API.Agent().CheckDeregister("service:web"))
		s.Consul.WaitCheck("service:web", api.HealthPassing)

		require.NoError(s, s.Consul.API.Agent().ServiceDeregister("web"))
		s.Consul.WaitAddress("web", onEth0)

		s.Consul.Restart() // With -dev it forgets everything.
		s.Consul.WaitDNS("web", onEth0)
	}, lab.WithDevMode())
}

func TestADeclaredServiceGoesWithItsBlock(t *testing.T) {
	run(t, func(s *site) {
		const cache = `service { name = "cache" }`
		s.Consul.Register(service("adopted", onEth0))
		d := s.StartDaemon(lab.UseEth0 + declaredWeb + cache)
		waitServices := func(ids ...string) {
			s.Eventually(func(t require.TestingT) { require.Equal(t, ids, slices.Sorted(maps.Keys(s.Consul.Services()))) })
		}
		waitServices("adopted", "cache", "web")

		d.SIGHUP(lab.UseEth0 + cache)
		waitServices("adopted", "cache")

		d.Kill()
		d.WriteConfig(lab.UseEth0)
		d.Start()
		waitServices("adopted")
	})
}

func TestADeclaredCheckGoesWithItsBlockButMaintenanceStays(t *testing.T) {
	run(t, func(s *site) {
		d := s.StartDaemon(lab.UseEth0 + declaredWeb)
		s.Consul.WaitAddress("web", onEth0)
		require.NoError(s, s.Consul.API.Agent().EnableServiceMaintenance("web", "upgrade"))

		d.SIGHUP(lab.UseEth0 + `service { name = "web" }`)

		s.Eventually(func(t require.TestingT) {
			require.Equal(t, []string{"_service_maintenance:web"}, slices.Collect(maps.Keys(s.Consul.Checks())))
		})
		require.Zero(s, s.Consul.Service("web").Port)
	})
}

func TestADeclaredServiceWaitsForTheAgent(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", onEth0+"/24")
		d := h.StartDaemon(lab.UseEth0 + declaredWeb + lab.EventsOnly)
		d.WaitProblem("agent_unreachable")

		h.StartConsul().WaitAddress("web", onEth0)
	})
}

func TestADeclaredServiceKeepsAnAddressOfItsOwn(t *testing.T) {
	run(t, func(s *site) {
		d := s.StartDaemon(lab.UseEth0 + declaredWeb + `service {
		  name    = "db"
		  address = "db.example.com"
		}`)
		s.requireWritten(d, "web", "db")

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("web", fresh)
		s.requireWritten(d, "web", "db", "web")
		require.Equal(s, "db.example.com", s.Consul.Service("db").Address)
	})
}

func TestADeclaredWriteIsRetried(t *testing.T) {
	run(t, func(s *site) {
		s.Front.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			if r.Method == http.MethodPut && len(s.Front.Writes()) <= 2 {
				http.Error(w, "busy", http.StatusInternalServerError)
				return
			}
			agent.ServeHTTP(w, r)
		})

		s.NewDaemon(lab.UseEth0 + declaredWeb + lab.EventsOnly).Launch()

		s.Consul.WaitAddress("web", onEth0)
	})
}
