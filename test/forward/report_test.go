package forward

import (
	"encoding/json"
	"io"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestPlanShowsEachForwardAndStatusAndMetricsThen(t *testing.T) {
	run(t, func(s *site) {
		const config = forwarding + `telemetry { listen = "127.0.0.1:9550" }`
		s.bound()
		s.published(s.StartDocker(s.gateway))
		s.Eth0.Add(s.fresh + s.bits)
		d := s.StartDaemon(use(s.old) + config)
		untouched := s.kernel()

		d.WriteConfig(use(s.fresh) + config)
		planned := d.Plan()
		for _, d.NetAdmin = range []bool{false, true} { // without it, plan goes by what the daemon has learnt
			text := d.CLI("plan").Stdout
			require.Contains(s, text, "+ forward 10.1.0.77:8080/udp -> 10.1.0.10:8080")
			require.Contains(s, text, "+ forward 10.1.0.77:8081/tcp -> 172.17.0.2:80")
		}
		require.Equal(s, untouched, s.kernel())

		d.Reload(use(s.fresh) + config)

		for _, id := range []string{"web", "app"} {
			require.Equal(s, planned.Service(id).Forwards, d.WaitState(id, lab.Current).Forwards)
		}
		require.Regexp(s, `app +tcp +10.1.0.77:8081 +172.17.0.2:80\n`, d.CLI("status").Stdout)
		response, err := s.HTTPClient().Get("http://127.0.0.1:9550/metrics")
		require.NoError(s, err)
		defer response.Body.Close()
		metrics, err := io.ReadAll(response.Body)
		require.NoError(s, err)
		require.Contains(s, string(metrics), "\nreaddress_forwards 4\n")

		d.WriteConfig(use(s.fresh))
		require.Contains(s, d.Plan().Service("web").Reason, "to go back", "our own rule was taken for the workload")
	})
}

func TestStatusSaysBeforehandWhatAMoveWouldCutOff(t *testing.T) {
	run(t, func(s *site) {
		s.bound()
		s.ServeMirror(":8090")
		s.Consul.Register(service("everywhere", s.old, 8090))
		d := s.StartDaemon(lab.UseEth0)

		warning := d.WaitHealthy().Warning("bound_to_address")
		require.Contains(s, warning.Message, "web (on 10.1.0.10:8080)")
		require.NotContains(s, warning.Message, "everywhere")
		require.Contains(s, warning.Cure, "forward block")

		d.Reload(lab.UseEth0 + forwarding)
		require.Zero(s, d.Status().Warning("bound_to_address"))
	})
}

func TestADaemonThatHasLostTheCapabilitySaysSoAndKeepsItsServicesServed(t *testing.T) {
	run(t, func(s *site) {
		d, _ := s.forwarded()
		require.Zero(s, d.Stop())

		d.NetAdmin = false
		d.Start()

		require.Contains(s, d.WaitProblem("forward").Cure, "net-admin.conf")
		s.waitServed("web", s.fresh)
	})
}

func TestCanRemoveListsAForwardAndIsNotBlockedByIt(t *testing.T) {
	run(t, func(s *site) {
		s.bound()
		s.Eth0.Add(s.fresh + s.bits)
		d := s.StartDaemon(use(s.old))
		d.SIGHUP(use(s.fresh))
		d.WaitState("web", lab.Held)
		require.Equal(s, 2, d.CLI("can-remove", s.old).Exit)
		d.Reload(use(s.fresh) + forwarding)

		result := d.CLI("can-remove", s.old, "--json")

		require.Zero(s, result.Exit, result.Output())
		var report struct {
			Warnings []struct{ Kind, ID, Reason string }
		}
		require.NoError(s, json.Unmarshal([]byte(result.Stdout), &report))
		reasons := map[string]string{}
		for _, w := range report.Warnings {
			reasons[w.Kind+" "+w.ID] = w.Reason
		}
		require.Contains(s, reasons["forward web"], "10.1.0.77:8080/tcp, 10.1.0.77:8080/udp")
		require.NotContains(s, reasons, "listener 8080/tcp")
	})
}

func TestPlanShowsTheForwardsOfAServiceThatIsStillContested(t *testing.T) {
	run(t, func(s *site) {
		s.ServeMirror(at(s.old, 8080))
		s.Consul.Register(&api.AgentServiceRegistration{ID: "_nomad-task-job", Name: "job", Address: s.old, Port: 8080})
		s.Eth0.Add(s.fresh + s.bits)
		d := s.NewDaemon(use(s.old) + forwarding)

		plan := d.CLI("plan", "--interface", s.fresh+"/32").Stdout

		require.Contains(s, plan, "is contested")
		require.Contains(s, plan, "+ forward 10.1.0.77:8080/tcp -> 10.1.0.10:8080")
	})
}

func TestARehearsalKnowsAPortThatIsPublishedOnEveryAddress(t *testing.T) {
	run(t, func(s *site) {
		s.RunCNI("everywhere", "0.0.0.0:8083").ServeMirror(":80")
		s.Consul.Register(service("everywhere", s.old, 8083))
		s.published(s.StartDocker(s.gateway))
		rehearse := func(config string) (everywhere, onOne lab.Service) {
			plan := s.NewDaemon(lab.UseEth0+config).Plan("--interface", "static:"+s.fresh)
			return plan.Service("everywhere"), plan.Service("app")
		}

		everywhere, onOne := rehearse("")
		require.Equal(s, []string{lab.Pending, lab.Held}, []string{everywhere.State, onOne.State}, everywhere.Reason)

		everywhere, onOne = rehearse(forwarding)
		require.Equal(s, lab.Pending, everywhere.State, everywhere.Reason)
		require.Empty(s, everywhere.Forwards)
		require.NotEmpty(s, onOne.Forwards)
	})
}
