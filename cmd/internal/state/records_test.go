package state

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func copyVersion1(t *testing.T) (dir string, golden []byte) {
	t.Helper()
	golden, err := os.ReadFile("testdata/state.json")
	require.NoError(t, err)
	dir = t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, stateFile), golden, 0o600))
	return dir, golden
}

func load(t *testing.T, dir string) *Store {
	t.Helper()
	s := open(t, dir)
	_, err := s.Load()
	require.NoError(t, err)
	return s
}

// requireState compares all that dir holds with a state.json of version 1.
func requireState(t *testing.T, dir string, version1 []byte) {
	t.Helper()
	want, err := decode[Contents](version1)
	require.NoError(t, err)
	got, err := Read(dir)
	require.NoError(t, err)
	require.Equal(t, want.Bindings, got.Bindings)
	require.JSONEq(t, string(want.Registrar), string(got.Registrar))
}

func TestVersion1IsMigratedWholeAndKept(t *testing.T) {
	dir, golden := copyVersion1(t)
	s := load(t, dir)
	require.NoError(t, s.Flush())

	requireState(t, dir, golden)
	h, err := readFile[head](s.path(stateFile))
	require.NoError(t, err)
	require.Equal(t, 2, h.Version)
	require.NotContains(t, string(h.Registrar), "owners-token")
	kept, err := os.ReadFile(s.path(version1File))
	require.NoError(t, err)
	require.Equal(t, golden, kept)
	require.Equal(t, os.FileMode(0o600), stat(t, filepath.Join(dir, recordsDir, fileName("service:api"))).Mode())
}

// Until its last step a migration leaves state.json as it was, with any part of the new files beside it.
func TestAMigrationSurvivesACrashAtAnyPoint(t *testing.T) {
	stale := `{"version":2,"key":"service:gone","record":{"proxied":true}}`
	for name, left := range map[string]map[string]string{
		"in the copy":      {".state.v1.json123": `{"vers`},
		"after the copy":   {version1File: "an older one"},
		"in a record":      {"records/." + fileName("service:api") + "123": `{"version":2,"ke`},
		"between records":  {"records/" + fileName("service:db"): `{"version":2,"key":"service:db","record":{}}`},
		"in state.json":    {".state.json123": `{"version":2,"bin`},
		"after a rollback": {"records/" + fileName("service:gone"): stale},
	} {
		t.Run(name, func(t *testing.T) {
			dir, golden := copyVersion1(t)
			require.NoError(t, os.Mkdir(filepath.Join(dir, recordsDir), 0o700))
			for path, content := range left {
				require.NoError(t, os.WriteFile(filepath.Join(dir, path), []byte(content), 0o600))
			}
			requireState(t, dir, golden)
			require.NoError(t, load(t, dir).Flush())
			requireState(t, dir, golden)
			for folder, want := range map[string]int{dir: 3, filepath.Join(dir, recordsDir): 3} {
				entries, err := os.ReadDir(folder)
				require.NoError(t, err)
				require.Len(t, entries, want)
			}
		})
	}
}

func TestAMigrationThatFailsLeavesVersion1(t *testing.T) {
	dir, golden := copyVersion1(t)
	s := load(t, dir)
	require.NoError(t, os.Mkdir(s.path(version1File), 0o700))
	require.Error(t, s.Flush())
	now, err := os.ReadFile(s.path(stateFile))
	require.NoError(t, err)
	require.Equal(t, golden, now)
}

func TestASaveWritesOnlyTheRecordsThatChanged(t *testing.T) {
	dir, _ := copyVersion1(t)
	s := load(t, dir)
	require.NoError(t, s.Flush())
	file := func(key string) string { return filepath.Join(dir, recordsDir, fileName(key)) }
	head, db := stat(t, s.path(stateFile)), stat(t, file("service:db"))

	require.NoError(t, s.Save(s.common, records{"service:api": nil, "service:a/../b": []byte(`{"proxied":true}`)}))

	require.True(t, os.SameFile(head, stat(t, s.path(stateFile))))
	require.True(t, os.SameFile(db, stat(t, file("service:db"))))
	require.NoFileExists(t, file("service:api"))
	stored, err := Read(dir)
	require.NoError(t, err)
	require.Contains(t, string(stored.Registrar), `"service:a/../b":{"proxied":true}`)
}

func TestWhatIsDeletedUnderTheDaemonIsWrittenAgain(t *testing.T) {
	for _, pattern := range []string{"*", stateFile, recordsDir, "records/*"} {
		dir, golden := copyVersion1(t)
		s := load(t, dir)
		require.NoError(t, s.Flush())
		paths, err := filepath.Glob(filepath.Join(dir, pattern))
		require.NoError(t, err)
		for _, path := range paths {
			require.NoError(t, os.RemoveAll(path))
		}
		_ = os.Chtimes(s.path(recordsDir), time.Time{}, time.Now().Add(time.Second)) // a coarse clock would not have moved yet
		require.NoError(t, s.Flush())
		requireState(t, dir, golden)
	}
}

func TestACorruptRecordCostsNoOther(t *testing.T) {
	dir, _ := copyVersion1(t)
	s := load(t, dir)
	require.NoError(t, s.Flush())
	require.NoError(t, os.WriteFile(filepath.Join(dir, recordsDir, fileName("service:db")), []byte(`{"version":2,"key":"serv`), 0o600))

	_, err := s.Load()
	require.ErrorIs(t, err, ErrCorrupt)
	aside, err := s.SetAside(time.Now())
	require.NoError(t, err)
	require.FileExists(t, filepath.Join(aside, fileName("service:db")))
	stored, err := s.Load()
	require.NoError(t, err)
	require.Contains(t, string(stored.Registrar), "service:api")
	require.NotContains(t, string(stored.Registrar), "service:db")
}
