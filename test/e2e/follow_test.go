package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestFollowFromRepairsWhatWentStaleBeforeTheFirstStart(t *testing.T) {
	run(t, func(s *site) {
		workload := s.ServeHTTP(":8080")
		s.Consul.Register(service("stale", "192.0.2.7", httpCheck("192.0.2.7")), service("neighbour", "192.0.2.8"))

		d := s.StartDaemon(lab.UseEth0 + `follow { from = ["192.0.2.7"] }`)

		s.Consul.WaitAddress("stale", onEth0)
		workload.WaitRequestOn(onEth0)
		s.requireWritten(d, "stale")
	})
}

func TestAServiceCanBeOptedOut(t *testing.T) {
	run(t, func(s *site) {
		byName, byID, byMeta := service("legacy-db", onEth0), service("cache", onEth0), service("modest", onEth0)
		byName.ID, byID.ID, byMeta.Meta = "db-1", "legacy-7", map[string]string{"readdress": "ignore"}
		s.Consul.Register(byName, byID, byMeta, service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0 + `follow { exclude = ["legacy-*"] }`)

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("web", fresh)
		s.requireWritten(d, "web")
		status := d.WaitHealthy()
		for id, reason := range map[string]string{"db-1": "legacy-*", "legacy-7": "legacy-*", "modest": "meta"} {
			require.Equal(s, lab.Ignored, status.Service(id).State)
			require.Contains(s, status.Service(id).Reason, reason)
		}

		d.Reload(lab.UseEth0)

		s.Consul.WaitAddress("db-1", fresh)
		s.requireWritten(d, "web", "db-1", "legacy-7")
	})
}

// outlast lets more than a forget_after of 300 ms pass, with syncs before and after.
func outlast(d *lab.Daemon) {
	for range 2 {
		d.Sync(2)
		time.Sleep(time.Second)
	}
	d.Sync(2)
}

func TestAFormerAddressIsForgotten(t *testing.T) {
	run(t, func(s *site) {
		d := s.StartDaemon(lab.UseEth0 + `follow { forget_after = "300ms" }`)
		s.Renumber(onEth0, fresh)
		waitBinding(d, "eth0", fresh)
		outlast(d)

		s.Consul.Register(service("next-holder", onEth0))

		d.WaitState("next-holder", lab.Ignored)
		s.requireNoWrite(d)
	})
}

func TestAFormerAddressIsKeptWhileItIsOnTheHost(t *testing.T) {
	run(t, func(s *site) {
		const brief = `follow { forget_after = "300ms" }`
		d := s.StartDaemon(lab.UseEth0 + brief)
		d.Reload(lab.UseEth1 + brief)
		outlast(d)

		s.Consul.Register(service("late", onEth0))

		d.Sync(1)
		s.Consul.WaitAddress("late", onEth1)
	})
}

func TestAFormerAddressIsKeptWhileAServiceNamesIt(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0 + `follow {
		  forget_after = "300ms"
		  exclude      = ["web"]
		}`)
		s.Renumber(onEth0, fresh)
		waitBinding(d, "eth0", fresh)
		outlast(d)

		d.Reload(lab.UseEth0 + `follow { forget_after = "300ms" }`)

		s.Consul.WaitAddress("web", fresh)
	})
}

func TestAServicePutOnAnInterfaceOnPurposeStaysWithIt(t *testing.T) {
	run(t, func(s *site) {
		const renumbered = "198.51.100.77"
		s.Consul.Register(service("web", onEth0), service("backup", onEth1))
		d := s.StartDaemon(lab.UseEth0)

		d.Reload(lab.UseEth1)
		s.Consul.WaitAddress("web", onEth1)
		require.Equal(s, "eth1", d.Status().Service("backup").PinnedTo)

		s.eth1.Renumber(onEth1+"/24", renumbered+"/24")
		s.Consul.WaitAddress("backup", renumbered)

		d.Kill()
		d.Start()
		d.Reload(lab.UseEth0)
		s.Consul.WaitAddress("web", onEth0)
		d.Sync(2)
		require.Equal(s, renumbered, s.Consul.Service("backup").Address)
		require.Equal(s, "eth1", d.WaitHealthy().Service("backup").PinnedTo)
	})
}

func TestAPinOutlastsItsServicesRestart(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("admin", onEth1), service("passing", onEth0))
		d := s.StartDaemon(lab.UseEth0)
		d.Reload(lab.UseEth1)
		d.Reload(lab.UseEth0)

		require.NoError(s, s.Consul.API.Agent().ServiceDeregister("admin"))
		require.NoError(s, s.Consul.API.Agent().ServiceDeregister("passing"))
		d.Sync(1)
		s.Eventually(func(t require.TestingT) {
			require.NotContains(t, d.Records(), "service:passing")
		})
		s.Consul.Register(service("admin", onEth1))

		require.Equal(s, "eth1", d.WaitState("admin", lab.Current).PinnedTo)
		require.Equal(s, onEth1, s.Consul.Service("admin").Address)
	})
}

func TestRemovingANetworkLeavesItsServicesWhereTheyAre(t *testing.T) {
	run(t, func(s *site) {
		const wan = `network "wan" { interface = "eth1" }`
		s.Consul.Register(service("public", onEth1))
		d := s.StartDaemon(lab.UseEth0 + wan)
		d.Reload(lab.UseEth1 + wan)
		d.Reload(lab.UseEth0 + wan)

		d.Reload(lab.UseEth0)

		s.requireNoWrite(d)
	})
}

func TestAServiceOnAnAliasStaysThereThroughAnIfdownAndIfup(t *testing.T) {
	run(t, func(s *site) {
		const alias = "172.16.0.5"
		s.Eth0.Add(alias+"/24", lab.Label("eth0:1"))
		s.Consul.Register(service("db", alias))
		d := s.StartDaemon(lab.UseEth0)

		s.Eth0.Remove(onEth0 + "/24")
		waitBinding(d, "eth0", alias)
		s.Eth0.Remove(alias + "/24")
		s.Eth0.Add("10.0.0.10/24")
		waitBinding(d, "eth0", "10.0.0.10")
		s.Eth0.Add(alias+"/24", lab.Label("eth0:1"))

		d.WaitHealthy()
		s.requireNoWrite(d)
	})
}

func TestAnAddressThatLeavesWithNoBindingIsAProblemUnlessItFloats(t *testing.T) {
	run(t, func(s *site) {
		s.eth1.Add("198.51.100.99/32")
		s.Consul.Register(service("web", onEth1), service("floating", "198.51.100.99"), service("remote", "203.0.113.7"))
		d := s.StartDaemon(lab.UseEth0 + lab.EventsOnly)
		d.WaitHealthy()

		s.eth1.Remove(onEth1 + "/24")
		s.eth1.Remove("198.51.100.99/32")

		require.Equal(s, "address_gone", d.WaitLogged("problem", 1)["code"]) // with no status to cause a sync
		require.Regexp(s, ": web \\(on "+onEth1+"\\)$", d.WaitProblem("address_gone").Message)
		d.Reload(lab.UseEth0 + `follow { from = ["` + onEth1 + `"] }`)
		require.Equal(s, onEth0, d.WaitHealthy().Service("web").Address)
		s.requireWritten(d, "web")
	})
}
