package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func stateFile(d *lab.Daemon) string { return filepath.Join(d.StateDir, "state.json") }

func TestAChangeWhileKilledIsRepairedAtTheNextStart(t *testing.T) {
	run(t, func(s *site) {
		workload := s.ServeHTTP(":8080")
		s.consul.Register(service("web", onEth0, httpCheck(onEth0), ttlCheck("beat", "1h")))
		heartbeat := func() { require.NoError(s, s.consul.API.Agent().UpdateTTL("beat", "alive", api.HealthPassing)) }
		d := s.start(useEth0)

		d.Kill()
		s.renumber()
		heartbeat()
		d.Launch()

		workload.WaitRequestOn(fresh)
		heartbeat()
		s.consul.WaitDNS("web", fresh)
	})
}

func TestASwapWhileStoppedIsAppliedAtTheNextStart(t *testing.T) {
	run(t, func(s *site) {
		s.consul.Register(service("web", onEth0))
		d := s.start(useEth0)

		d.Stop()
		d.WriteConfig(useEth1)
		d.Launch()

		s.consul.WaitAddress("web", onEth1)
	})
}

func TestAnAddressIsStoredBeforeAnyServiceIsPutOnIt(t *testing.T) {
	run(t, func(s *site) {
		s.consul.Register(service("web", onEth0))
		d := s.start(useEth0)
		s.front.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			if r.Method == http.MethodPut {
				d.Pause() // It never learns that the write worked.
			}
			agent.ServeHTTP(w, r)
		})
		s.renumber()
		s.consul.WaitAddress("web", fresh)
		d.Kill()
		s.front.Intercept(nil)

		s.eth0.Renumber(fresh+"/24", "192.0.2.78/24")
		d.Launch()

		s.consul.WaitAddress("web", "192.0.2.78")
	})
}

func TestTheStateIsPrivateAndLocked(t *testing.T) {
	run(t, func(s *site) {
		d := s.start(useEth0)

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
		s.consul.Register(service("web", onEth0))
		d := s.daemon(useEth0)
		s.WriteFile(stateFile(d), torn)

		d.Start()

		aside, err := filepath.Glob(stateFile(d) + ".corrupt-*")
		require.NoError(s, err)
		require.Len(s, aside, 1)
		require.Equal(s, torn, s.ReadFile(aside[0]))
		require.Contains(s, d.CLI("status").Stdout, aside[0])
		s.renumber()
		s.consul.WaitAddress("web", fresh)
	})
}

func TestAStateFromANewerVersionIsRefusedUntouched(t *testing.T) {
	run(t, func(s *site) {
		const newer = `{"version": 99, "bindings": ["of another shape"]}`
		d := s.daemon(useEth0 + declaredWeb)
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
		s.consul.Register(service("web", onEth0))
		d := s.start(useEth0)
		require.NoError(s, os.Chmod(d.StateDir, 0o500))

		s.renumber()

		require.Contains(s, d.WaitProblem("state").Message, "permission denied")
		s.requireNoWrite(d)

		require.NoError(s, os.Chmod(d.StateDir, 0o700))
		s.consul.WaitAddress("web", fresh)
	})
}

func TestADeletedStateDirIsMadeAgain(t *testing.T) {
	run(t, func(s *site) {
		s.consul.Register(service("web", onEth0))
		d := s.daemon(useEth0)
		d.StateDir = filepath.Join(d.StateDir, "inner")
		d.Start()
		require.NoError(s, os.RemoveAll(d.StateDir))

		s.renumber()

		s.consul.WaitAddress("web", fresh)
		require.Contains(s, s.ReadFile(filepath.Join(d.StateDir, "state.json")), onEth0)
		require.Contains(s, d.CLI("run").Stderr, "locked")
		s.WaitFor("status to answer", func() bool { return d.CLI("status").Exit == 0 })
	})
}
