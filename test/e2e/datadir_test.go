package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestNothingAdoptedIsWrittenWhileTheDataDirIsUnreadable(t *testing.T) {
	run(t, func(s *site) {
		s.ServeHTTP(":8080")
		s.Consul.Register(service("checked", onEth0, httpCheck(onEth0)), service("bare", onEth0))
		reveal := s.Consul.HideDataDir()
		d := s.StartDaemon(lab.UseEth0 + declaredWeb)
		s.Consul.WaitAddress("web", onEth0)

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("web", fresh)
		d.WaitState("checked", lab.Failed)
		require.Contains(s, d.WaitState("bare", lab.Failed).Reason, s.Consul.DataDir)
		s.requireWritten(d, "web", "web")
		status := d.CLI("status")
		require.Equal(s, 2, status.Exit)
		require.Contains(s, d.WaitProblem("data_dir").Message, "permission denied")
		require.Contains(s, oneLine(status.Stdout), d.WaitProblem("data_dir").Cure)

		reveal()

		d.WaitHealthy()
		s.requireWritten(d, "web", "web", "checked", "bare")
	})
}

// oneLine undoes the wrapping of text for a terminal.
func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestACheckWhoseFileMakesNoSenseIsLeftAloneAndReported(t *testing.T) {
	run(t, func(s *site) {
		s.ServeHTTP(":8080")
		s.Consul.Register(service("checked", onEth0, httpCheck(onEth0)))
		files, err := filepath.Glob(filepath.Join(s.Consul.DataDir, "checks", "*"))
		require.NoError(s, err)
		intact := s.ReadFile(files[0])
		s.WriteFile(files[0], "a format of the future")
		d := s.StartDaemon(lab.UseEth0)

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("checked", fresh)
		require.Contains(s, d.WaitState("checked", lab.Failed).Reason, "service:checked")
		require.Equal(s, "a format of the future", s.ReadFile(files[0]))

		s.WriteFile(files[0], intact)

		d.WaitHealthy()
		require.Equal(s, healthURL(fresh), s.stored("checks")["service:checked"].ChkType["HTTP"])
	})
}

func TestTheDataDirOfAnotherAgentIsNotBelieved(t *testing.T) {
	run(t, func(s *site) {
		other := s.NewHost("other").StartConsul()
		namesake := service("web", onEth0)
		namesake.Port = 9999
		other.Register(namesake)
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0 + `consul { data_dir = "` + other.DataDir + `" }`)

		s.Renumber(onEth0, fresh)

		d.WaitState("web", lab.Failed)
		s.requireNoWrite(d)
	})
}

func TestOnADevAgentTheServiceMovesAndItsChecksAreReported(t *testing.T) {
	run(t, func(s *site) {
		web := service("web", onEth0, httpCheck(onEth0))
		web.Tags = []string{"v2"}
		s.Consul.Register(web)
		d := s.StartDaemon(lab.UseEth0)

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("web", fresh)
		require.Equal(s, web.Tags, s.Consul.Service("web").Tags)
		require.Contains(s, s.Consul.Checks(), "service:web")
		d.WaitStatus(func(t require.TestingT, status lab.Status) {
			require.Contains(t, status.Service("web").Reason, "service:web")
		})
		s.requireWritten(d, "web")
	}, lab.WithDevMode())
}
