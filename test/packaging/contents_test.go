package packaging

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestEveryPackageHasAChecksum(t *testing.T) {
	checked := sh(t, string(release(t)), "sha256sum --check SHA256SUMS")

	assert.Equal(t, []string{
		"readdress-1.0.0-1.aarch64.rpm",
		"readdress-1.0.0-1.x86_64.rpm",
		"readdress_1.0.0-1_amd64.deb",
		"readdress_1.0.0-1_arm64.deb",
	}, strings.Fields(strings.ReplaceAll(checked, ": OK", "")))
}

func TestBinariesAreStaticAndOfTheirArchitecture(t *testing.T) {
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		dir := t.TempDir()
		sh(t, dir, fmt.Sprintf("dpkg-deb --extract '%s'/*_%s.deb .", release(t), arch))
		binary, err := elf.Open(filepath.Join(dir, "usr/bin/readdress"))
		require.NoError(t, err)

		assert.Equal(t, machine, binary.Machine)
		assert.Nil(t, binary.Section(".interp"), "the binary for %s needs a dynamic loader", arch)
		require.NoError(t, binary.Close())
	}
}

func TestTwoBuildsOfOneCommitAreIdentical(t *testing.T) {
	first := sh(t, string(release(t)), "cat SHA256SUMS")

	second := sh(t, t.TempDir(), "umask 077; export TZ=Asia/Tokyo\n"+clone(t)+
		makePackages+"ARCHES="+runtime.GOARCH+" >/dev/null 2>&1; cat dist/SHA256SUMS")

	require.Len(t, strings.Fields(second), 4, "a deb and an rpm, each with its sum")
	assert.Subset(t, strings.Split(first, "\n"), strings.Split(second, "\n"))
}

func TestPackagesHoldWhatAnOperatorExpects(t *testing.T) {
	common := []string{
		"/etc/readdress.d/readdress.hcl",
		"/usr/bin/readdress",
		"/usr/lib/systemd/system/readdress.service",
		"/usr/lib/systemd/system/readdress.socket",
		"/usr/lib/systemd/system/readdress-agent.socket",
		"/usr/lib/systemd/system/readdress-agent@.service",
		"/usr/lib/sysusers.d/readdress.conf",
		"/usr/share/bash-completion/completions/readdress",
		"/usr/share/doc/readdress/CHANGELOG.md",
		"/usr/share/doc/readdress/install.md",
		"/usr/share/fish/vendor_completions.d/readdress.fish",
		"/usr/share/man/man1/readdress.1.gz",
		"/usr/share/readdress/alerts.yml",
		"/usr/share/readdress/net-admin.conf",
	}
	deb := sh(t, "", "dpkg-deb --fsys-tarfile "+release(t).deb()+" | tar -t | cut -c2-")
	rpm := sh(t, "", "rpm --query --list --package "+release(t).rpm())

	assert.Subset(t, strings.Fields(deb), append(common, "/usr/share/zsh/vendor-completions/_readdress"))
	assert.Subset(t, strings.Fields(rpm), append(common, "/usr/share/zsh/site-functions/_readdress"))
}

func TestRPMHasTheScripts(t *testing.T) {
	for tag, name := range map[string]string{"POSTIN": "postinstall", "PREUN": "preremove", "POSTUN": "postremove"} {
		script, err := os.ReadFile(filepath.Join(lab.Repository(), "packaging/scripts", name+".sh"))
		require.NoError(t, err)

		assert.Equal(t, string(script), sh(t, "", "rpm --query --queryformat '%{"+tag+"}' --package "+release(t).rpm()))
	}
}

func TestLintianFindsNoError(t *testing.T) {
	deb := release(t).deb()
	t.Parallel()
	t.Log(sh(t, "", "lintian --allow-root --fail-on error "+deb))
}

func TestRpmlintFindsNoError(t *testing.T) {
	rpm := release(t).rpm()
	t.Parallel()
	assert.Contains(t, sh(t, lab.Repository(), "rpmlint --config packaging/lint/rpmlint.toml "+rpm), " 0 errors")
}

func TestVersionsComeFromGitAndAreInOrder(t *testing.T) {
	versions := strings.Fields(sh(t, t.TempDir(), `
		version() { "$CHECKOUT/packaging/version.sh"; }
		commit() { GIT_COMMITTER_DATE="$1 +0000" git commit -q --allow-empty -m "$1"; }
		git init -q
		commit 2030-01-02T10:00:00; version
		git tag v1.2.0-rc1; version
		commit 2030-01-03T10:00:00; git tag v1.2.0; version
		commit 2030-01-04T10:00:00; version
		touch file; git add file; version`))

	require.Regexp(t, `^0\.0\.0\+git20300102100000\.\w{8} 1\.2\.0~rc1 1\.2\.0 1\.2\.0\+git20300104100000\.\w{8} \S+\+dirty$`,
		strings.Join(versions, " "))
	for i, later := range versions[1:] {
		sh(t, "", fmt.Sprintf("dpkg --compare-versions %s lt %s", versions[i], later))
		assert.Equal(t, "-1\n", sh(t, "", fmt.Sprintf(`rpm --eval '%%{lua: print(rpm.vercmp("%s", "%s"))}'`, versions[i], later)))
	}
}
