package packaging

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coreos/go-systemd/v22/unit"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/test/internal/lab"
)

// A machine is a lab's host on which root may install packages. What it writes
// to the system's folders stays in memory, and ends with the lab.
type machine struct{ *lab.Host }

// onMachine is [lab.Run] on a machine. That takes several users, and the lab
// of anyone but root has only one.
func onMachine(t *testing.T, story func(m machine)) {
	t.Helper()
	if os.Geteuid() != 0 {
		require.Empty(t, os.Getenv("CI"), "CI must run this test as root")
		t.Skip("only root can run programs as several users")
	}
	lab.Run(t, func(h *lab.Host) { story(newMachine(h)) })
}

func newMachine(h *lab.Host) machine {
	h.Helper()
	for _, dir := range []string{"/etc", "/opt", "/usr", "/var"} {
		upper, work := h.Path("overlay", dir, "upper"), h.Path("overlay", dir, "work")
		require.NoError(h, os.MkdirAll(upper, 0o755))
		require.NoError(h, os.MkdirAll(work, 0o755))
		require.NoError(h, unix.Mount("overlay", dir, "overlay", 0, "lowerdir="+dir+",upperdir="+upper+",workdir="+work))
	}
	// With this, a package's scripts can't find the systemd of the real machine.
	require.NoError(h, unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=0755"))
	return machine{h}
}

func (m machine) asRoot(path string, args ...string) *exec.Cmd {
	cmd := m.Command(path, args...)
	cmd.SysProcAttr = nil
	cmd.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + m.Path()}
	return cmd
}

// try runs a script as root.
func (m machine) try(script string) lab.Result {
	m.Helper()
	return m.Exec(m.asRoot("sh", "-ec", script))
}

// sh runs a script as root, and returns its output. It must succeed.
func (m machine) sh(script string) string {
	m.Helper()
	result := m.try(script)
	require.Zero(m, result.Exit, "%s\n%s", script, result.Output())
	return result.Output()
}

// startConsul starts an agent as HashiCorp's package lays it out: as another
// user, with its data in /opt/consul.
func (m machine) startConsul() *lab.Consul {
	m.Helper()
	consul := m.NewConsul()
	consul.DataDir = "/opt/consul"
	m.sh("rm -rf /opt/consul; install -d -o 65534 -g 65534 -m 0750 /opt/consul")
	consul.Start()
	return consul
}

// service is the last value of each setting in a unit's [Service] section.
type service map[string]string

// installedService reads the unit that is installed under prefix.
func (m machine) installedService(prefix string) service {
	m.Helper()
	return m.serviceIn(filepath.Join(prefix, "lib/systemd/system/readdress.service"))
}

// serviceIn reads a unit or a drop-in.
func (m machine) serviceIn(path string) service {
	m.Helper()
	options, err := unit.DeserializeOptions(strings.NewReader(m.ReadFile(path)))
	require.NoError(m, err)
	settings := service{}
	for _, option := range options {
		if option.Section == "Service" {
			settings[option.Name] = option.Value
		}
	}
	return settings
}

// start runs a unit's command with its user, capabilities and state folder,
// though not in its sandbox, and waits until the daemon answers.
func (m machine) start(s service) *lab.Process {
	m.Helper()
	state := "/var/lib/" + s["StateDirectory"]
	m.sh("install -d -o " + s["User"] + " -g " + s["Group"] + " -m " + s["StateDirectoryMode"] + " " + state)
	cmd := m.asRoot("setpriv", append([]string{
		"--reuid", s["User"], "--regid", s["Group"], "--clear-groups", "--no-new-privs",
		"--bounding-set", only(s["CapabilityBoundingSet"]),
		"--inh-caps", only(s["AmbientCapabilities"]),
		"--ambient-caps", only(s["AmbientCapabilities"]),
	}, strings.Fields(s["ExecStart"])...)...)
	cmd.Env = append(cmd.Env, "STATE_DIRECTORY="+state)

	daemon := m.Start("readdress", cmd)
	daemon.WaitReady(func() bool { return m.try("readdress status").Exit != 1 })
	return daemon
}

// only spells a unit's list of capabilities for setpriv.
func only(capabilities string) string {
	return strings.Join(strings.Fields("-all "+strings.ToLower(strings.ReplaceAll(capabilities, "CAP_", "+"))), ",")
}
