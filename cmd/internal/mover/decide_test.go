package mover

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/cmd/internal/history"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/netwatch"
)

var (
	lost  = netip.MustParseAddr("10.1.0.10")
	fresh = netip.MustParseAddr("10.1.0.77")
	now   = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
)

// stranded is an agent whose address has just been replaced.
func stranded() (s situation) {
	s.Config = &config.Config{Agent: &config.Agent{}}
	s.Agent.Addresses.Advertise = lost
	s.Departures = []history.Departure{{From: lost, To: fresh, OutSince: now, LostAt: now}}
	s.Network.Links = []netwatch.Link{{Index: 2, Up: true, Carrier: true, Addresses: []netwatch.Address{{Prefix: netip.PrefixFrom(fresh, 24)}}}}
	return s
}

func TestWhenTheAgentIsRestarted(t *testing.T) {
	const never = time.Duration(-1)
	refused := func(s *situation) {
		s.Agent.Addresses.Advertise, s.attempt = fresh, attempt{To: fresh, OutSince: now, At: now, FailedAt: now.Add(6 * time.Second)}
	}
	for name, c := range map[string]struct {
		change func(*situation)
		after  time.Duration
	}{
		"stranded":                     {func(*situation) {}, 0},
		"after a failover":             {func(s *situation) { s.Departures[0].LostAt = now.Add(history.Grace) }, history.Grace},
		"no agent block":               {func(s *situation) { s.Config.Agent = nil }, never},
		"a server":                     {func(s *situation) { s.Agent.IsServer = true }, never},
		"its address works":            {func(s *situation) { s.Departures[0] = history.Departure{From: lost, To: fresh} }, never},
		"no binding had its address":   {func(s *situation) { s.Departures = nil }, never},
		"stopped":                      {func(s *situation) { s.stopped = true }, never},
		"stopped by us":                {func(s *situation) { s.stopped, s.attempt = true, attempt{To: fresh, At: now, Owed: true} }, firstPause},
		"stopped by us long ago":       {func(s *situation) { s.stopped, s.attempt = true, attempt{To: fresh, At: now.Add(-owedFor), Owed: true} }, never},
		"three failures":               {func(s *situation) { s.attempt = attempt{To: fresh, At: now, Failures: 3} }, 4 * firstPause},
		"very many failures":           {func(s *situation) { s.attempt = attempt{To: fresh, At: now, Failures: 1000} }, longestPause},
		"failures at another address":  {func(s *situation) { s.attempt = attempt{To: fresh.Next(), At: now, Failures: 9} }, 0},
		"its file has no effect":       {func(s *situation) { s.attempt = attempt{To: fresh, At: now, Failures: 1, Futile: true} }, never},
		"refused by the servers":       {refused, 6*time.Second + refusedFor},
		"refused, but taken after all": {func(s *situation) { refused(s); s.attempt.DoneAt = now }, never},
	} {
		t.Run(name, func(t *testing.T) {
			s := stranded()
			c.change(&s)

			to, at := s.target(now)

			if c.after == never {
				require.Zero(t, to)
				return
			}
			require.Equal(t, fresh, to)
			require.Equal(t, c.after, at.Sub(now))
		})
	}
}

func TestMemoryOfVersion1Opens(t *testing.T) {
	dir := t.TempDir()
	const stored = `{"version":1,"history":{"10.1.0.10":{"binding":"default","link":"eth0","swapped":true}},` +
		`"known":{"agent":{"node":"web-1","addresses":{"advertise_addr":"10.1.0.10"},"gossip_port":8301,"says_goodbye":true},` +
		`"servers":[{"gossip":"10.9.0.2:8301","rpc":"10.9.0.2:8300"}],"health_index":7},"file":"/etc/consul.d/zz-readdress.json",` +
		`"attempt":{"from":"10.1.0.10","to":"10.1.0.77","began":"2026-01-01T00:00:00Z","at":"2026-01-01T00:00:00Z","owed":true,"no_goodbye":""}}`
	require.NoError(t, os.WriteFile(filepath.Join(dir, memoryFile), []byte(stored), 0o600))

	elsewhere := t.TempDir()
	require.NoError(t, ReadMemory(dir).save(elsewhere))

	saved, err := os.ReadFile(filepath.Join(elsewhere, memoryFile))
	require.NoError(t, err)
	require.JSONEq(t, stored, string(saved))
}

func TestMemoryOfANewerVersionIsNotOverwritten(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, memoryFile), []byte(`{"version": 99, "history": []}`), 0o600))

	require.ErrorContains(t, ReadMemory(dir).save(dir), "newer readdress")
}
