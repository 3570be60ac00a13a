package state

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/binder"
)

// Each folder in testdata was written by a daemon of that version, after a move. A new format gets a new folder beside them.
func copyOf(t *testing.T, version int) (dir string) {
	t.Helper()
	dir = t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(fmt.Sprint("testdata/version", version))))
	return dir
}

func read(t *testing.T, dir string) Contents {
	t.Helper()
	c, err := Read(dir)
	require.NoError(t, err)
	return c
}

// requireState compares all that dir holds with what an earlier version has written.
func requireState(t *testing.T, dir string, version int) {
	t.Helper()
	want, got := read(t, fmt.Sprint("testdata/version", version)), read(t, dir)
	require.Empty(t, got.damaged)
	require.Equal(t, want.History, got.History)
	require.Equal(t, want.Hooks, got.Hooks)
	require.Equal(t, want.Registrar, got.Registrar)
}

func TestVersion1OpensWhole(t *testing.T) {
	c := read(t, "testdata/version1")

	past := c.History[binder.Default]
	require.Equal(t, []string{"eth0", "eth1"}, past.Selectors)
	require.Equal(t, "eth1", past.Interface)
	require.Equal(t, ip("198.51.100.10"), past.Latest(ip("0.0.0.0")))
	require.Equal(t, ip("2001:db8::10"), past.Latest(ip("::")))
	require.True(t, past.NeedsIPv4)
	require.Contains(t, past.Floating, ip("198.51.100.99"))
	require.Equal(t, "2026-12-25 14:08:11.277499312 +0000 UTC", past.Addresses[ip("192.0.2.10")].Since.String())
	require.Contains(t, string(c.Registrar.Common), `"192.0.2.10":{"callers":["curl/7.88.1"]}`)

	var file struct{ Registrar struct{ Records records } }
	raw, err := os.ReadFile("testdata/version1/state.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(raw, &file))
	require.Len(t, file.Registrar.Records, 3)
	require.Equal(t, file.Registrar.Records, c.Registrar.Records)
}

func TestVersion2OpensWhole(t *testing.T) {
	c := read(t, "testdata/version2")

	past := c.History[binder.Default]
	require.Equal(t, ip("10.1.0.77"), past.Latest(ip("0.0.0.0")))
	require.True(t, past.Knows(ip("10.1.0.10")))
	require.Equal(t, "eth0", past.Homes["eth0"].Interface)
	require.Equal(t, ip("10.1.0.77"), c.Hooks[binder.Default][0])
	require.Contains(t, string(c.Registrar.Common), `"10.1.0.10":{"callers":["Go-http-client/1.1"]}`)
	require.Contains(t, string(c.Registrar.Common), `"id":"api","from":"10.1.0.10"`)
	require.Len(t, c.Registrar.Records, 4)
	require.Contains(t, string(c.Registrar.Records["service:api"]), "owners-token")
	require.Empty(t, c.damaged)
}

func TestAMigrationKeepsAllAndLeavesNoCopyOfATokenBehind(t *testing.T) {
	for _, old := range []int{1, 2} {
		dir := copyOf(t, old)
		require.NoError(t, os.WriteFile(filepath.Join(dir, version1Copy), []byte("owners-token"), 0o600))
		s := load(t, dir)
		require.NoError(t, s.Flush())

		requireState(t, dir, old)
		h, err := ReadFile[head](dir, stateFile, version)
		require.NoError(t, err)
		require.Equal(t, version, h.Version)
		require.NotContains(t, string(h.Registrar), "owners-token")
		require.NoFileExists(t, s.path(version1Copy))
		require.Equal(t, os.FileMode(0o600), stat(t, filepath.Join(dir, recordsDir, fileName("service:api"))).Mode())
	}
}

// Until its last step a migration leaves state.json as it was, with any part of the new files beside it.
func TestAMigrationSurvivesACrashAtAnyPoint(t *testing.T) {
	for name, left := range map[string]map[string]string{
		"in a record":      {"records/." + fileName("service:api") + "123": `{"version":3,"ke`},
		"between records":  {"records/" + fileName("service:db"): `{"version":3,"key":"service:db","record":{}}`},
		"in state.json":    {".state.json123": `{"version":3,"bin`},
		"after a rollback": {"records/" + fileName("service:gone"): `{"version":3,"key":"service:gone","record":{"proxied":true}}`},
	} {
		t.Run(name, func(t *testing.T) {
			dir := copyOf(t, 1)
			require.NoError(t, os.Mkdir(filepath.Join(dir, recordsDir), 0o700))
			for path, content := range left {
				require.NoError(t, os.WriteFile(filepath.Join(dir, path), []byte(content), 0o600))
			}
			requireState(t, dir, 1)
			require.NoError(t, load(t, dir).Flush())
			requireState(t, dir, 1)
			for folder, want := range map[string]int{dir: 2, filepath.Join(dir, recordsDir): 3} {
				entries, err := os.ReadDir(folder)
				require.NoError(t, err)
				require.Len(t, entries, want)
			}
		})
	}
}
