package e2e

import (
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestPlanShowsASwapFieldByFieldAndWritesNothing(t *testing.T) {
	run(t, func(s *site) {
		s.ServeTCP(onEth0 + ":5432")
		s.Consul.Register(service("web", onEth0, httpCheck(onEth0)), service("local", "127.0.0.1"),
			&api.AgentServiceRegistration{Name: "db", Address: onEth0, Port: 5432})
		d := s.StartDaemon(lab.UseEth0)
		state := s.ReadFile(stateFile(d))

		plan := d.Plan("--interface", "eth1")

		require.Zero(s, plan.Exit)
		require.Equal(s, lab.Pending, plan.Service("web").State)
		require.Subset(s, plan.Service("web").Changes, []lab.Change{
			{Field: "Address", From: onEth0, To: onEth1},
			{Field: "Check[service:web].HTTP", From: healthURL(onEth0), To: healthURL(onEth1)},
		})
		require.Equal(s, lab.Held, plan.Service("db").State)
		require.Equal(s, lab.Ignored, plan.Service("local").State)
		require.Contains(s, d.CLI("plan", "--interface", "eth1").Stdout, healthURL(onEth1))
		require.Equal(s, state, s.ReadFile(stateFile(d)))
		s.requireNoWrite(d)

		d.Reload(lab.UseEth1)
		s.requireWritten(d, "web")
		require.Empty(s, d.Plan().Service("web").Changes, "a second pass has something to do")
	})
}

func TestPlanNeedsNoDaemon(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("adopted", onEth0))
		d := s.NewDaemon(lab.UseEth0 + declaredWeb)

		require.Equal(s, lab.Current, d.Plan().Service("adopted").State)
		swap := d.Plan("--interface", "eth1")

		require.Contains(s, swap.Service("adopted").Changes, lab.Change{Field: "Address", From: onEth0, To: onEth1})
		require.Equal(s, lab.Pending, swap.Service("web").State)
		require.Empty(s, s.written())
		require.NoFileExists(s, stateFile(d))
	})
}

func TestPlanFailsWithoutTheAgent(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", onEth0+"/24")

		plan := h.NewDaemon(lab.UseEth0).CLI("plan")

		require.Equal(h, 1, plan.Exit)
		require.Contains(h, plan.Output(), lab.ConsulHTTP)
	})
}

func TestPlanSaysInItsSummaryThatAMoveWouldFail(t *testing.T) {
	run(t, func(s *site) {
		s.loadFile("web.hcl")
		d := s.NewDaemon(lab.UseEth0 + fmt.Sprintf("consul { config_dirs = [%q] }", s.Dir("empty")))

		plan := d.CLI("plan").Stdout

		require.Regexp(s, `service "web" .* would fail to move\n.*consul.config_dirs`, plan)
		require.Regexp(s, `Plan: .* A move would fail for web, and for the Consul agent\.`, plan)
	}, lab.WithBind(onEth0))
}
