package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// readdressBinary builds readdress once, with the race detector if this binary
// has it. The file is open but unlinked, which leaves nothing to clean up.
// READDRESS_BINARY names a binary to test instead.
var readdressBinary = sync.OnceValues(func() (*os.File, error) {
	if path := os.Getenv("READDRESS_BINARY"); path != "" {
		return os.Open(path)
	}
	dir, err := os.MkdirTemp("", "readdress")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)

	path := filepath.Join(dir, "readdress")
	build := exec.CommandContext(context.Background(), "go", "build", fmt.Sprintf("-race=%t", hasRaceDetector()), "-o", path, "./cmd/readdress")
	build.Dir = Repository()
	if output, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building readdress: %w\n%s", err, output)
	}
	return os.Open(path)
})

func hasRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// installReaddress copies the binary that the outer process built into the lab.
func installReaddress() error {
	if os.Getenv(envBuildError) != "" {
		return nil // Only a story that needs readdress fails.
	}
	built := os.NewFile(binaryFD, "readdress")
	defer built.Close()
	installed, err := os.OpenFile(filepath.Join(binDir(), "readdress"), os.O_CREATE|os.O_WRONLY, 0o755)
	if err != nil {
		return err
	}
	// Every lab shares the descriptor's offset, so none may use it.
	_, err = io.Copy(installed, io.NewSectionReader(built, 0, math.MaxInt64))
	return errors.Join(err, installed.Close())
}

// Repository returns the root of the checkout that holds the working folder.
func Repository() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	return "."
}

// Readdress returns the path of the binary under test.
func (h *Host) Readdress() string {
	h.Helper()
	if failure := os.Getenv(envBuildError); failure != "" {
		require.FailNow(h, failure)
	}
	return filepath.Join(binDir(), "readdress")
}

// chosenConsul returns the Consul that CONSUL_BINARY names, if it names one. A
// relative path starts from the root of the checkout, as it does for make.
func chosenConsul() string {
	path := os.Getenv("CONSUL_BINARY")
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(Repository(), path)
}

// Tool returns the path of a program that test/tools.sh installs, such as
// "consul" or "nomad-1.6.3". A missing one fails the test.
func (h *Host) Tool(name string) string {
	h.Helper()
	if chosen := os.Getenv(envConsul); name == "consul" && chosen != "" {
		require.FileExists(h, chosen, "CONSUL_BINARY")
		return h.Expose(chosen)
	}
	path, err := exec.LookPath(filepath.Join(Repository(), ".tools", "bin", name))
	if err != nil {
		path, err = exec.LookPath(name)
	}
	require.NoError(h, err, "install it with: test/tools.sh %s", name)
	return h.Expose(path)
}

// Expose returns a path at which an unprivileged process can run the program
// at path, even if that is in a folder closed to it.
func (h *Host) Expose(path string) string {
	h.Helper()
	exposed := filepath.Join(binDir(), filepath.Base(path))
	if _, err := os.Stat(exposed); err != nil {
		require.NoError(h, os.WriteFile(exposed, nil, 0o600))
		require.NoError(h, unix.Mount(path, exposed, "", unix.MS_BIND, ""))
	}
	return exposed
}
