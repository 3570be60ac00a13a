package stored

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEventsTellARevivalFromOtherOrders(t *testing.T) {
	// The agent writes (w) by renaming, and removes (r) by unlinking.
	for order, revived := range map[string]bool{"rw": true, "w": false, "wr": false, "ww": false, "rww": false, "wrw": false} {
		dir := t.TempDir()
		path := filepath.Join(dir, "services", "web")
		write := func() {
			require.NoError(t, os.WriteFile(path+".tmp", nil, 0o600))
			require.NoError(t, os.Rename(path+".tmp", path))
		}
		require.NoError(t, os.Mkdir(filepath.Dir(path), 0o700))
		write()

		events := record(t, dir)
		for _, step := range order {
			if step == 'w' {
				write()
			} else {
				require.NoError(t, os.Remove(path))
			}
		}
		found := events.Revived([]Stamp{{Path: path}})
		require.Equal(t, revived, len(found) == 1 && Unchanged(found[0]), order)
	}
}

func TestEventsSeeAWriteBeforeItIsFinished(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "services", "web")
	require.NoError(t, os.Mkdir(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	file, _, err := stampOf(path)
	require.NoError(t, err)
	events := record(t, dir)
	require.True(t, events.Holds(file))

	require.NoError(t, os.WriteFile(path+"-1a2b.tmp", nil, 0o600))
	require.False(t, events.Holds(file))
	require.Zero(t, events.Changes())

	require.NoError(t, os.Rename(path+"-1a2b.tmp", path))
	require.Equal(t, 1, events.Changes())
}

func record(t *testing.T, dataDir string) *Events {
	var w Watcher
	t.Cleanup(w.Start(func() {}))
	require.NoError(t, w.Follow(dataDir))
	return w.Record()
}
