package renumber

import (
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestStrictExitsTwoUnlessEverythingMoves(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", oldAddress+"/24")
		h.AddLink("eth1", newAddress+"/24")
		h.AddLink("six", "2001:db8::10/64")
		h.ServeTCP(":8080")
		bound := h.ServeTCP(oldAddress + ":5432")
		consul := h.StartConsul()
		consul.Register(service("web", oldAddress, 8080), service("db", oldAddress, 5432))
		d := h.StartDaemon(onEth0)
		strictPlan := func(selector string) int { return d.Plan("--strict", "--interface", selector).Exit }

		assert.Zero(h, d.Plan("--interface", "eth1").Exit)
		assert.Equal(h, 2, strictPlan("eth1"), "db would be held")
		rehearsal := d.Plan("--strict", "--interface", "static:203.0.113.10")
		assert.Equal(h, []string{lab.Pending, lab.Held}, []string{rehearsal.Service("web").State, rehearsal.Service("db").State},
			"before the host has the address")
		d.Reload(onEth1)
		assert.Equal(h, 2, d.CLI("reload", "--strict").Exit)

		bound.Close()
		h.ServeTCP(":5432")
		assert.Zero(h, d.CLI("reload", "--strict").Exit)
		assert.Zero(h, strictPlan("eth0"))
		assert.Equal(h, 2, strictPlan("eth9"), "there is no such link")
		assert.Equal(h, 2, strictPlan("six"), "the services would wait for an IPv4 address")

		d.WriteConfig(onEth1 + "nomad {}")
		assert.Equal(h, []int{1, 1}, []int{d.CLI("plan", "--strict").Exit, d.CLI("reload", "--strict").Exit}, "Nomad does not answer")
		status := d.Status()
		assert.Zero(h, status.Exit)
		assert.Contains(h, status.Warning("nomad_api").Message, "does not answer")
	})
}

func TestPlanFindsARevokedToken(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", oldAddress+"/24")
		h.AddLink("eth1", newAddress+"/24")
		consul := h.StartConsul(lab.WithACL())
		const writer = `service_prefix "" { policy = "write" }`
		kept, revoked := consul.Token(writer), consul.Token(writer)
		require.NoError(h, consul.Client(kept).Agent().ServiceRegister(service("web", oldAddress, 8080)))
		require.NoError(h, consul.Client(revoked).Agent().ServiceRegister(service("db", oldAddress, 5432)))
		d := h.NewDaemon(onEth0 + fmt.Sprintf("consul { token = %q }", consul.RootToken))
		require.Zero(h, d.Plan("--strict", "--interface", "eth1").Exit)

		token, _, err := consul.API.ACL().TokenReadSelf(&api.QueryOptions{Token: revoked})
		require.NoError(h, err)
		_, err = consul.API.ACL().TokenDelete(token.AccessorID, nil)
		require.NoError(h, err)

		plan := d.Plan("--strict", "--interface", "eth1")
		assert.Equal(h, 2, plan.Exit)
		assert.Equal(h, []string{lab.Pending, lab.Failed}, []string{plan.Service("web").State, plan.Service("db").State})
		assert.Contains(h, plan.Service("db").Reason, "revoked")
		assert.NotContains(h, plan.Service("db").Reason, revoked)
	})
}

func TestExcludingEverythingPausesAMove(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		const pause = `follow { exclude = ["*"] }`
		h.AddLink("eth0", oldAddress+"/24")
		h.AddLink("eth1", newAddress+"/24")
		consul := h.StartConsul()
		consul.Register(service("web", oldAddress, 8080))
		d := h.StartDaemon(onEth0 + pause)

		d.Reload(onEth1 + pause)
		require.Equal(h, oldAddress, consul.Service("web").Address)

		d.Reload(onEth1)
		require.Equal(h, newAddress, consul.Service("web").Address)
	})
}

func TestRecentMovesSurviveARestart(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", oldAddress+"/24")
		h.AddLink("eth1", newAddress+"/24")
		h.StartConsul().Register(service("web", oldAddress, 8080))
		d := h.StartDaemon(onEth0)
		d.Reload(onEth1)
		moves := d.Status().RecentMoves
		require.Len(h, moves, 1)

		d.Kill()
		d.Start()

		assert.Equal(h, moves, d.Status().RecentMoves)
	})
}

func TestStrictPassesAServiceThatMovesWithTheAgent(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		eth0 := h.AddLink("eth0", oldAddress+"/24")
		h.AddLink("eth1", newAddress+"/24")
		h.StartConsul(lab.WithBind(oldAddress)).Register(service("heir", "", 8080))
		d := h.StartDaemon(onEth0)

		plan := d.CLI("plan", "--strict", "--interface", "eth1")
		assert.Zero(h, plan.Exit, plan.Output())
		assert.Contains(h, plan.Stdout, "1 to move with the agent")
		d.WriteConfig(onEth1)
		assert.Zero(h, d.CLI("reload", "--strict").Exit)

		d.WriteConfig(onEth1 + `agent { restart = ["/no/such/program"] }`)
		assert.Equal(h, 2, d.Plan("--strict").Exit, "the agent would not move")
		d.WriteConfig(onEth1)
		eth0.Remove(oldAddress + "/24")
		assert.Equal(h, 2, d.Plan("--strict").Exit, "it is cut off meanwhile")
	})
}
