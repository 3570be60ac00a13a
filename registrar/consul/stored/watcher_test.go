package stored_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/consul/stored"
)

func TestAWatcherTellsOfOthersWritesAndNotOfOurs(t *testing.T) {
	dir := write(t, t.TempDir(), map[string]string{"services/old": "", "checks/old": ""})
	store := func(folder, id string) {
		draft := filepath.Join(dir, folder, "draft.tmp")
		require.NoError(t, os.WriteFile(draft, nil, 0o600))
		require.NoError(t, os.Rename(draft, filepath.Join(dir, folder, fmt.Sprintf("%x", sha256.Sum256([]byte(id))))))
	}
	var w stored.Watcher
	var changes atomic.Int32
	defer w.Start(func() { changes.Add(1) })()
	require.NoError(t, w.Follow(dir))

	done := w.Ours("web")
	store("services", "web")
	store("services", "web-sidecar-proxy")
	store("checks", "service:web")
	store("services", "db")
	done()
	require.EqualValues(t, 1, changes.Load(), "only db is another's")

	store("services", "web")
	require.NoError(t, os.Remove(filepath.Join(dir, "checks", "old")))
	require.Eventually(t, func() bool { return changes.Load() == 3 }, time.Minute, time.Millisecond)
}
