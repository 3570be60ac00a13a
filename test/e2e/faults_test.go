package e2e

import (
	"net/http"
	"strings"
	"testing"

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
