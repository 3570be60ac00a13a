package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func preferEth0(failover, failback time.Duration) string {
	return fmt.Sprintf(`
		client_interface = ["eth0", "eth1"]
		failover_delay   = %q
		failback_delay   = %q
		sync_interval    = "1h"`, failover, failback)
}

func TestAListFailsOverAndBackAfterItsDelays(t *testing.T) {
	for name, setHealth := range map[string]func(s *site, healthy bool){
		"carrier": func(s *site, healthy bool) { s.Eth0.SetCarrier(healthy) },
		"address": func(s *site, healthy bool) {
			if healthy {
				s.Eth0.Add(onEth0 + "/24")
			} else {
				s.Eth0.Remove(onEth0 + "/24")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *site) {
				const failover, failback = 500 * time.Millisecond, 1500 * time.Millisecond
				s.Consul.Register(service("web", onEth0))
				d := s.StartDaemon(preferEth0(failover, failback))

				lost := time.Now()
				setHealth(s, false)
				s.Consul.WaitAddress("web", onEth1)
				require.GreaterOrEqual(s, time.Since(lost), failover)

				regained := time.Now()
				setHealth(s, true)
				s.Consul.WaitAddress("web", onEth0)
				require.GreaterOrEqual(s, time.Since(regained), failback)

				s.requireWritten(d, "web", "web")
			})
		})
	}
}

func TestAFlappingLinkCausesOneMove(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(preferEth0(100*time.Millisecond, time.Hour))
		s.Eth0.SetCarrier(false)
		s.Consul.WaitAddress("web", onEth1)

		for range 5 {
			s.Eth0.SetCarrier(true)
			d.Sync(1)
			s.Eth0.SetCarrier(false)
			d.Sync(1)
		}

		s.requireWritten(d, "web")
	})
}

func TestABlipShorterThanTheDelayCausesNoMove(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(preferEth0(time.Hour, time.Hour))

		s.Eth0.SetCarrier(false)
		d.Sync(2)
		s.Eth0.SetCarrier(true)
		s.requireNoWrite(d)

		s.Renumber(onEth0, fresh) // A new address on the same link does not wait.
		s.Consul.WaitAddress("web", fresh)
	})
}

func TestAWorkloadBoundToALinkWithoutCarrierIsNotHeld(t *testing.T) {
	run(t, func(s *site) {
		s.ServeHTTP(onEth0 + ":8080")
		s.Consul.Register(service("web", onEth0))
		s.StartDaemon(preferEth0(100*time.Millisecond, time.Hour))

		s.Eth0.SetCarrier(false)

		s.Consul.WaitAddress("web", onEth1)
	})
}

func TestASingleNameNeverFallsBack(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0 + `failover_delay = "1ms"`)

		s.Eth0.Delete()

		d.WaitProblem("no_address")
		s.requireNoWrite(d)
	})
}
