package state

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar"
)

var (
	ip    = netip.MustParseAddr
	pasts = map[string]binder.Past{"default": {Interface: "eth0", IPv4: ip("192.0.2.10")}}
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

// testdata/state.json was written by a daemon after a failover. A new format gets a new file beside it.
func TestVersion1KeepsOpening(t *testing.T) {
	stored, err := Read("testdata")
	require.NoError(t, err)
	assert.Equal(t, map[string]binder.Past{"default": {
		Selectors: []string{"eth0", "eth1"}, Interface: "eth1", IPv4: ip("198.51.100.10"), IPv6: ip("2001:db8::10"), NeedsIPv4: true,
		Floating: map[netip.Addr][]netip.Addr{ip("198.51.100.99"): {ip("198.51.100.10")}},
	}}, stored.Bindings)
	require.NotEmpty(t, stored.Registrar)
	_, err = registrar.New(registrar.Options{Memory: stored.Registrar})
	require.NoError(t, err)
}

func TestBindingsRideAlongWithASave(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	s := open(t, dir)
	s.SetBindings(pasts)
	require.NoFileExists(t, s.path(stateFile))
	require.NoError(t, s.Save([]byte(`{"a":1}`), nil))

	stored, err := Read(dir)
	require.NoError(t, err)
	assert.Equal(t, Contents{Bindings: pasts, Registrar: []byte(`{"a":1}`)}, stored)
	assert.Equal(t, os.FileMode(0o600), stat(t, s.path(stateFile)).Mode())
	assert.Equal(t, os.FileMode(0o700), stat(t, dir).Mode().Perm())
}

func TestNothingIsWrittenUnlessItChanged(t *testing.T) {
	dir, sources := t.TempDir(), []config.Source{{Path: "a.hcl", Text: "text"}}
	write := func() *Store {
		s := open(t, dir)
		_, err := s.Load()
		require.NoError(t, err)
		s.SetBindings(pasts)
		require.NoError(t, s.Save([]byte(`{}`), nil))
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

	s.SetBindings(nil)
	require.NoError(t, s.Flush())
	stored, err := Read(dir)
	require.NoError(t, err)
	assert.Equal(t, Contents{Bindings: map[string]binder.Past{}, Registrar: []byte(`{}`)}, stored)
}

func TestAFailedSaveIsMadeUpFor(t *testing.T) {
	s := open(t, t.TempDir())
	require.NoError(t, os.Mkdir(s.path(stateFile), 0o700))
	first := s.Save([]byte(`{}`), nil)
	require.Error(t, first)
	require.EqualError(t, s.Save([]byte(`{}`), nil), first.Error(), "one failure reads the same each time")

	require.NoError(t, os.Remove(s.path(stateFile)))
	require.NoError(t, s.Save([]byte(`{}`), nil))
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
	for _, text := range []string{"", "null", "{}", "[]", `{"version":1`, `{"version":"1"}`, `{"version":1,"bindings":{"a":{"ipv4":"x"}}}`} {
		_, err := decode[Contents]([]byte(text))
		require.ErrorIs(t, err, ErrCorrupt, text)
	}
	_, err := decode[Contents]([]byte(`{"version":3,"bindings":"of another shape"}`))
	require.ErrorContains(t, err, "newer readdress")
	require.NotErrorIs(t, err, ErrCorrupt)
}

func TestSetAsideKeepsTheFile(t *testing.T) {
	s := open(t, t.TempDir())
	require.NoError(t, os.WriteFile(s.path(stateFile), []byte("half"), 0o600))
	aside, err := s.SetAside(time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC))
	require.NoError(t, err)
	assert.Equal(t, s.path("state.json.corrupt-20300102T030405.000Z"), aside)
	assert.EqualValues(t, len("half"), stat(t, aside).Size())
	assert.NoFileExists(t, s.path(stateFile))
}

func TestAHugeFileIsRefusedUnread(t *testing.T) {
	s := open(t, t.TempDir())
	require.NoError(t, os.WriteFile(s.path(stateFile), nil, 0o600))
	require.NoError(t, os.Truncate(s.path(stateFile), 1<<36))
	_, err := s.Load()
	require.ErrorContains(t, err, "larger than 64 MiB")
}

func FuzzDecode(f *testing.F) {
	golden, err := os.ReadFile("testdata/state.json")
	require.NoError(f, err)
	f.Add(golden)
	f.Add([]byte(`{"version":1,"bindings":{"a":{"floating":{"":[""]}}},"registrar":null}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		stored, err := decode[Contents](data)
		if err != nil {
			require.Zero(t, stored)
			return
		}
		_, _ = registrar.New(registrar.Options{Memory: stored.Registrar}) // these may refuse, but not panic
		if common, records, err := split(stored.Registrar); err == nil {
			head{Contents: Contents{Registrar: common}}.with(records)
		}

		rewrite := func(c Contents) []byte { return head{Contents: c}.encode() }
		again, err := decode[Contents](rewrite(stored))
		require.NoError(t, err)
		require.Equal(t, rewrite(stored), rewrite(again))
	})
}
