package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestAStaleFileIsRepairedWithoutASyncAndWarnedOf(t *testing.T) {
	run(t, func(s *site) {
		path := s.loadFile("web.hcl")
		d := s.StartDaemon(lab.UseEth0 + lab.EventsOnly + fmt.Sprintf("consul { config_dirs = [%q] }", path))
		require.Zero(s, d.WaitHealthy().Warning("stale_file"))

		for _, event := range []func(){func() { s.Renumber(onEth0, fresh) }, s.Consul.Reload, s.Consul.Restart, s.Consul.Reload} {
			event()
			s.Consul.WaitAddress("web", fresh)
		}

		require.Contains(s, d.WaitHealthy().Warning("stale_file").Message, path)
	})
}

func TestTheFirstServiceOfAnAgentIsNoticedWithoutASync(t *testing.T) {
	run(t, func(s *site) {
		d := s.StartDaemon(lab.UseEth0 + lab.EventsOnly)
		d.Reload(lab.UseEth1 + lab.EventsOnly)

		for _, name := range []string{"first", "second"} {
			s.Consul.Register(service(name, onEth0))
			s.Consul.WaitAddress(name, onEth1)
		}
	})
}

func TestAnOwnerThatKeepsRegisteringADeadAddressIsNeverGivenUpOn(t *testing.T) {
	for name, prepare := range map[string]func(s *site, d *lab.Daemon){
		"it followed before": func(s *site, d *lab.Daemon) {
			s.Consul.Register(service("web", onEth0))
			d.WaitState("web", lab.Current)
		},
		"its port answers here": func(s *site, _ *lab.Daemon) { s.ServeHTTP(":8080") },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *site) {
				d := s.StartDaemon(lab.UseEth0 + lab.EventsOnly)
				prepare(s, d)
				s.Renumber(onEth0, fresh)
				waitBinding(d, "eth0", fresh)

				for role := range 6 {
					web := service("web", onEth0)
					web.Tags = []string{fmt.Sprint("role-", role)}
					s.Consul.Register(web)
					if role%2 == 1 {
						d.Sync(1) // which must not hurry the repair
					}
					s.Consul.WaitAddress("web", fresh)
					require.Equal(s, web.Tags, s.Consul.Service("web").Tags)
					s.WaitFor("the write to be known", func() bool { return len(d.Logged("service moved")) == len(s.written()) })
				}

				status := d.WaitHealthy()
				require.Contains(s, status.Service("web").Reason, "proxy")
				require.Contains(s, status.Warning("reverting").Cure, "proxy")
				writes := s.Front.Writes()[1:]
				for i, later := range writes[1:] {
					require.GreaterOrEqual(s, later.Time.Sub(writes[i].Time), time.Second)
				}
			})
		})
	}
}

func TestAServiceOfTheNextHolderIsLeftAlone(t *testing.T) {
	run(t, func(s *site) {
		s.ServeHTTP(":8080") // another program, which would pass that service's check
		d := s.StartDaemon(lab.UseEth0)
		s.Renumber(onEth0, fresh)
		waitBinding(d, "eth0", fresh)
		s.Eth0.Plug("lan")
		holder := s.NewHost("db-1")
		holder.AddLink("eth0", onEth0+"/24").Plug("lan")
		holder.ServeHTTP(":8080")

		s.Consul.Register(service("theirs", onEth0, httpCheck(onEth0)))

		require.Contains(s, d.WaitWarning("next_holder").Message, "theirs")
		d.Stop()
		d.Start()
		s.requireNoWrite(d)
		require.Equal(s, lab.Ignored, d.WaitHealthy().Service("theirs").State)
	})
}

func TestAMovedEntryWhoseOwnerCameBackUnderANewIDIsNamed(t *testing.T) {
	run(t, func(s *site) {
		vault := func(address string) *api.AgentServiceRegistration {
			return &api.AgentServiceRegistration{ID: "vault:" + address + ":8200", Name: "vault", Address: address, Port: 8200}
		}
		s.Consul.Register(vault(onEth0), service("web", onEth0), service("metrics", onEth0))
		d := s.StartDaemon(lab.UseEth0)
		s.Renumber(onEth0, fresh)
		s.Consul.WaitAddress(vault(onEth0).ID, fresh)
		require.Zero(s, d.WaitHealthy().Warning("duplicate"))
		require.Regexp(s, `: vault:192.0.2.10:8200 \(192.0.2.10\)$`, d.WaitWarning("owner_address").Message)

		s.Consul.Register(vault(fresh))

		require.Contains(s, d.WaitWarning("duplicate").Cure, "consul services deregister -id="+vault(onEth0).ID)
		require.Zero(s, d.Status().Warning("owner_address"))
		require.NoError(s, s.Consul.API.Agent().ServiceDeregister(vault(onEth0).ID))
		require.Zero(s, d.WaitHealthy().Warning("duplicate"))
	})
}
