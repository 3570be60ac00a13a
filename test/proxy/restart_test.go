package proxy_test

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// Nomad's check_restart goes by this list. The cluster's tests run the real Nomad, which only now and then looks in time.
func TestNomadIsShownACheckAsItWasUntilItHasRunAfterOurRestart(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		const id = "_nomad-check-web"
		c := h.StartCluster()
		agent := c.StartAgent(lab.BoundTo(lab.OnEth0))
		var isHeld atomic.Bool
		fail := make(chan struct{})
		h.Serve(":8080", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if isHeld.Load() {
				<-fail
				w.WriteHeader(http.StatusInternalServerError)
			}
		}))
		d := c.StartDaemon(on("eth0", plainProxy, agent.Block()))
		nomad := newOwner(h)
		nomad.register(&api.AgentServiceRegistration{
			ID: "_nomad-task-web", Name: "web", Address: lab.OnEth0, Port: 8080,
			Check: &api.AgentServiceCheck{CheckID: id, HTTP: "http://" + lab.OnEth0 + ":8080/", Interval: "1s", Timeout: "5m"},
		})
		agent.WaitCheck(id, api.HealthPassing)
		d.Reload(on("eth1", plainProxy, agent.Block())) // so that the agent stores the check with an output
		shown := func() string {
			checks, err := nomad.Checks()
			require.NoError(h, err)
			return checks[id].Status
		}

		isHeld.Store(true)
		h.Start("move-agent", d.Command("move-agent", "--config", d.ConfigPath))
		c.WaitMember(lab.OnEth1)

		require.Equal(h, api.HealthCritical, agent.Checks()[id].Status)
		require.Equal(h, api.HealthPassing, shown(), "with the output %q", agent.Checks()[id].Output)

		close(fail)
		h.WaitFor("Nomad to be shown the failure", func() bool { return shown() == api.HealthCritical })
	})
}
