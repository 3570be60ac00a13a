package lab

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"
)

// Path returns a path in the host's own folder, which is in memory.
func (h *Host) Path(elem ...string) string {
	return filepath.Join(memoryDir(), h.Name, filepath.Join(elem...))
}

// Dir makes a folder at [Host.Path] that the lab's processes own.
func (h *Host) Dir(elem ...string) string {
	h.Helper()
	return h.makeDir(h.Path(elem...))
}

// DiskDir is [Host.Dir] on the file system of $TMPDIR, for measurements that
// should pay for fsync.
func (h *Host) DiskDir(name string) string {
	h.Helper()
	return h.makeDir(filepath.Join(os.Getenv(envDir), "disk", h.Name, name))
}

func (h *Host) makeDir(path string) string {
	h.Helper()
	if _, err := os.Stat(path); err != nil {
		h.makeDir(filepath.Dir(path))
		require.NoError(h, os.Mkdir(path, 0o755))
		require.NoError(h, os.Chown(path, owner(), owner()))
	}
	return path
}

// WriteFile atomically writes a file that the lab's processes own, and returns
// its path. A relative name is taken as by [Host.Path]. A file that starts with
// "#!" is executable.
func (h *Host) WriteFile(name, content string) string {
	h.Helper()
	path := name
	if !filepath.IsAbs(name) {
		path = h.Path(name)
	}
	mode := os.FileMode(0o600)
	if strings.HasPrefix(content, "#!") {
		mode = 0o700
	}
	draft := filepath.Join(h.makeDir(filepath.Dir(path)), ".draft")
	require.NoError(h, os.WriteFile(draft, []byte(content), mode))
	require.NoError(h, os.Chown(draft, owner(), owner()))
	require.NoError(h, os.Rename(draft, path))
	return path
}

// ReadFile returns the content of a file that must exist.
func (h *Host) ReadFile(path string) string {
	h.Helper()
	content, err := os.ReadFile(path)
	require.NoError(h, err)
	return string(content)
}
