package e2e

import (
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestALongOutageCostsOnlyTheServiceWhoseWorkloadHasDied(t *testing.T) {
	run(t, func(s *site) {
		register := func(name, port string) *lab.Workload {
			workload := s.ServeTCP(":" + port)
			s.Consul.Register(service(name, onEth0, &api.AgentServiceCheck{
				TCP: onEth0 + ":" + port, Interval: "1s", Status: api.HealthPassing, DeregisterCriticalServiceAfter: "1m",
			}))
			return workload
		}
		register("web", "8080")
		doomed := register("doomed", "9090")
		d := s.StartDaemon(lab.UseEth0 + lab.EventsOnly)
		d.WaitHealthy()

		s.Eth0.Remove(onEth0 + "/24")
		s.Consul.WaitCheck("service:web", api.HealthCritical)
		s.Consul.WaitCheck("service:doomed", api.HealthCritical)
		doomed.Close()

		// Consul waits for a minute at least, and looks every 30 s.
		s.EventuallyWithin(3*time.Minute, func(t require.TestingT) { require.NotContains(t, s.Consul.Services(), "doomed") })
		s.Eth0.Add(fresh + "/24")

		s.Consul.WaitDNS("web", fresh)
		require.Contains(s, d.WaitProblem("service_vanished").Message, "doomed")
		require.Zero(s, d.WaitChange(fresh).Event("all is served"))
	})
}
