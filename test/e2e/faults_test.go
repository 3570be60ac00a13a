package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestAMissingInterfaceIsWaitedOut(t *testing.T) {
	run(t, func(s *site) {
		d := s.StartDaemon(`client_interface = "eth7"` + "\n" + declaredWeb)

		require.Contains(s, d.WaitProblem("no_address").Message, "eth7")
		d.WaitState("web", lab.Pending)
		require.Equal(s, 2, d.Status().Exit)
		s.requireNoWrite(d)

		s.AddLink("eth7", "203.0.113.7/24")
		s.Consul.WaitAddress("web", "203.0.113.7")
	})
}

func TestWithNoUsableAddressRegistrationsStay(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("adopted", onEth0))
		d := s.StartDaemon(lab.UseEth0 + declaredWeb)
		s.requireWritten(d, "web")
		s.Front.Reset()

		for _, outage := range []struct{ begin, end func() }{
			{func() { s.Eth0.SetCarrier(false) }, func() { s.Eth0.SetCarrier(true) }},
			{func() { s.Eth0.SetUp(false) }, func() { s.Eth0.SetUp(true) }},
			{func() { s.Eth0.Renumber(onEth0+"/24", "169.254.7.7/16") }, func() { s.Eth0.Add(onEth0 + "/24") }},
		} {
			outage.begin()
			d.WaitProblem("no_address")
			outage.end()
			d.WaitHealthy()
		}

		s.requireNoWrite(d)
	})
}

func TestAChangeWhileConsulIsDownIsAppliedWhenItReturns(t *testing.T) {
	run(t, func(s *site) {
		workload := s.ServeHTTP(":8080")
		s.Consul.Register(service("adopted", onEth0, httpCheck(onEth0)))
		d := s.StartDaemon(lab.UseEth0 + lab.EventsOnly)
		s.Consul.Kill()

		s.Renumber(onEth0, fresh)
		waitBinding(d, "eth0", fresh)
		require.NotEmpty(s, d.WaitProblem("agent_unreachable").Cure)
		require.Equal(s, 2, d.Status().Exit)
		s.Consul.Start()

		s.Consul.WaitAddress("adopted", fresh)
		workload.WaitRequestOn(fresh)
	})
}

func TestOneRefusedServiceDoesNotStopTheRest(t *testing.T) {
	run(t, func(s *site) {
		const script = `service {
		  name = "a-script"
		  check {
		    args     = ["/bin/true"]
		    interval = "1s"
		  }
		}
		`
		s.Consul.Register(service("adopted", onEth0))
		d := s.StartDaemon(lab.UseEth0 + script + declaredWeb)

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("adopted", fresh)
		s.Consul.WaitAddress("web", fresh)
		require.Contains(s, d.WaitState("a-script", lab.Failed).Reason, "Scripts are disabled")
		require.Equal(s, 2, d.Status().Exit)
	})
}

func TestAnAnswerThatIsNotConsulsCausesNoWrite(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0)
		s.Front.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			_, _ = strings.NewReader("<html>It works!</html>").WriteTo(w)
		})

		s.Renumber(onEth0, fresh)
		d.WaitProblem("agent_unreachable")
		s.requireNoWrite(d)

		s.Front.Intercept(nil)
		s.Consul.WaitAddress("web", fresh)
	})
}

func TestSIGTERMLeavesEveryRegistration(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("adopted", onEth0))
		d := s.StartDaemon(lab.UseEth0 + declaredWeb)
		s.requireWritten(d, "web")

		require.Zero(s, d.Stop())

		require.Equal(s, []string{"web"}, s.written())
		require.Len(s, s.Consul.Services(), 2)
		require.Equal(s, 1, d.CLI("status").Exit)
	})
}

func TestSIGTERMDoesNotWaitForAnAgentThatHangs(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0)
		s.Consul.Pause()
		s.Front.Reset()
		s.Renumber(onEth0, fresh)
		s.WaitFor("a call that hangs", func() bool { return len(s.Front.Requests()) > 0 })

		require.Zero(s, d.Stop())
	})
}

func TestAStartBeforeConsulAnswersBlamesOnlyThat(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", onEth0+"/24")
		d := h.StartDaemon(lab.UseEth0 + `agent { restart = ["true"] }`)

		d.WaitProblem("agent_unreachable")

		require.Empty(h, d.Status().Warnings)
		require.NotContains(h, d.CLI("status").Output()+d.Log(), "invalid IP")
	})
}

func TestAServiceThatConsulHasDeletedIsNotMissedInTheCatalog(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		const agentAddress = "10.7.0.10"
		h.AddLink("eth2", agentAddress+"/24")
		s := newSite(h, lab.WithBind(agentAddress))
		check := httpCheck(onEth0)
		check.DeregisterCriticalServiceAfter = "1ms"
		s.Consul.Register(service("web", onEth0, check))
		d := s.StartDaemon(lab.UseEth0)
		s.Front.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			if r.Method == http.MethodPut {
				w.WriteHeader(http.StatusBadRequest)
				return
			}
			agent.ServeHTTP(w, r)
		})
		s.Renumber(onEth0, fresh)
		d.WaitState("web", lab.Failed)

		require.NoError(s, s.Consul.API.Agent().ServiceDeregister("web")) // as the agent would, a minute later
		require.Contains(s, d.Status().Service("web").Reason, "Consul has deleted it")

		// This expires once a difference would have lasted long enough to count.
		s.Consul.Register(service("yardstick", "127.0.0.1", ttlCheck("yardstick", "11s")))
		d.Sync(1)
		s.Consul.WaitCheck("yardstick", api.HealthCritical)
		require.Zero(s, d.Status().Problem("catalog_differs"))
	})
}
