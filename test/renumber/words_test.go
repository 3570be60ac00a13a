package renumber

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestAProblemIsNotCalledSolvedBecauseConsulHasDied(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", oldAddress+"/24")
		h.AddLink("eth1", newAddress+"/24")
		consul := h.StartConsul(lab.WithBind(oldAddress))
		consul.Register(service("heir", "", 8080))
		d := h.StartDaemon(onEth0)
		d.Reload(onEth1)
		assert.Contains(h, d.WaitProblem("inherited").Message, oldAddress+", which is on eth0, not eth1")

		consul.Kill()
		d.WaitProblem("agent_unreachable")
		d.Sync(2)

		assert.Empty(h, d.Logged("problem solved"))
	})
}

func TestAFileWithNoAddressIsNotCalledStale(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", oldAddress+"/24")
		h.AddLink("eth1", newAddress+"/24")
		consul := h.StartConsul(lab.WithBind(oldAddress))
		h.WriteFile(consul.ConfigDir+"/heir.hcl", `service { name = "heir" }`)
		consul.Reload()
		config := fmt.Sprintf("consul { config_dirs = [%q] }\nfollow { inherited = true }\n", consul.ConfigDir)
		d := h.StartDaemon(config + onEth0 + `on_change { command = ["sh", "-c", "true"] }`)

		d.Reload(config + onEth1 + `on_change { command = ["sh", "-c", "true"] }`)

		heir := d.WaitState("heir", lab.Current)
		require.Equal(h, newAddress, heir.Address)
		assert.NotContains(h, heir.Reason, "stale")
		assert.Subset(h, d.WaitLogged("hook ran", 1), lab.LogEntry{"hook": "on_change block 1 of 1", "new_address": newAddress})
	})
}
