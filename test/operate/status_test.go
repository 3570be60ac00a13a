package operate

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// swapWithAHeldService prepares a swap to eth1 that web can follow and
// legacy, which listens on the old address alone, can't.
func swapWithAHeldService(h *lab.Host) *lab.Daemon {
	h.Helper()
	h.AddLink("eth0", "192.0.2.10/24")
	h.AddLink("eth1", "198.51.100.10/24")
	h.ServeHTTP(":8080")
	h.ServeTCP("192.0.2.10:5432")
	legacy := service("legacy", "192.0.2.10")
	legacy.Port, legacy.Check = 5432, nil
	h.StartConsul().Register(service("web", "192.0.2.10"), service("local", "127.0.0.1"), legacy)
	d := h.StartDaemon(onEth0)
	d.WaitHealthy()
	return d
}

func TestPlanIsADiffOfFields(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		d := swapWithAHeldService(h)

		plan := d.CLI("plan", "--interface", "eth1")

		h.Logf("\n%s", plan.Output())
		assert.Zero(h, plan.Exit)
		assert.Regexp(h, `! service "legacy" \(adopted\) is held\n +# .*5432`, plan.Stdout)
		assert.Contains(h, plan.Stdout, `~ service "web" (adopted)`)
		assert.Regexp(h, `(?i)~ address += "192.0.2.10" -> "198.51.100.10"`, plan.Stdout)
		assert.Contains(h, plan.Stdout, `= "http://192.0.2.10:8080/health" -> "http://198.51.100.10:8080/health"`)
		assert.NotContains(h, plan.Stdout, `"local"`)
		assert.Contains(h, plan.Stdout, "Plan: 1 to change, 1 held, 1 ignored.")
		assert.Equal(h, "192.0.2.10", d.Status().Service("web").Address)
	})
}

func TestStatusIsATableWithCuresAndTheLastChange(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		d := swapWithAHeldService(h)
		d.Reload(onEth1)

		status := d.CLI("status")

		h.Logf("\n%s", status.Output())
		assert.Equal(h, 2, status.Exit)
		assert.Contains(h, status.Stdout, strings.Join([]string{
			"BINDING  INTERFACE  ADDRESS",
			"default  eth1       198.51.100.10",
			"",
			"SERVICE  KIND     ADDRESS        STATE    NOTE",
			"legacy   adopted  192.0.2.10     held     ",
		}, "\n"))
		assert.Regexp(h, `held .*5432.*listen`, status.Stdout)
		assert.Contains(h, status.Stdout, "\nweb      adopted  198.51.100.10  current")
		assert.Regexp(h, `Last change: .*\ds ago\), default: 192.0.2.10 -> 198.51.100.10 \(reload\); no outage\n`, status.Stdout)
		moves := d.Status().RecentMoves
		require.Len(h, moves, 1)
		assert.Equal(h, []string{"web", "192.0.2.10", "198.51.100.10", "reload"}, []string{moves[0].ID, moves[0].From, moves[0].To, moves[0].Cause})
	})
}

func TestStatusSaysThatTheDaemonIsDown(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		d := h.NewDaemon(onEth0)
		neverStarted := d.CLI("status")
		d.Start()
		d.Kill() // which leaves the control socket behind

		for _, result := range []lab.Result{neverStarted, d.CLI("status"), d.CLI("reload")} {
			assert.Equal(h, 1, result.Exit)
			assert.Contains(h, result.Stderr, "readdress is not running")
			assert.Contains(h, result.Stderr, "systemctl start readdress")
		}
	})
}

// Each step is an operator's: read the problem, apply its cure, look again.
func TestStatusLeadsThroughABadSetUp(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", "192.0.2.10/24")
		consul := h.NewConsul(lab.WithACL())
		d := h.StartDaemon(`client_interface = "eht0"`)
		diagnoses := func(code, mention string) {
			h.Helper()
			problem := d.WaitProblem(code)
			require.NotEmpty(h, problem.Cure)
			status := d.CLI("status")
			h.Logf("\n%s", status.Output())
			assert.Equal(h, 2, status.Exit)
			assert.Contains(h, status.Stdout, problem.Cure)
			assert.Contains(h, problem.Message+problem.Cure, mention)
		}

		diagnoses("no_address", "eht0")
		d.Reload(onEth0)

		diagnoses("agent_unreachable", lab.ConsulHTTP)
		consul.Start()
		consul.Register(service("web", "192.0.2.10"), service("_nomad-task-api", "192.0.2.10"))
		reveal := consul.HideDataDir()

		diagnoses("acl", "token")
		config := onEth0 + fmt.Sprintf("consul { token = %q }\n", consul.RootToken)
		d.Reload(config)

		diagnoses("data_dir", consul.DataDir)
		reveal()

		diagnoses("nomad_direct", "proxy")
		d.Reload(config + `follow { exclude = ["_nomad-*"] }`)

		d.WaitHealthy()
		status := d.CLI("status").Stdout
		h.Logf("\n%s", status)
		assert.Regexp(h, `(?m)^data_dir +`+consul.DataDir, status)
		assert.Contains(h, status, "All is current")
	})
}
