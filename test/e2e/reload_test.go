package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestAnInvalidConfigIsRefusedAsAWhole(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("adopted", onEth0))
		d := s.StartDaemon(lab.UseEth0)

		d.SIGHUP(lab.UseEth1 + "sync_intervall = \"1s\"\n" + declaredWeb)

		refusal := fmt.Sprint(d.WaitLogged("config refused", 1))
		require.Contains(s, refusal, d.ConfigPath+":2")
		require.Contains(s, refusal, "sync_intervall")
		require.Equal(s, 1, d.CLI("reload").Exit)
		d.WaitProblem("config")

		s.Renumber(onEth0, fresh)
		s.Consul.WaitAddress("adopted", fresh)
		s.requireWritten(d, "adopted")

		d.Reload(lab.UseEth1)
		s.Consul.WaitAddress("adopted", onEth1)
		d.WaitHealthy()
	})
}

func TestASettingThatNeedsARestartSaysSo(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0)

		d.SIGHUP(lab.UseEth1 + fmt.Sprintf("state_dir = %q", s.Dir("elsewhere")))

		require.Regexp(s, "state_dir.*restart", fmt.Sprint(d.WaitLogged("config refused", 1)))
		d.WriteConfig(lab.UseEth0)
		s.requireNoWrite(d)
	})
}

func TestAReloadToAMissingInterfaceIsTakenAndWaits(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0)
		d.WriteConfig(`client_interface = "eth7"`)

		reload := d.CLI("reload")

		require.Equal(s, 2, reload.Exit)
		require.Contains(s, reload.Output(), "eth7")
		s.requireNoWrite(d)
		s.AddLink("eth7", "203.0.113.7/24")
		s.Consul.WaitAddress("web", "203.0.113.7")
	})
}

func TestTheLastOfManyQuickReloadsWins(t *testing.T) {
	run(t, func(s *site) {
		s.AddLink("eth2", "203.0.113.2/24")
		s.ServeHTTP(":8080")
		s.Consul.Register(service("web", onEth0, httpCheck(onEth0)))
		d := s.StartDaemon(lab.UseEth0)

		for range 20 {
			d.SIGHUP(lab.UseEth1)
			d.SIGHUP(lab.UseEth0)
		}
		d.SIGHUP(`client_interface = "eth2"`)

		s.Consul.WaitAddress("web", "203.0.113.2")
		d.WaitHealthy()
		require.Equal(s, healthURL("203.0.113.2"), s.stored("checks")["service:web"].ChkType["HTTP"])
	})
}

func TestAFolderOfHCLAndJSONIsReadAgain(t *testing.T) {
	run(t, func(s *site) {
		d := s.NewDaemon("")
		d.ConfigPath = s.Dir("readdress.d")
		s.WriteFile("readdress.d/main.hcl", lab.UseEth0)
		d.Start()

		s.WriteFile("readdress.d/web.json", `{"service": {"name": "web", "port": 8080}}`)
		require.Zero(s, d.CLI("reload").Exit)

		s.Consul.WaitAddress("web", onEth0)
	})
}

func TestTheInterfaceFlagIsAWholeConfig(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0))
		d := s.NewDaemon("")
		d.Process = s.Start("readdress", d.Command("run", "--interface", "eth0"))
		d.WaitReady(func() bool { return s.Exec(d.Command("status")).Exit == 0 })

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("web", fresh)
	})
}

func TestReloadNamesTheErrorInAConfigThatNoLongerLeadsToTheDaemon(t *testing.T) {
	run(t, func(s *site) {
		d := s.StartDaemon(lab.UseEth0 + `state_dir = "` + s.Dir("elsewhere") + `"`)
		d.WriteConfig("{{{")

		result := d.CLI("reload")

		require.Equal(s, 1, result.Exit)
		require.Contains(s, result.Stderr, "readdress.hcl:1")
	})
}
