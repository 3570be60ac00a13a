package packaging

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coreos/go-systemd/v22/unit"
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

// This plays systemd's part. "make test-systemd" leaves that to systemd.
func TestTheSandboxSeesTheFilesThatDHCPReplaces(t *testing.T) {
	onMachine(t, func(m machine) {
		copyAll := "cd " + m.settings("readdress-names.service", "WorkingDirectory")[0] + "\n" + m.settings("readdress-names.service", "ExecStartPre")[0]
		m.sh("rm -f /etc/resolv.conf; mkdir -p /run/readdress-names /run/sandbox/etc\n" + copyAll)
		mounts := strings.Fields(strings.Join(m.settings("readdress.service", "BindReadOnlyPaths"), " "))

		for _, path := range []string{"/etc/hosts", "/etc/resolv.conf"} {
			source := "/run/readdress-names/" + filepath.Base(path)
			require.Contains(m, mounts, "-"+source+":"+path)
			require.Contains(m, m.settings("readdress-names.path", "PathChanged"), path)
			m.sh("touch /run/sandbox" + path + "; mount --bind -o ro " + source + " /run/sandbox" + path)

			m.sh("echo renewed >/etc/draft; mv /etc/draft " + path + "\n" + copyAll)

			require.Equal(m, "renewed\n", m.ReadFile("/run/sandbox"+path))
		}
	})
}
