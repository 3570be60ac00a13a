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
		d := s.start(`client_interface = "eth7"` + "\n" + declaredWeb)

		require.Contains(s, d.WaitProblem("no_address").Message, "eth7")
		d.WaitState("web", lab.Pending)
		require.Equal(s, 2, d.Status().Exit)
		s.requireNoWrite(d)

		s.AddLink("eth7", "203.0.113.7/24")
		s.consul.WaitAddress("web", "203.0.113.7")
	})
}

func TestWithNoUsableAddressRegistrationsStay(t *testing.T) {
	run(t, func(s *site) {
		s.consul.Register(service("adopted", onEth0))
		d := s.start(useEth0 + declaredWeb)
		s.requireWritten(d, "web")
		s.front.Reset()

		for _, outage := range []struct{ begin, end func() }{
			{func() { s.eth0.SetCarrier(false) }, func() { s.eth0.SetCarrier(true) }},
			{func() { s.eth0.SetUp(false) }, func() { s.eth0.SetUp(true) }},
			{func() { s.eth0.Renumber(onEth0+"/24", "169.254.7.7/16") }, func() { s.eth0.Add(onEth0 + "/24") }},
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
		s.consul.Register(service("adopted", onEth0, httpCheck(onEth0)))
		d := s.start(useEth0 + eventsOnly)
		s.consul.Kill()

		s.renumber()
		waitBinding(d, "eth0", fresh)
		require.NotEmpty(s, d.WaitProblem("agent_unreachable").Cure)
		require.Equal(s, 2, d.Status().Exit)
		s.consul.Start()

		s.consul.WaitAddress("adopted", fresh)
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
		s.consul.Register(service("adopted", onEth0))
		d := s.start(useEth0 + script + declaredWeb)

		s.renumber()

		s.consul.WaitAddress("adopted", fresh)
		s.consul.WaitAddress("web", fresh)
		require.Contains(s, d.WaitState("a-script", lab.Failed).Reason, "Scripts are disabled")
		require.Equal(s, 2, d.Status().Exit)
	})
}

func TestAnAnswerThatIsNotConsulsCausesNoWrite(t *testing.T) {
	run(t, func(s *site) {
		s.consul.Register(service("web", onEth0))
		d := s.start(useEth0)
		s.front.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			_, _ = strings.NewReader("<html>It works!</html>").WriteTo(w)
		})

		s.renumber()
		d.WaitProblem("agent_unreachable")
		s.requireNoWrite(d)

		s.front.Intercept(nil)
		s.consul.WaitAddress("web", fresh)
	})
}

func TestSIGTERMLeavesEveryRegistration(t *testing.T) {
	run(t, func(s *site) {
		s.consul.Register(service("adopted", onEth0))
		d := s.start(useEth0 + declaredWeb)
		s.requireWritten(d, "web")

		require.Zero(s, d.Stop())

		require.Equal(s, []string{"web"}, s.written())
		require.Len(s, s.consul.Services(), 2)
		require.Equal(s, 1, d.CLI("status").Exit)
	})
}

func TestSIGTERMDoesNotWaitForAnAgentThatHangs(t *testing.T) {
	run(t, func(s *site) {
		s.consul.Register(service("web", onEth0))
		d := s.start(useEth0)
		s.consul.Pause()
		s.front.Reset()
		s.renumber()
		s.WaitFor("a call that hangs", func() bool { return len(s.front.Requests()) > 0 })

		require.Zero(s, d.Stop())
	})
}
