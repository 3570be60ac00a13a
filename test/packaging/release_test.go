// Package packaging tests what users get: the deb, the rpm, the units and
// `make install`. The vm folder runs the deb under a real systemd.
package packaging

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// envBuilds names the folder in which tests, and the labs that they start,
// share what is slow to build.
const envBuilds = "READDRESS_TEST_BUILDS"

func TestMain(m *testing.M) {
	if os.Getenv(envBuilds) == "" {
		dir, err := os.MkdirTemp("", "packaging")
		if err != nil {
			panic(err)
		}
		defer os.RemoveAll(dir)
		if err := os.Setenv(envBuilds, dir); err != nil {
			panic(err)
		}
	}
	m.Run()
}

// build runs script in a new folder and returns that, or the one that an
// earlier call made. Call it before a test turns parallel.
func build(t *testing.T, name, script string) string {
	t.Helper()
	dir := filepath.Join(os.Getenv(envBuilds), name)
	if _, err := os.Stat(dir); err != nil {
		draft := dir + ".draft"
		require.NoError(t, os.RemoveAll(draft))
		require.NoError(t, os.Mkdir(draft, 0o755))
		sh(t, draft, script)
		require.NoError(t, os.Rename(draft, dir))
	}
	return dir
}

// sh runs a script in dir, and returns its output. It must succeed.
func sh(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(),
		"CHECKOUT="+lab.Repository(), "MAKEFLAGS=", "LC_ALL=C",
		"GIT_CONFIG_GLOBAL=/dev/null", "GIT_AUTHOR_NAME=test", "GIT_COMMITTER_NAME=test", "EMAIL=test@example.com")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", script, output)
	return string(output)
}

// clone returns a script that clones the files of this checkout, committed or
// not, as the tag v1.0.0.
func clone(t *testing.T) string {
	t.Helper()
	origin := build(t, "origin", `
		git init -q
		git --work-tree="$CHECKOUT" add -A
		git commit -qm "Release"
		git tag v1.0.0`)
	return fmt.Sprintf("git clone -q 'file://%s' .\n", origin)
}

// makePackages shares the checkout's nfpm, which is slow to build.
const makePackages = `mkdir -p "$CHECKOUT/.tools" && ln -s "$CHECKOUT/.tools" .tools && make packages `

// A dist is the folder that `make packages` fills.
type dist string

// release has the packages of v1.0.0, for every architecture.
func release(t *testing.T) dist {
	t.Helper()
	return dist(build(t, "release", clone(t)+makePackages) + "/dist")
}

// nextRelease has the packages of a later commit, with another example config.
func nextRelease(t *testing.T) dist {
	t.Helper()
	return dist(build(t, "next", clone(t)+`
		echo "# A new setting." >>packaging/examples/readdress.hcl
		git commit -qam "Describe a setting"
		`+makePackages+"ARCHES="+runtime.GOARCH) + "/dist")
}

var rpmArch = map[string]string{"amd64": "x86_64", "arm64": "aarch64"}

// deb and rpm return a shell pattern for the package of this architecture.
func (d dist) deb() string { return fmt.Sprintf("'%s'/*_%s.deb", d, runtime.GOARCH) }
func (d dist) rpm() string { return fmt.Sprintf("'%s'/*.%s.rpm", d, rpmArch[runtime.GOARCH]) }
