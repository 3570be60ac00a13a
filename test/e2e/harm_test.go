package e2e

import (
	"testing"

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

func TestACheckThatFailsOnAStaticAddressIsAProblem(t *testing.T) {
	run(t, func(s *site) {
		s.ServeHTTP(":8080")
		s.Consul.Register(service("web", onEth0, httpCheck(onEth0)))
		s.WaitFor("the check's first run", func() bool { return s.Consul.Checks()["service:web"].Output != "" })
		d := s.StartDaemon(lab.UseEth0)

		d.Reload(`client_interface = "static:203.0.113.1"`)
		require.Contains(s, d.WaitProblem("check_critical").Message, "service:web of web")

		d.Reload(lab.UseEth0)
		d.WaitHealthy()
	})
}
