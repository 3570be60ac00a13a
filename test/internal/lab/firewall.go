package lab

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// The firewalls are Debian's own programs and rules. test/packages.sh unpacks them, and installs nothing.

// A Firewall is a running one, with its distribution's defaults: it drops what it has not been told to let in.
type Firewall struct {
	// Allow opens a port such as "8080/tcp".
	Allow func(port string)
	// Reload makes it load its rules again.
	Reload func()
}

// firewalls returns a copy of the unpacked packages, for the programs to change. It hides the machine's /run from them.
func (h *Host) firewalls() string {
	h.Helper()
	unpacked := filepath.Join(Repository(), ".tools", "firewalls")
	require.DirExists(h, unpacked, "unpack them with: test/packages.sh")
	root := filepath.Join(memoryDir(), h.Name+"-firewalls")
	h.Root("cp", "-R", unpacked, root)
	require.NoError(h, unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=0755"))
	return root
}

func (h *Host) python(root, program string, args ...string) *exec.Cmd {
	cmd := h.AsRoot("/usr/bin/python3", append([]string{filepath.Join(root, program)}, args...)...)
	cmd.Env = append(cmd.Env, "PYTHONPATH="+root+"/usr/lib/python3/dist-packages", "DBUS_SYSTEM_BUS_ADDRESS=unix:path=/run/bus")
	return cmd
}

func (h *Host) mustRun(cmd *exec.Cmd) {
	h.Helper()
	result := h.Exec(cmd)
	require.Zero(h, result.Exit, "%q: %s", cmd.Args, result.Output())
}

// StartUFW is `ufw enable`.
func (h *Host) StartUFW() Firewall {
	h.Helper()
	root := h.firewalls()
	h.Root("sh", "-ec", "cp $0/usr/share/ufw/ufw.conf $0/usr/share/ufw/iptables/*.rules $0/etc/ufw/", root) // as its installation does
	ufw := func(args ...string) {
		h.mustRun(h.python(root, "usr/sbin/ufw", append([]string{"--rootdir=" + root, "--datadir=" + root}, args...)...))
	}
	ufw("--force", "enable")
	return Firewall{Allow: func(port string) { ufw("allow", port) }, Reload: func() { ufw("reload") }}
}

const busConfig = `<busconfig>
  <listen>unix:path=/run/bus</listen>
  <policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy>
</busconfig>`

// StartFirewalld starts firewalld, with a message bus of its own. A lab can have one.
func (h *Host) StartFirewalld() Firewall {
	h.Helper()
	root := h.firewalls()
	h.Start("dbus", h.AsRoot("dbus-daemon", "--nofork", "--config-file", h.WriteFile("bus.conf", busConfig))).WaitReady(func() bool {
		_, err := os.Stat("/run/bus")
		return err == nil
	})
	command := func(args ...string) *exec.Cmd { return h.python(root, "usr/bin/firewall-cmd", args...) }
	firewalld := h.Start("firewalld", h.python(root, "usr/sbin/firewalld", "--nofork", "--nopid", "--log-target", "console", "--log-file", h.Path("firewalld.log"),
		"--system-config", root+"/etc/firewalld", "--default-config", root+"/usr/lib/firewalld"))
	firewalld.WaitReady(func() bool {
		return strings.Contains(h.Root("nft", "list", "tables"), "firewalld") && h.Exec(command("--state")).Exit == 0
	})

	return Firewall{
		Allow:  func(port string) { h.mustRun(command("--add-port", port)) },
		Reload: func() { h.mustRun(command("--runtime-to-permanent")); h.mustRun(command("--reload")) },
	}
}
