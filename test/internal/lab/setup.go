package lab

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/stretchr/testify/require"
)

var printedFile = regexp.MustCompile(`(?m)^Write (\S+), with mode \d+:\n((?:  .*\n|\n)+)`)

// FollowSetup writes the files that `readdress setup` has printed, as it does on a host without systemd.
func (h *Host) FollowSetup(setup Result, token string) {
	h.Helper()
	require.Zero(h, setup.Exit, setup.Output())
	require.Contains(h, setup.Stdout, "Nothing was changed")
	for _, file := range printedFile.FindAllStringSubmatch(setup.Stdout, -1) {
		require.NoFileExists(h, file[1])
		require.NoError(h, os.MkdirAll(filepath.Dir(file[1]), 0o755))
		h.WriteFile(file[1], strings.Replace(file[2], "(the token)", token, 1))
	}
}
