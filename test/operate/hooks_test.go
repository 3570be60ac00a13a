package operate

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// hook returns an on_change block whose script prints to the host's diary.
func hook(h *lab.Host, name, script string, args ...string) string {
	h.Helper()
	path := h.WriteFile(name, fmt.Sprintf("#!/bin/sh\nexec >>%q\n%s\n", h.Path("diary"), script))
	command, err := json.Marshal(append([]string{path}, args...))
	require.NoError(h, err)
	return fmt.Sprintf("on_change {\ncommand = %s\n}\n", command)
}

// waitDiary waits until hooks have printed exactly these lines.
func waitDiary(h *lab.Host, lines ...string) {
	h.Helper()
	h.Eventually(func(t require.TestingT) {
		diary, err := os.ReadFile(h.Path("diary"))
		require.NoError(t, err)
		assert.Equal(t, strings.Join(lines, "\n")+"\n", string(diary))
	})
}

const tellChange = `echo $READDRESS_BINDING $READDRESS_INTERFACE $READDRESS_OLD_ADDRESS $READDRESS_NEW_ADDRESS $READDRESS_AGENT_ADDRESS_GONE`

func TestHooksRunInOrderForEachFamily(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", "192.0.2.10/24", "2001:db8:0::10/64")
		h.AddLink("eth1", "198.51.100.10/24", "2001:db8:1::10/64")
		h.StartConsul()
		hooks := hook(h, "first", tellChange) + hook(h, "second", "echo second")
		d := h.StartDaemon(onEth0 + hooks)

		d.Reload(onEth1 + hooks)

		waitDiary(h,
			"default eth1 192.0.2.10 198.51.100.10 false", "second",
			"default eth1 2001:db8::10 2001:db8:1::10 false", "second")
	})
}

func TestHookRunsAfterTheMove(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		link := h.AddLink("eth0", "192.0.2.10/24")
		consul := h.StartConsul()
		consul.Register(service("web", "192.0.2.10"), service("api", "192.0.2.10"))
		d := h.StartDaemon(onEth0 + "consul { max_writes_per_second = 1 }\n" +
			hook(h, "count", `grep -l 192.0.2.20 "$1"/services/* | wc -l`, consul.DataDir))
		d.WaitHealthy()

		link.Renumber("192.0.2.10/24", "192.0.2.20/24")

		waitDiary(h, "2")
	})
}

func TestHookRunsWhileConsulIsDown(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		link := h.AddLink("eth0", "192.0.2.10/24")
		h.StartDaemon(onEth0 + hook(h, "tell", tellChange))

		link.Renumber("192.0.2.10/24", "192.0.2.20/24")

		waitDiary(h, "default eth0 192.0.2.10 192.0.2.20 false")
	})
}

func TestHookRunsForAChangeThatHappenedWhileStopped(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		link := h.AddLink("eth0", "192.0.2.10/24")
		h.StartConsul()
		d := h.StartDaemon(onEth0 + hook(h, "tell", tellChange))
		d.Stop()

		link.Renumber("192.0.2.10/24", "192.0.2.20/24")
		d.Start()

		waitDiary(h, "default eth0 192.0.2.10 192.0.2.20 false")
	})
}

func TestHookArgumentsMeetNoShell(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		link := h.AddLink("eth0", "192.0.2.10/24")
		args := []string{"two words", "$HOME", "; echo more", "*"}
		h.StartDaemon(onEth0 + hook(h, "list", `printf '%s\n' "$@"`, args...))

		link.Renumber("192.0.2.10/24", "192.0.2.20/24")

		waitDiary(h, args...)
	})
}

func TestHookInheritsTheEnvironmentButNotTheNotifySocket(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		link := h.AddLink("eth0", "192.0.2.10/24")
		d := h.NewDaemon(onEth0 + hook(h, "tell", `echo $POOL ${NOTIFY_SOCKET:-none}`))
		d.Env = []string{"POOL=blue"}
		manage(h, d)
		d.Start()

		link.Renumber("192.0.2.10/24", "192.0.2.20/24")

		waitDiary(h, "blue none")
	})
}

// withTimeout adds a timeout to what hook returns.
func withTimeout(block, timeout string) string {
	return strings.Replace(block, "\n", fmt.Sprintf("\ntimeout = %q\n", timeout), 1)
}

func TestHangingHookDelaysNoMoveAndNoStop(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		link := h.AddLink("eth0", "192.0.2.10/24")
		consul := h.StartConsul()
		consul.Register(service("web", "192.0.2.10"))
		d := h.StartDaemon(onEth0 + withTimeout(hook(h, "hang", "echo hanging; sleep 3600"), "1h"))
		link.Renumber("192.0.2.10/24", "192.0.2.20/24")
		waitDiary(h, "hanging")

		link.Renumber("192.0.2.20/24", "192.0.2.30/24")

		consul.WaitAddress("web", "192.0.2.30")
		assert.Zero(h, d.Stop())
	})
}

func TestFailedHooksAreReportedAndTheNextOneRuns(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		link := h.AddLink("eth0", "192.0.2.10/24")
		child := h.Path("child")
		d := h.StartDaemon(onEth0 + withTelemetry +
			hook(h, "fail", "echo no such pool >&2; exit 3") +
			`on_change { command = ["/no/such/program"] }` + "\n" +
			withTimeout(hook(h, "hang", `sleep 3600 & echo $! >"$1"; wait`, child), "2s") +
			hook(h, "last", "echo last"))

		link.Renumber("192.0.2.10/24", "192.0.2.20/24")

		waitDiary(h, "last")
		waitSamples(h, map[string]float64{`readdress_errors_total{kind="hook"}`: 3})
		assert.Contains(h, d.Log(), "no such pool")
		assert.Contains(h, d.Log(), "/no/such/program")
		h.Eventually(func(t require.TestingT) {
			assert.NoDirExists(t, "/proc/"+strings.TrimSpace(h.ReadFile(child)), "a timeout ends the hook's children too")
		})
	})
}

func TestHookRunsAgainOnceTheAgentsAddressIsGone(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		eth0 := h.AddLink("eth0", "192.0.2.10/24")
		h.AddLink("eth1", "198.51.100.10/24")
		h.StartConsul(lab.WithBind("192.0.2.10"))
		hooks := hook(h, "tell", tellChange)
		d := h.StartDaemon(onEth0 + hooks)

		d.Reload(onEth1 + hooks)
		const moved = "default eth1 192.0.2.10 198.51.100.10 "
		waitDiary(h, moved+"false")

		eth0.Remove("192.0.2.10/24")
		waitDiary(h, moved+"false", moved+"true")
	})
}

func TestHookRunsForAMoveThatACrashCutShort(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		link := h.AddLink("eth0", "192.0.2.10/24")
		consul := h.StartConsul()
		consul.Register(service("web", "192.0.2.10"), service("api", "192.0.2.10"))
		tell := hook(h, "tell", tellChange)
		d := h.StartDaemon(onEth0 + "consul { max_writes_per_second = 0.001 }\n" + tell)
		link.Renumber("192.0.2.10/24", "192.0.2.20/24")
		d.WaitLogged("service moved", 1)
		d.Kill()

		d.WriteConfig(onEth0 + tell)
		d.Start()

		waitDiary(h, "default eth0 192.0.2.10 192.0.2.20 false")
	})
}
