package faults

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/test/internal/lab"
)

// A diskFault spoils the file system at dir until heal is called.
type diskFault struct {
	cause string
	begin func(h *lab.Host, dir string) (heal func())
}

var diskFaults = map[string]diskFault{
	"full": {"no space left", func(h *lab.Host, dir string) func() {
		filler := filepath.Join(dir, "filler")
		require.ErrorIs(h, os.WriteFile(filler, make([]byte, 2<<20), 0o600), unix.ENOSPC)
		return func() { require.NoError(h, os.Remove(filler)) }
	}},
	"read-only": {"read-only file system", func(h *lab.Host, dir string) func() {
		remount := func(flags uintptr) {
			h.Eventually(func(t require.TestingT) { // It is refused while a file is being written.
				require.NoError(t, unix.Mount("", dir, "", unix.MS_REMOUNT|flags, ""))
			})
		}
		remount(unix.MS_RDONLY)
		return func() { remount(0) }
	}},
}

func eachDiskFault(t *testing.T, story func(s *site, cause string, heal func())) {
	for name, fault := range diskFaults {
		t.Run(name, func(t *testing.T) {
			t.Helper()
			lab.Run(t, func(h *lab.Host) {
				s := newSite(h, 3)
				require.NoError(h, unix.Mount("tmpfs", s.daemon.StateDir, "tmpfs", 0, "size=1m"))
				s.daemon.StateDir = h.Dir("state", "readdress")
				s.daemon.Start()
				s.daemon.WaitHealthy()
				story(s, fault.cause, fault.begin(h, h.Path("state")))
			})
		})
	}
}

func TestAMoveWaitsForTheStateDirAndThenRunsUnprompted(t *testing.T) {
	t.Parallel()
	eachDiskFault(t, func(s *site, cause string, heal func()) {
		s.Renumber(first, second)
		require.Contains(s, s.daemon.WaitProblem("state").Message, cause)
		s.Renumber(second, third)
		s.daemon.Sync(2)
		require.Empty(s, s.Front.Writes(), "a move to an address that a crash would forget")

		heal()
		s.waitWholeOn(third)
		s.daemon.WaitHealthy()
	})
}

func TestACrashWhileTheStateDirFailsLosesNothing(t *testing.T) {
	t.Parallel()
	eachDiskFault(t, func(s *site, _ string, heal func()) {
		s.Renumber(first, second)
		s.daemon.WaitProblem("state")
		s.daemon.Kill()
		s.Renumber(second, third)

		heal()
		s.daemon.Start()
		s.waitWholeOn(third)
		s.daemon.WaitHealthy()
	})
}
