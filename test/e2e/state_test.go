package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func stateFile(d *lab.Daemon) string { return filepath.Join(d.StateDir, "state.json") }

func TestAChangeWhileKilledIsRepairedAtTheNextStart(t *testing.T) {
	run(t, func(s *site) {
		workload := s.ServeHTTP(":8080")
		s.Consul.Register(service("web", onEth0, httpCheck(onEth0), ttlCheck("beat", "1h")))
		heartbeat := func() { require.NoError(s, s.Consul.API.Agent().UpdateTTL("beat", "alive", api.HealthPassing)) }
		d := s.StartDaemon(lab.UseEth0)

		d.Kill()
		s.Renumber(onEth0, fresh)
		heartbeat()
		d.Launch()

		workload.WaitRequestOn(fresh)
		heartbeat()
		s.Consul.WaitDNS("web", fresh)
	})
}

func TestASwapWhileStoppedIsAppliedAtTheNextStart(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0)

		d.Stop()
		d.WriteConfig(lab.UseEth1)
		d.Launch()

		s.Consul.WaitAddress("web", onEth1)
	})
}

func TestAnAddressIsStoredBeforeAnyServiceIsPutOnIt(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0)
		s.Front.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			if r.Method == http.MethodPut {
				d.Pause() // It never learns that the write worked.
			}
			agent.ServeHTTP(w, r)
		})
		s.Renumber(onEth0, fresh)
		s.Consul.WaitAddress("web", fresh)
		d.Kill()
		s.Front.Intercept(nil)

		s.Eth0.Renumber(fresh+"/24", "192.0.2.78/24")
		d.Launch()

		s.Consul.WaitAddress("web", "192.0.2.78")
	})
}

func TestTheStateIsPrivateAndLocked(t *testing.T) {
	run(t, func(s *site) {
		d := s.StartDaemon(lab.UseEth0)

		second := d.CLI("run")

		require.Equal(s, 1, second.Exit)
		require.Contains(s, second.Stderr, d.StateDir)
		d.WaitHealthy()
		info, err := os.Stat(stateFile(d))
		require.NoError(s, err)
		require.Equal(s, os.FileMode(0o600), info.Mode())
	})
}

func TestACorruptStateIsKeptAsideAndReported(t *testing.T) {
	run(t, func(s *site) {
		const torn = `{"version": 1, "bindings": {"defa`
		s.Consul.Register(service("web", onEth0))
		d := s.NewDaemon(lab.UseEth0)
		s.WriteFile(stateFile(d), torn)

		d.Start()

		aside, err := filepath.Glob(stateFile(d) + ".corrupt-*")
		require.NoError(s, err)
		require.Len(s, aside, 1)
		require.Equal(s, torn, s.ReadFile(aside[0]))
		require.Contains(s, d.CLI("status").Stdout, aside[0])
		s.Renumber(onEth0, fresh)
		s.Consul.WaitAddress("web", fresh)
	})
}

func TestDamagedStateCostsNoMoveAndStaysAProblem(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		files  string
		damage func(string) string
	}{
		"half of state.json":      {"state.json", func(text string) string { return text[:len(text)/2] }},
		"a bad value in a record": {"records/*", strings.NewReplacer(`"at":"`+onEth0, `"at":"10.0.0.x`).Replace},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *site) {
				s.Consul.Register(service("web", onEth0), service("db", onEth0))
				d := s.StartDaemon(lab.UseEth0)
				d.Stop()
				files, err := filepath.Glob(filepath.Join(d.StateDir, c.files))
				require.NoError(s, err)
				s.WriteFile(files[0], c.damage(s.ReadFile(files[0])))
				s.Renumber(onEth0, fresh)

				d.Start()
				d.Stop()
				d.Start()

				s.Consul.WaitAddress("web", fresh)
				s.Consul.WaitAddress("db", fresh)
				require.Contains(s, d.WaitProblem("state").Message, "corrupt")
			})
		})
	}
}

func TestAStateFromANewerVersionIsRefusedUntouched(t *testing.T) {
	run(t, func(s *site) {
		const newer = `{"version": 99, "bindings": ["of another shape"]}`
		d := s.NewDaemon(lab.UseEth0 + declaredWeb)
		s.WriteFile(stateFile(d), newer)

		result := d.CLI("run")

		require.Equal(s, 1, result.Exit)
		require.Contains(s, result.Stderr, "99")
		require.Equal(s, newer, s.ReadFile(stateFile(d)))
		require.Empty(s, s.written())
	})
}

func TestNothingMovesWhileTheStateCannotBeSaved(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0)
		require.NoError(s, os.Chmod(d.StateDir, 0o500))

		s.Renumber(onEth0, fresh)

		require.Contains(s, d.WaitProblem("state").Message, "permission denied")
		s.requireNoWrite(d)

		require.NoError(s, os.Chmod(d.StateDir, 0o700))
		s.Consul.WaitAddress("web", fresh)
	})
}

func TestADeletedStateDirIsMadeAgain(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0))
		d := s.NewDaemon(lab.UseEth0)
		d.StateDir = filepath.Join(d.StateDir, "inner")
		d.Start()
		require.NoError(s, os.RemoveAll(d.StateDir))

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("web", fresh)
		require.Contains(s, s.ReadFile(filepath.Join(d.StateDir, "state.json")), onEth0)
		require.Contains(s, d.CLI("run").Stderr, "locked")
		s.WaitFor("status to answer", func() bool { return d.CLI("status").Exit == 0 })
	})
}
