package e2e

import (
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestAWorkloadOnTheOldAddressAloneIsHeld(t *testing.T) {
	for name, listen := range map[string]func(s *site, address string){
		"its own port":       func(s *site, address string) { s.ServeHTTP(address + ":8080") },
		"its own port, UDP":  func(s *site, address string) { s.ServeUDP(address + ":8080") },
		"its check's port":   func(s *site, address string) { s.ServeTCP(address + ":9090") },
		"its sidecar's port": func(s *site, address string) { s.ServeTCP(address + ":21000") },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *site) {
				web := service("web", onEth0, &api.AgentServiceCheck{TCP: onEth0 + ":9090", Interval: "1s"})
				web.Connect = &api.AgentServiceConnect{SidecarService: &api.AgentServiceRegistration{Port: 21000}}
				s.Consul.Register(web)
				listen(s, onEth0)
				d := s.StartDaemon(lab.UseEth0)

				d.SIGHUP(lab.UseEth1 + lab.EventsOnly)

				require.Contains(s, d.WaitState("web", lab.Held).Reason, onEth0)
				require.Equal(s, 2, d.Status().Exit)
				s.requireNoWrite(d)

				listen(s, onEth1)

				s.Consul.WaitAddress("web", onEth1)
				d.WaitHealthy()
			})
		})
	}
}

func TestOnlyTheBoundServiceIsHeld(t *testing.T) {
	run(t, func(s *site) {
		s.ServeHTTP(":8080")
		s.ServeTCP(onEth0 + ":5432")
		s.Consul.Register(service("web", onEth0),
			&api.AgentServiceRegistration{Name: "db", Address: onEth0, Port: 5432},
			&api.AgentServiceRegistration{Name: "stopped", Address: onEth0, Port: 7000})
		d := s.StartDaemon(lab.UseEth0)

		d.SIGHUP(lab.UseEth1)

		d.WaitState("db", lab.Held)
		s.requireWritten(d, "web", "stopped")
	})
}

func TestAHeldServiceStillFollowsAfterASwapBack(t *testing.T) {
	run(t, func(s *site) {
		bound := s.ServeHTTP(onEth0 + ":8080")
		s.Consul.Register(service("web", onEth0, httpCheck(onEth0)))
		d := s.StartDaemon(lab.UseEth0)
		d.Reload(lab.UseEth1)
		d.WaitState("web", lab.Held)

		d.Reload(lab.UseEth0)
		require.Empty(s, d.WaitState("web", lab.Current).PinnedTo)
		s.requireNoWrite(d)

		bound.Close()
		s.ServeHTTP(":8080")
		d.Reload(lab.UseEth1)
		s.Consul.WaitDNS("web", onEth1)
	})
}

func TestAHeldServiceMovesOnceItsAddressIsGone(t *testing.T) {
	run(t, func(s *site) {
		s.ServeHTTP(onEth0 + ":8080")
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0)
		d.Reload(lab.UseEth1)
		d.WaitState("web", lab.Held)

		s.Eth0.Remove(onEth0 + "/24")

		s.Consul.WaitAddress("web", onEth1)
		require.Contains(s, d.WaitState("web", lab.Current).Reason, "nothing answers")
	})
}

func TestAServiceGoesBackToWhereItsWorkloadTurnsOutToListen(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0, httpCheck(onEth0)))
		d := s.StartDaemon(lab.UseEth0)
		d.Reload(lab.UseEth1 + lab.EventsOnly)
		s.Consul.WaitAddress("web", onEth1)

		workload := s.ServeHTTP(onEth0 + ":8080")

		s.Consul.WaitAddress("web", onEth0)
		workload.WaitRequestOn(onEth0)
		d.WaitState("web", lab.Held)
	})
}

func TestADeclaredServiceIsHeldToo(t *testing.T) {
	run(t, func(s *site) {
		s.ServeHTTP(onEth0 + ":8080")
		d := s.StartDaemon(lab.UseEth0 + declaredWeb)
		s.Consul.WaitAddress("web", onEth0)

		d.Reload(lab.UseEth1 + declaredWeb)
		d.WaitState("web", lab.Held)
		d.Kill()
		d.Start()
		d.WaitState("web", lab.Held)
		for _, write := range s.Front.Writes() {
			require.NotContains(s, write.Body, onEth1)
		}

		workload := s.ServeHTTP(onEth1 + ":8080")

		workload.WaitRequestOn(onEth1)
		s.Consul.WaitDNS("web", onEth1)
	})
}

func TestAServiceIsNotMovedOntoAnotherServicesSocket(t *testing.T) {
	run(t, func(s *site) {
		s.ServeHTTP(onEth0 + ":8080")
		s.ServeHTTP(onEth1 + ":8080")
		s.Consul.Register(service("web", onEth0), service("admin", onEth1))
		d := s.StartDaemon(lab.UseEth0)

		d.Reload(lab.UseEth1)

		require.Contains(s, d.WaitState("web", lab.Held).Reason, "admin")
		s.requireNoWrite(d)
	})
}
