package stored_test

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/consul/stored"
)

const (
	webFile = `{"Token": "secret", "Service": {"ID": "web", "Service": "web", "Address": "192.0.2.10"}}`
	dbFile  = `{"Token": "secret", "Service": {"ID": "db", "Service": "db"}}`
)

// write puts files into dir as the agent does, by renaming, and returns dir.
func write(t testing.TB, dir string, files map[string]string) string {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path+"~", []byte(content), 0o600))
		require.NoError(t, os.Rename(path+"~", path))
	}
	return dir
}

func readDataDir(t testing.TB, files map[string]string) stored.Definitions {
	return new(stored.DataDir).Read(write(t, t.TempDir(), files), "")
}

func serviceIDs(found stored.Definitions) []string { return slices.Sorted(maps.Keys(found.Services)) }

func TestAnEmptyDataDirIsFineAndAMissingOneIsNot(t *testing.T) {
	require.NoError(t, readDataDir(t, nil).Err)
	require.ErrorIs(t, new(stored.DataDir).Read(filepath.Join(t.TempDir(), "gone"), "").Err, fs.ErrNotExist)
}

func TestAFileThatIsBeingWrittenIsPassedOver(t *testing.T) {
	found := readDataDir(t, map[string]string{"services/0f3a": webFile, "services/77b1-5c2e.tmp": `{"Tok`})
	require.NoError(t, found.Err)
	require.Equal(t, []string{"web"}, serviceIDs(found))
}

func TestABadFileIsNamedButNotQuotedAndTheRestIsRead(t *testing.T) {
	for name, content := range map[string]string{
		"services/torn":     `{"Token": "secret", "Serv`,
		"services/nameless": `{"Token": "secret", "Service": {"ID": "x"}}`,
		"services/deep":     strings.Repeat(`{"secret":`, 1e5),
		"services/huge":     dbFile + strings.Repeat(" ", stored.MaxFileSize),
		"checks/reshaped":   `{"Token": "secret", "Check": ["secret"]}`,
		"checks/numbered":   `{"Token": "secret", "Check": {"CheckID": 7}, "ChkType": {}}`,
	} {
		found := readDataDir(t, map[string]string{name: content, "services/web": webFile})
		require.ErrorContains(t, found.Err, name)
		require.NotContains(t, found.Err.Error(), "secret")
		require.Equal(t, []string{"web"}, serviceIDs(found))
	}
}

func TestAPipeIsNotOpened(t *testing.T) {
	dir := write(t, t.TempDir(), map[string]string{"services/web": webFile})
	require.NoError(t, syscall.Mkfifo(filepath.Join(dir, "services", "pipe"), 0o600))
	require.ErrorContains(t, new(stored.DataDir).Read(dir, "").Err, "not a regular file")
}

func TestAChangedFileIsReadAgain(t *testing.T) {
	var reader stored.DataDir
	dir := write(t, t.TempDir(), map[string]string{"services/web": webFile, "services/db": dbFile})
	before := reader.Read(dir, "").Services["web"]
	require.True(t, stored.Unchanged(before.File))

	write(t, dir, map[string]string{"services/web": strings.Replace(webFile, "192.0.2.10", "192.0.2.11", 1)})
	require.NoError(t, os.Remove(filepath.Join(dir, "services", "db")))

	require.False(t, stored.Unchanged(before.File))
	after := reader.Read(dir, "")
	require.Equal(t, []string{"web"}, serviceIDs(after))
	require.Equal(t, "192.0.2.11", after.Services["web"].Address())
}

func TestOnlyOneNamespaceIsRead(t *testing.T) {
	dir := write(t, t.TempDir(), map[string]string{
		"services/a": `{"Token": "a", "Service": {"ID": "web", "Service": "web", "Namespace": "default"}}`,
		"services/b": `{"Token": "b", "Service": {"ID": "web", "Service": "web", "Namespace": "team"}}`,
		"checks/b":   `{"Check": {"CheckID": "c", "Namespace": "team"}, "ChkType": {"TTL": 1}}`,
	})
	byDefault, team := new(stored.DataDir).Read(dir, ""), new(stored.DataDir).Read(dir, "team")

	require.Equal(t, []string{"a", "b"}, []string{byDefault.Services["web"].Token, team.Services["web"].Token})
	require.Empty(t, byDefault.Checks)
	require.Len(t, team.Checks, 1)
}

func TestAFieldOfALaterVersionIsSentBack(t *testing.T) {
	found := readDataDir(t, map[string]string{
		"services/web": `{"Service": {"ID": "web", "Service": "web", "Ports": [{"Name": "admin", "Port": 9000}]}}`,
		"checks/quic":  `{"Check": {"CheckID": "quic", "ServiceID": "web"}, "ChkType": {"QUIC": "web:443"}}`,
	})

	body := moveAll(found)[0].Body

	require.Len(t, body["Ports"], 1)
	require.Contains(t, body["Checks"].([]any)[0], "QUIC")
}

// seed adds the files that match pattern to the corpus.
func seed(f *testing.F, pattern string) {
	paths, err := filepath.Glob(pattern)
	require.NoError(f, err)
	require.NotEmpty(f, paths)
	for _, path := range paths {
		if raw, err := os.ReadFile(path); err == nil {
			f.Add(string(raw))
		}
	}
}

// requireUsable expects that whatever was read can be found by ID, moved and sent.
func requireUsable(t *testing.T, found stored.Definitions) {
	require.NotContains(t, found.Services, "")
	require.NotContains(t, found.Checks, "")
	for _, call := range moveAll(found) {
		require.NotEmpty(t, call.Body["ID"])
	}
}

func FuzzDataDirFile(f *testing.F) {
	seed(f, current+"data/*/*")
	f.Fuzz(func(t *testing.T, content string) {
		requireUsable(t, readDataDir(t, map[string]string{"services/a": content, "checks/a": content}))
	})
}
