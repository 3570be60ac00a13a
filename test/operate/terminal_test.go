package operate

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/test/internal/lab"
)

// onTerminal runs a command with its output on a real terminal, and returns
// what that received.
func onTerminal(h *lab.Host, d *lab.Daemon, command string, env ...string) string {
	h.Helper()
	return runOnTerminal(h, d.Command(command, "--config", d.ConfigPath), env...)
}

func runOnTerminal(h *lab.Host, cmd *exec.Cmd, env ...string) string {
	h.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(h, err)
	defer screen.Close()
	require.NoError(h, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	require.NoError(h, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(h, err)

	cmd.Env = append(append(cmd.Env, "TERM=xterm", "NO_COLOR="), env...)
	cmd.Stdout, cmd.Stderr = terminal, terminal
	require.NoError(h, cmd.Start())
	require.NoError(h, terminal.Close())
	received, err := io.ReadAll(screen)
	require.ErrorIs(h, err, unix.EIO, "which is how a terminal tells that it was closed")
	_ = cmd.Wait() // Other tests look at the exit status.
	return strings.ReplaceAll(string(received), "\r\n", "\n")
}

var colour = regexp.MustCompile("\x1b\\[[0-9;]*m")

func TestColourIsOnlyForATerminalThatWantsIt(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", "192.0.2.10/24")
		h.StartConsul().Register(service("web", "192.0.2.10"))
		d := h.StartDaemon(onEth0)
		d.WaitHealthy()

		for _, command := range []string{"status", "plan"} {
			piped, coloured := d.CLI(command).Stdout, onTerminal(h, d, command)

			assert.NotContains(h, piped, "\x1b")
			assert.Regexp(h, colour, coloured)
			assert.Equal(h, piped, colour.ReplaceAllString(coloured, ""), "colour changes no alignment")
			assert.Equal(h, piped, onTerminal(h, d, command, "NO_COLOR=1"))
			assert.Equal(h, piped, onTerminal(h, d, command, "TERM=dumb"))
		}
	})
}

func TestFleetShowsItsProgressOnATerminal(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		_, err := h.StartConsul().API.Catalog().Register(&api.CatalogRegistration{Node: "db-1", Address: "10.2.0.1", Service: &api.AgentService{Service: "db"}}, nil)
		require.NoError(h, err)

		shown := runOnTerminal(h, h.Command(h.Readdress(), "fleet", "192.0.2.0/24"), "NO_COLOR=1")

		assert.Regexp(h, `reading the catalog: 1 of 2 service names\r\x1b\[KNothing is left in 192.0.2.0/24`, shown)
	})
}

func TestControlCharactersInANameReachNoTerminal(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		const id = "web\x1b[2J\a\r\u009b\u202e\nforged"
		h.AddLink("eth0", "192.0.2.10/24")
		h.AddLink("eth1", "198.51.100.10/24")
		consul := h.StartConsul()
		consul.Register(&api.AgentServiceRegistration{ID: id, Name: "web", Address: "192.0.2.10"})
		consul.Register(&api.AgentServiceRegistration{Name: "web"}) // so that status needs the ID
		d := h.NewDaemon(onEth0)
		d.Process = h.Start("readdress", d.Command("run", "--config", d.ConfigPath, "--log-format", "text"))
		d.WaitReady(func() bool { return d.CLI("status").Exit == 0 })

		outputs := map[string]string{"plan": d.CLI("plan", "--interface", "eth1").Output()}
		d.Reload(onEth1)
		consul.WaitAddress(id, "198.51.100.10")
		outputs["status"] = onTerminal(h, d, "status", "NO_COLOR=1")
		outputs["status --json"] = d.CLI("status", "--json").Output()
		outputs["history"] = onTerminal(h, d, "history", "NO_COLOR=1")
		outputs["the log"] = d.Log()

		for name, output := range outputs {
			assert.Contains(h, output, `\nforged`, name)
			assert.NotRegexp(h, "[\x1b\a\r\u009b\u202e]|\nforged", output, name)
		}
		assert.Equal(h, lab.Current, d.Status().Service(id).State, "JSON keeps the ID as it is")
	})
}

func TestReloadShowsProgressOnALongMove(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		const slowly = "consul { max_writes_per_second = 1 }"
		h.AddLink("eth0", "192.0.2.10/24")
		h.AddLink("eth1", "198.51.100.10/24")
		consul := h.StartConsul()
		for i := range 4 {
			consul.Register(service(fmt.Sprint("web-", i), "192.0.2.10"))
		}
		d := h.StartDaemon(onEth0 + slowly)

		d.WriteConfig(onEth1 + slowly)
		assert.Regexp(h, `^(moving: \d services? to go\n){2,}Config reloaded: 4 services \(4 current\)`, d.CLI("reload").Stdout)

		d.WriteConfig(onEth0 + slowly)
		assert.Regexp(h, "^(\r\x1b\\[Kmoving: \\d services? to go){2,}\r\x1b\\[KConfig reloaded", onTerminal(h, d, "reload", "NO_COLOR=1"),
			"on a terminal, each line replaces the last")
	})
}
