package e2e

import (
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestAServiceThatLosesItsOnlyAddressIsAProblemAcrossARestart(t *testing.T) {
	run(t, func(s *site) {
		bound := s.ServeHTTP(onEth0 + ":8080")
		s.Consul.Register(service("web", onEth0), &api.AgentServiceRegistration{Name: "stopped", Address: onEth0, Port: 7000})
		d := s.StartDaemon(lab.UseEth0)

		s.Renumber(onEth0, fresh)
		problem := d.WaitProblem("not_served")
		require.Contains(s, problem.Message, "web (was on "+onEth0+":8080)")
		require.NotContains(s, problem.Message, "stopped")

		bound.Close()
		d.Kill()
		d.Start()
		require.Equal(s, problem, d.WaitProblem("not_served"))

		s.ServeHTTP(":8080")
		d.WaitLogged("problem solved", 1)
		d.WaitHealthy()
	})
}

func TestAServiceThatIsMovedBeforeItsPortHasAnsweredIsAProblemToo(t *testing.T) {
	run(t, func(s *site) {
		s.ServeHTTP(onEth0 + ":8080")
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0)
		s.Root("nft", "table inet slow { chain input { type filter hook input priority 0; ip daddr "+fresh+" tcp dport 8080 drop; }; }")

		s.Renumber(onEth0, fresh)

		require.Contains(s, d.WaitProblem("not_served").Message, "web (was on "+onEth0+":8080)")
	})
}

func TestACheckThatFailsOnAStaticAddressIsAProblem(t *testing.T) {
	run(t, func(s *site) {
		s.ServeHTTP(":8080")
		s.Consul.Register(service("web", onEth0, httpCheck(onEth0)))
		s.WaitFor("the check's first run", func() bool { return s.Consul.Checks()["service:web"].Output != "" })
		d := s.StartDaemon(lab.UseEth0)

		d.Reload(`client_interface = "static:203.0.113.1"`)
		require.Contains(s, d.WaitProblem("check_critical").Message, "service:web")

		d.Reload(lab.UseEth0)
		d.WaitHealthy()
	})
}

func TestACheckThatAChangeBreaksIsAProblemUntilItPasses(t *testing.T) {
	t.Parallel()
	const backend = "http://" + onEth0 + ":8082/"
	script := func(command string) *api.AgentServiceCheck {
		return &api.AgentServiceCheck{Args: []string{"/bin/sh", "-c", command}, Interval: "1s"}
	}
	silent := script("curl -sf -m 1 " + backend)
	renumber := func(s *site, _ *lab.Daemon) { s.Renumber(onEth0, fresh) }

	for name, c := range map[string]struct {
		check  *api.AgentServiceCheck
		change func(s *site, d *lab.Daemon)
	}{
		"a silent script":          {silent, renumber},
		"a script that only warns": {script("curl -sf -m 1 " + backend + " || exit 1"), renumber},
		"while readdress is down": {silent, func(s *site, d *lab.Daemon) {
			d.Kill()
			s.Renumber(onEth0, fresh)
			s.Consul.WaitCheck("service:web", api.HealthCritical)
			d.Start()
		}},
		"a moved check, once the old address goes": {httpCheck(onEth0), func(s *site, d *lab.Daemon) {
			d.Reload(lab.UseEth1)
			s.Eventually(func(t require.TestingT) { require.Contains(t, s.Consul.Checks()["service:web"].Output, onEth1) })
			d.WaitHealthy()
			s.Eth0.Remove(onEth0 + "/24")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *site) {
				s.ServeHTTP(":8082")
				s.Serve(":8080", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					conn, err := net.DialTimeout("tcp", onEth0+":8082", time.Second)
					if err != nil || conn.Close() != nil {
						w.WriteHeader(http.StatusBadGateway)
					}
				}))
				s.Consul.Register(service("web", onEth0, c.check))
				s.Consul.WaitCheck("service:web", api.HealthPassing)
				d := s.StartDaemon(lab.UseEth0)
				if c.check.Args != nil {
					require.Contains(s, d.Status().Warning("fixed_address").Message, "Check[service:web].Args of web ("+onEth0+")")
				}

				c.change(s, d)

				require.Contains(s, d.WaitProblem("check_critical").Message, "service:web")
				d.Kill()
				d.Start()
				status := d.Status()
				require.Equal(s, 2, status.Exit)
				require.Contains(s, status.Problem("check_critical").Message, "service:web")

				s.AddLink("eth2", onEth0+"/32")
				d.WaitHealthy()
			}, lab.WithConfig("enable_script_checks = true"))
		})
	}
}
