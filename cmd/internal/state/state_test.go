package state

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar/services"
)

var (
	ip    = netip.MustParseAddr
	pasts = binder.History{"default": {Interface: "eth0", IPv4: ip("192.0.2.10")}}
)

func open(t *testing.T, dir string) *Store {
	t.Helper()
	s, err := Open(dir)
	require.NoError(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func stat(t *testing.T, path string) os.FileInfo {
	t.Helper()
	info, err := os.Stat(path)
	require.NoError(t, err)
	return info
}

func TestBindingsRideAlongWithASave(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	s := open(t, dir)
	s.SetHistory(pasts)
	require.NoFileExists(t, s.path(stateFile))
	require.NoError(t, s.Save(services.Memory{Common: []byte(`{"a":1}`)}))

	stored, err := Read(dir)
	require.NoError(t, err)
	assert.Equal(t, pasts, stored.History)
	assert.JSONEq(t, `{"a":1}`, string(stored.Registrar.Common))
	assert.Equal(t, os.FileMode(0o600), stat(t, s.path(stateFile)).Mode())
	assert.Equal(t, os.FileMode(0o700), stat(t, dir).Mode().Perm())
}

func TestNothingIsWrittenUnlessItChanged(t *testing.T) {
	dir, sources := t.TempDir(), []config.Source{{Path: "a.hcl", Text: "text"}}
	write := func() *Store {
		s := open(t, dir)
		_, err := s.Load()
		require.NoError(t, err)
		s.SetHistory(pasts)
		require.NoError(t, s.Save(services.Memory{Common: []byte(`{}`)}))
		require.NoError(t, s.Flush())
		require.NoError(t, s.SaveLastGood(sources))
		return s
	}
	s := write()
	// A second name keeps each inode from being used again.
	for _, name := range []string{stateFile, lastGoodFile} {
		require.NoError(t, os.Link(s.path(name), s.path("first-"+name)))
	}
	s.Close()
	s = write()
	for _, name := range []string{stateFile, lastGoodFile} {
		assert.True(t, os.SameFile(stat(t, s.path(name)), stat(t, s.path("first-"+name))), name)
	}
	good, err := LastGood(dir)
	require.NoError(t, err)
	assert.Equal(t, sources, good)

	s.SetHistory(nil)
	require.NoError(t, s.Flush())
	stored, err := Read(dir)
	require.NoError(t, err)
	assert.Empty(t, stored.History)
}

func TestAFailedSaveIsMadeUpFor(t *testing.T) {
	s := open(t, t.TempDir())
	require.NoError(t, os.Mkdir(s.path(stateFile), 0o700))
	first := s.Save(services.Memory{Common: []byte(`{}`)})
	require.Error(t, first)
	require.EqualError(t, s.Save(services.Memory{Common: []byte(`{}`)}), first.Error(), "one failure reads the same each time")

	require.NoError(t, os.Remove(s.path(stateFile)))
	require.NoError(t, s.Save(services.Memory{Common: []byte(`{}`)}))
	entries, err := os.ReadDir(s.Dir().Name())
	require.NoError(t, err)
	require.Len(t, entries, 1)
	assert.Equal(t, stateFile, entries[0].Name())
}

func TestOneDaemonAtATime(t *testing.T) {
	dir := t.TempDir()
	first := open(t, dir)
	leftover := first.path(".state.json12345")
	require.NoError(t, os.WriteFile(leftover, nil, 0o600))
	_, err := Open(dir)
	require.ErrorIs(t, err, ErrLocked)
	require.FileExists(t, leftover)

	first.Close()
	open(t, dir)
	require.NoFileExists(t, leftover)
}

func TestCorruptIsToldFromNewer(t *testing.T) {
	for _, text := range []string{"", "null", "{}", "[]", `{"version":1`, `{"version":"1"}`} {
		_, err := decode[head]([]byte(text), version)
		require.ErrorIs(t, err, ErrCorrupt, text)
	}
	_, err := decode[head]([]byte(`{"version":4,"bindings":"of another shape"}`), version)
	require.ErrorContains(t, err, "newer readdress")
	require.NotErrorIs(t, err, ErrCorrupt)
}

func TestAHugeFileIsRefusedUnread(t *testing.T) {
	s := open(t, t.TempDir())
	require.NoError(t, os.WriteFile(s.path(stateFile), nil, 0o600))
	require.NoError(t, os.Truncate(s.path(stateFile), 1<<36))
	_, err := s.Load()
	require.ErrorContains(t, err, "larger than 64 MiB")
}

func FuzzRead(f *testing.F) {
	for _, folder := range []string{"version1", "version2"} {
		golden, err := os.ReadFile(filepath.Join("testdata", folder, stateFile))
		require.NoError(f, err)
		f.Add(golden)
	}
	f.Add([]byte(`{"version":1,"bindings":{"a":{"floating":{"":[""]}}},"registrar":null}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		s := open(t, t.TempDir())
		require.NoError(t, os.WriteFile(s.path(stateFile), data, 0o600))
		stored, err := s.Load()
		if err != nil {
			require.ErrorContains(t, err, "newer readdress")
			return
		}
		services.New(services.Options{Memory: stored.Registrar})

		require.NoError(t, s.Flush())
		require.Equal(t, encodeHead(stored.History, nil, nil), encodeHead(read(t, s.Dir().Name()).History, nil, nil))
	})
}
