package packaging

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coreos/go-systemd/v22/unit"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// settings returns the values that a unit of the package gives one key.
func (m machine) settings(name, key string) (values []string) {
	file, err := os.Open(filepath.Join(lab.Repository(), "packaging/systemd", name))
	require.NoError(m, err)
	defer file.Close()
	options, err := unit.DeserializeOptions(file)
	require.NoError(m, err)
	for _, option := range options {
		if option.Name == key {
			values = append(values, option.Value)
		}
	}
	return values
}

// copyNames runs the first command of readdress-names.service, as systemd would.
func (m machine) copyNames() {
	m.Helper()
	const name = "readdress-names.service"
	dir := m.settings(name, "WorkingDirectory")[0]
	variable := strings.Trim(strings.ReplaceAll(m.settings(name, "Environment")[0], "\\\n", ""), `"`)
	command := strings.ReplaceAll(strings.TrimPrefix(m.settings(name, "ExecStartPre")[0], "-"), "$$", "$")
	m.sh("mkdir -p " + dir + "; cd " + dir + "; env '" + variable + "' " + command)
}

// With SELinux enforcing, systemd may not make a file as a mount point, and then the unit does not start.
func TestTheSandboxMountsNoFile(t *testing.T) {
	onMachine(t, func(m machine) {
		m.copyNames()
		const name = "readdress.service"
		mounts := slices.Concat(m.settings(name, "BindReadOnlyPaths"), m.settings(name, "BindPaths"))
		require.NotEmpty(m, mounts)

		for mount := range strings.FieldsSeq(strings.Join(mounts, " ")) {
			source, _, _ := strings.Cut(strings.TrimPrefix(mount, "-"), ":")
			if info, err := os.Stat(source); err == nil {
				assert.True(m, info.IsDir(), "%s mounts a file", mount)
			}
		}
	})
}

// This plays systemd's part. "make test-systemd" leaves that to systemd.
func TestTheSandboxResolvesNamesAfterItsFilesAreReplaced(t *testing.T) {
	onMachine(t, func(m machine) {
		const sandbox = "unshare --mount sh -ec 'mount --bind /run/sandbox /etc; "
		require.Contains(m, m.settings("readdress.service", "BindReadOnlyPaths"), "/run/readdress-names:/etc")
		require.Subset(m, m.settings("readdress-names.path", "PathChanged"), []string{"/etc/hosts", "/etc/resolv.conf"})
		m.sh("rm -f /etc/resolv.conf")
		m.copyNames()
		m.sh("mkdir /run/sandbox; mount --bind -o ro /run/readdress-names /run/sandbox")

		m.sh(`echo 192.0.2.2 servers.test >/etc/draft; mv /etc/draft /etc/hosts
			echo nameserver 127.0.0.1 >/run/resolv.conf; ln -s /run/resolv.conf /etc`)
		m.copyNames()

		require.Contains(m, m.sh(sandbox+"getent -s files hosts servers.test'"), "192.0.2.2")
		require.Equal(m, "nameserver 127.0.0.1\n", m.sh(sandbox+"cat /etc/resolv.conf'"))
		public := []string{"group", "hosts", "ld.so.cache", "localtime", "nsswitch.conf", "passwd", "resolv.conf"}
		require.Subset(m, public, strings.Fields(m.sh(sandbox+"ls -A /etc'")))
	})
}
