package state

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/services"
)

func load(t *testing.T, dir string) *Store {
	t.Helper()
	s := open(t, dir)
	_, err := s.Load()
	require.NoError(t, err)
	return s
}

func TestASaveWritesOnlyTheRecordsThatChanged(t *testing.T) {
	dir := copyOf(t, 1)
	s := load(t, dir)
	require.NoError(t, s.Flush())
	file := func(key string) string { return filepath.Join(dir, recordsDir, fileName(key)) }
	head, db := stat(t, s.path(stateFile)), stat(t, file("service:db"))

	require.NoError(t, s.Save(services.Memory{Common: s.common, Records: records{"service:api": nil, "service:a/../b": []byte(`{"proxied":true}`)}}))

	require.True(t, os.SameFile(head, stat(t, s.path(stateFile))))
	require.True(t, os.SameFile(db, stat(t, file("service:db"))))
	require.NoFileExists(t, file("service:api"))
	require.JSONEq(t, `{"proxied":true}`, string(read(t, dir).Registrar.Records["service:a/../b"]))
}

func TestWhatIsDeletedUnderTheDaemonIsWrittenAgain(t *testing.T) {
	for _, pattern := range []string{"*", stateFile, recordsDir, "records/*"} {
		dir := copyOf(t, 1)
		s := load(t, dir)
		require.NoError(t, s.Flush())
		paths, err := filepath.Glob(filepath.Join(dir, pattern))
		require.NoError(t, err)
		for _, path := range paths {
			require.NoError(t, os.RemoveAll(path))
		}
		_ = os.Chtimes(s.path(recordsDir), time.Time{}, time.Now().Add(time.Second)) // a coarse clock would not have moved yet
		require.NoError(t, s.Flush())
		requireState(t, dir, 1)
	}
}

func TestDamageCostsOnlyWhatIsDamaged(t *testing.T) {
	web := filepath.Join(recordsDir, fileName("service:web"))
	for name, c := range map[string]struct {
		file    string
		damage  func(string) string
		records int
	}{
		"half a record":        {web, func(text string) string { return text[:len(text)/2] }, 3},
		"a bad value in one":   {web, strings.NewReplacer(`"at":"10.1.0.77"`, `"at":"10.0.0.x"`).Replace, 3},
		"half of state.json":   {stateFile, func(text string) string { return text[:len(text)/2] }, 4},
		"a bad value in there": {stateFile, strings.NewReplacer(`"ipv4":"10.1.0.77"`, `"ipv4":"x"`).Replace, 4},
		"a bad list of moves":  {stateFile, strings.NewReplacer(`"time":"2026`, `"time":"x`).Replace, 4},
	} {
		t.Run(name, func(t *testing.T) {
			dir := copyOf(t, 2)
			first := load(t, dir)
			require.NoError(t, errors.Join(first.Flush(), first.Close()))
			text, err := os.ReadFile(filepath.Join(dir, c.file))
			require.NoError(t, err)
			damaged := c.damage(string(text))
			require.NoError(t, os.WriteFile(filepath.Join(dir, c.file), []byte(damaged), 0o600))

			s := open(t, dir)
			stored, err := s.Load()

			require.NoError(t, err)
			require.Len(t, stored.Registrar.Records, c.records)
			require.True(t, stored.History.Knows(ip("10.1.0.10")) && stored.History.Knows(ip("10.1.0.77")), "%v", stored.History)
			require.NoError(t, s.Save(services.Memory{Common: []byte(`{}`)}))
			require.Len(t, s.KeptAside(), 1)
			kept, err := os.ReadFile(s.KeptAside()[0])
			require.NoError(t, err)
			require.Equal(t, damaged, string(kept))
			require.Empty(t, read(t, dir).damaged)
		})
	}
}
