package state

import (
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
)

func readMemory(t *testing.T, content string) (agents.Memory, error) {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, agents.MemoryFile), []byte(content), 0o600))
	return ReadAgents(dir)
}

func TestTheFirstVersionOpensWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/agent-version1.json") // as that release wrote it, after one move
	require.NoError(t, err)
	address := netip.MustParseAddr("10.1.0.77")

	m, err := readMemory(t, string(stored))

	require.NoError(t, err)
	require.Equal(t, address, m.Known.Agent.Address)
	require.Equal(t, netip.IPv4Unspecified(), m.Known.Agent.AddressOf(consul.BindAddr))
	require.Equal(t, "10.9.0.2:8300", m.Known.Servers()[0].RPC.String())
	require.Equal(t, "/etc/consul.d/zz-readdress.json", m.Consul.File)
	require.Equal(t, map[netip.Addr]string{address: "default"}, m.Bindings)
	require.Equal(t, restart.NoDebt, m.Consul.Restart.Debt)

	owed, err := readMemory(t, strings.Replace(string(stored), `"caught_up":true`, `"owed":true`, 1))
	require.NoError(t, err)
	require.Equal(t, restart.OwesStart, owed.Consul.Restart.Debt)

	owed.Version = agents.MemoryVersion
	written, err := json.Marshal(owed)
	require.NoError(t, err)
	again, err := readMemory(t, string(written))
	require.NoError(t, err)
	require.Equal(t, owed, again)
}

func TestTheSecondVersionOpensWholeInEachPhaseOfAMove(t *testing.T) {
	stored, err := os.ReadFile("testdata/agent-version2.json") // as that release left it, killed during a goodbye
	require.NoError(t, err)
	from, to := netip.MustParseAddr("10.1.0.10"), netip.MustParseAddr("10.1.0.77")

	for phase, debt := range map[string]restart.Debt{
		"leaving": restart.OwesGoodbye, "holding": restart.OwesStart, "starting": restart.OwesStart,
		"rolling_back": restart.OwesStart, "joining": restart.NoDebt, "refused": restart.NoDebt,
	} {
		m, err := readMemory(t, strings.Replace(string(stored), "leaving", phase, 1))

		require.NoError(t, err, phase)
		require.Equal(t, from, m.Known.Agent.Address)
		require.Equal(t, "10.9.0.2:8300", m.Known.Servers()[0].RPC.String())
		require.Equal(t, "/etc/consul.d/zz-readdress.json", m.Consul.File)
		require.Equal(t, map[netip.Addr]string{from: "default"}, m.Bindings)
		move := m.Consul.Restart
		require.Equal(t, debt, move.Debt, phase)
		require.True(t, move.IsUnsettled, phase)
		require.Equal(t, map[netip.Addr]netip.Addr{from: to}, move.Move.Changes, phase)
		require.Equal(t, restart.Indexes{Health: 9, Join: 9}, move.AcceptedAs, phase)
	}
}

func TestAMemoryThatIsCutShortOrNewerIsAnError(t *testing.T) {
	for _, content := range []string{`{"version": 2, "kno`, `{"version": 99}`} {
		_, err := readMemory(t, content)
		require.Error(t, err, content)
	}
}
