package lab

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"
)

// Records returns the text of all that the daemon has stored about services.
func (d *Daemon) Records() string {
	d.host.Helper()
	paths, err := filepath.Glob(filepath.Join(d.StateDir, "records", "*.json"))
	require.NoError(d.host, err)
	var all strings.Builder
	for _, path := range paths {
		content, _ := os.ReadFile(path) // it may have been removed just now
		all.Write(content)
	}
	return all.String()
}
