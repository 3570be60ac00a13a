package lab

import (
	"encoding/json"
	"os/exec"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// A Daemon is readdress on one host: its files, its commands and, once started,
// its process.
type Daemon struct {
	*Process

	ConfigPath string
	StateDir   string   // given as $STATE_DIRECTORY, so a config need not name it
	Env        []string // further variables, for the daemon and its commands
	NetAdmin   bool     // grants both CAP_NET_ADMIN, as the packaged drop-in does

	host *Host
}

// StartDaemon starts readdress with a config in HCL.
func (h *Host) StartDaemon(config string) *Daemon {
	h.Helper()
	d := h.NewDaemon(config)
	d.Start()
	return d
}

// NewDaemon writes a config for [Daemon.Start] or [Daemon.CLI].
func (h *Host) NewDaemon(config string) *Daemon {
	h.Helper()
	d := &Daemon{ConfigPath: h.Path("readdress.hcl"), StateDir: h.Dir("state"), host: h}
	d.WriteConfig(config)
	return d
}

// WriteConfig replaces the config file, and tells nobody.
func (d *Daemon) WriteConfig(config string) {
	d.host.Helper()
	d.host.WriteFile(d.ConfigPath, config)
}

// Command prepares a readdress command with exactly these arguments.
func (d *Daemon) Command(args ...string) *exec.Cmd {
	d.host.Helper()
	cmd := d.host.Command(d.host.Readdress(), args...)
	cmd.Env = append(append(cmd.Env, "STATE_DIRECTORY="+d.StateDir), d.Env...)
	if d.NetAdmin {
		// A user namespace of its own would have no say over the host's network.
		cmd.SysProcAttr = &syscall.SysProcAttr{AmbientCaps: []uintptr{unix.CAP_NET_ADMIN}}
		if owner() == Nobody {
			cmd.SysProcAttr.Credential = &syscall.Credential{Uid: Nobody, Gid: Nobody}
		}
	}
	return cmd
}

// Launch starts the daemon, and does not wait for it.
func (d *Daemon) Launch() {
	d.host.Helper()
	d.Process = d.host.Start("readdress", d.Command("run", "--config", d.ConfigPath, "--log-format", "json"))
}

// Start starts the daemon, or starts it again, and waits for its first status.
// By then it knows the host's addresses.
func (d *Daemon) Start() {
	d.host.Helper()
	d.Launch()
	d.WaitReady(func() bool { return len(d.Logged("started")) > 0 })
	d.WaitReady(func() bool { return d.CLI("status").Exit != 1 })
}

// CLI runs a readdress command on the daemon's config.
func (d *Daemon) CLI(command string, args ...string) Result {
	d.host.Helper()
	return d.host.Exec(d.Command(append([]string{command, "--config", d.ConfigPath}, args...)...))
}

// SIGHUP replaces the config and sends the signal. It does not wait.
func (d *Daemon) SIGHUP(config string) {
	d.host.Helper()
	d.WriteConfig(config)
	d.Signal(syscall.SIGHUP)
}

// Reload replaces the config and runs `readdress reload`, which must exit 0.
func (d *Daemon) Reload(config string) {
	d.host.Helper()
	d.WriteConfig(config)
	result := d.CLI("reload")
	require.Zero(d.host, result.Exit, result.Output())
}

// Sync makes the daemon compare itself with the agent n times.
func (d *Daemon) Sync(n int) {
	d.host.Helper()
	for range n {
		d.Status()
	}
}

// A LogEntry is one line of the daemon's log, by key.
type LogEntry map[string]any

// Logged returns the entries with this message, since the daemon's last start.
func (d *Daemon) Logged(message string) []LogEntry {
	d.host.Helper()
	var entries []LogEntry
	for line := range strings.Lines(d.Log()) {
		var entry LogEntry
		if json.Unmarshal([]byte(line), &entry) == nil && entry["msg"] == message {
			entries = append(entries, entry)
		}
	}
	return entries
}

// WaitLogged waits for n entries with this message, and returns the nth.
func (d *Daemon) WaitLogged(message string, n int) LogEntry {
	d.host.Helper()
	d.host.WaitFor("the log to say "+message, func() bool { return len(d.Logged(message)) >= n })
	return d.Logged(message)[n-1]
}
