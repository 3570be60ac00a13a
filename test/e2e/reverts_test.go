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
		d := s.start(useEth0 + eventsOnly + fmt.Sprintf("consul { config_dirs = [%q] }", path))
		require.Zero(s, d.WaitHealthy().Warning("stale_file"))

		for _, event := range []func(){s.renumber, s.consul.Reload, s.consul.Restart, s.consul.Reload} {
			event()
			s.consul.WaitAddress("web", fresh)
		}

		require.Contains(s, d.WaitHealthy().Warning("stale_file").Message, path)
	})
}

func TestTheFirstServiceOfAnAgentIsNoticedWithoutASync(t *testing.T) {
	run(t, func(s *site) {
		d := s.start(useEth0 + eventsOnly)
		d.Reload(useEth1 + eventsOnly)

		for _, name := range []string{"first", "second"} {
			s.consul.Register(service(name, onEth0))
			s.consul.WaitAddress(name, onEth1)
		}
	})
}

func TestAnOwnerThatKeepsRegisteringADeadAddressIsNeverGivenUpOn(t *testing.T) {
	for name, prepare := range map[string]func(s *site, d *lab.Daemon){
		"it followed before": func(s *site, d *lab.Daemon) {
			s.consul.Register(service("web", onEth0))
			d.WaitState("web", lab.Current)
		},
		"its port answers here": func(s *site, _ *lab.Daemon) { s.ServeHTTP(":8080") },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *site) {
				d := s.start(useEth0 + eventsOnly)
				prepare(s, d)
				s.renumber()
				waitBinding(d, "eth0", fresh)

				for role := range 6 {
					web := service("web", onEth0)
					web.Tags = []string{fmt.Sprint("role-", role)}
					s.consul.Register(web)
					if role%2 == 1 {
						d.Sync(1) // which must not hurry the repair
					}
					s.consul.WaitAddress("web", fresh)
					require.Equal(s, web.Tags, s.consul.Service("web").Tags)
					s.WaitFor("the write to be known", func() bool { return len(d.Logged("service moved")) == len(s.written()) })
				}

				status := d.WaitHealthy()
				require.Contains(s, status.Service("web").Reason, "proxy")
				require.Contains(s, status.Warning("reverting").Cure, "proxy")
				writes := s.front.Writes()[1:]
				for i, later := range writes[1:] {
					require.GreaterOrEqual(s, later.Time.Sub(writes[i].Time), time.Second)
				}
			})
		})
	}
}

func TestAServiceOfTheNextHolderIsLeftAlone(t *testing.T) {
	run(t, func(s *site) {
		d := s.start(useEth0)
		s.renumber()
		waitBinding(d, "eth0", fresh)

		for range 3 {
			s.consul.Register(service("theirs", onEth0))
			s.consul.WaitAddress("theirs", fresh)
			d.WaitState("theirs", lab.Current)
		}
		s.consul.Register(service("theirs", onEth0))

		require.Contains(s, d.WaitState("theirs", lab.Contested).Reason, "follow.exclude")
		s.requireWritten(d, "theirs", "theirs", "theirs")
	})
}

func TestAMovedEntryWhoseOwnerCameBackUnderANewIDIsNamed(t *testing.T) {
	run(t, func(s *site) {
		vault := func(address string) *api.AgentServiceRegistration {
			return &api.AgentServiceRegistration{ID: "vault:" + address + ":8200", Name: "vault", Address: address, Port: 8200}
		}
		s.consul.Register(vault(onEth0), service("web", onEth0), service("metrics", onEth0))
		d := s.start(useEth0)
		s.renumber()
		s.consul.WaitAddress(vault(onEth0).ID, fresh)
		require.Zero(s, d.WaitHealthy().Warning("duplicate"))

		s.consul.Register(vault(fresh))

		require.Contains(s, d.WaitWarning("duplicate").Cure, "consul services deregister -id="+vault(onEth0).ID)
		require.NoError(s, s.consul.API.Agent().ServiceDeregister(vault(onEth0).ID))
		require.Zero(s, d.WaitHealthy().Warning("duplicate"))
	})
}
