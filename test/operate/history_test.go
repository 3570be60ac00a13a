package operate

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// inCluster starts readdress beside an agent that is bound to its address, with a service that a far client reaches.
func inCluster(h *lab.Host) (*lab.Cluster, *lab.Daemon) {
	h.Helper()
	c := h.StartCluster()
	c.StartAgent(lab.BoundTo(lab.OnEth0))
	c.ServeHTTP(":8080")
	web := service("web", lab.OnEth0)
	web.Check.Status = api.HealthPassing
	c.Agent.Register(web)
	c.WaitReached("web", lab.OnEth0)
	d := c.StartDaemon(onEth0 + withTelemetry + c.Agent.Block())
	d.WaitHealthy()
	return c, d
}

// requireOutage runs a change, and holds the history's figure to what a client on another host has seen.
func requireOutage(c *lab.Cluster, d *lab.Daemon, address string, change func()) lab.AddressChange {
	c.Helper()
	stop := c.Observe("web")
	change()
	c.WaitMember(address)
	c.WaitReached("web", address)
	seen, recorded := stop(), d.WaitChange(address)
	c.Logf("the client saw %s\n%s", seen, d.CLI("history").Output())
	require.NotNil(c, recorded.OutageSeconds)
	require.InDelta(c, seen.Seconds(), *recorded.OutageSeconds, 2)
	return recorded
}

func TestTheOutageIsWhatAClientOnAnotherHostSees(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c, d := inCluster(h)

		change := requireOutage(c, d, "10.1.0.77", func() {
			c.DHCP.Release()
			h.WaitFor("a late lease", func() bool { return scrape(h)["readdress_last_change_outage_seconds"] > 4 })
			c.DHCP.Lease("10.1.0.77")
		})

		require.Equal(h, lab.OnEth0, change.From)
		for _, kind := range []string{"address lost", "new address", "problem", "restarting the Consul agent", "service moved", "all is served"} {
			require.NotZero(h, change.Event(kind), kind)
		}
		waitSamples(h, map[string]float64{
			"readdress_last_change_outage_seconds": *change.OutageSeconds, "readdress_last_change_timestamp_seconds": float64(change.At.Unix()),
		})
		requireOutage(c, d, "10.1.0.78", func() { c.DHCP.Renumber("10.1.0.78") })
		require.Len(h, d.History(), 2)
	})
}

func TestAPlannedMoveHasAnOutageOnlyWithoutThePlaceholder(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c, d := inCluster(h)
		moveAgent := func() { require.Zero(h, d.CLI("move-agent").Exit) }
		d.Reload(onEth1 + c.Agent.Block())

		covered := requireOutage(c, d, lab.OnEth1, moveAgent)

		require.Zero(h, *covered.OutageSeconds)

		d.WaitMovable()
		d.Reload(onEth0 + strings.Replace(c.Agent.Block(), "{", "{\nplaceholder = false", 1))
		require.Zero(h, *d.WaitChange(lab.OnEth0).OutageSeconds)

		bare := requireOutage(c, d, lab.OnEth0, moveAgent)

		require.Positive(h, *bare.OutageSeconds)
		require.Len(h, d.History(), 2)
	})
}

func TestTheHistoryOutlivesTheDaemon(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := h.NewSite("192.0.2.10/24")
		for i := range 32 {
			s.Consul.Register(&api.AgentServiceRegistration{Name: fmt.Sprint("web-", i), Address: "192.0.2.10"})
		}
		d := s.StartDaemon(onEth0 + withTelemetry)
		d.WaitHealthy()
		require.Contains(h, d.CLI("history").Stdout, "No change")
		began := time.Now()

		s.Renumber("192.0.2.10", "192.0.2.20")
		first := d.WaitChange("192.0.2.20")
		require.WithinRange(h, first.At, began, time.Now())
		require.Equal(h, 32, first.Event("service moved").Count)
		d.Stop()
		require.Equal(h, first.OutageSeconds, d.History()[0].OutageSeconds, "with no daemon")
		s.Renumber("192.0.2.20", "192.0.2.30")
		d.Start()

		require.Nil(h, d.WaitChange("192.0.2.30").OutageSeconds)
		require.True(h, math.IsNaN(scrape(h)["readdress_last_change_outage_seconds"]))
		require.Len(h, d.History(), 2)

		d.Stop()
		require.NoError(h, os.Truncate(filepath.Join(d.StateDir, "history.json"), 100))
		s.Renumber("192.0.2.30", "192.0.2.40")
		d.Start()

		require.Contains(h, d.WaitProblem("state").Message, "history.json")
		require.Equal(h, "192.0.2.30", d.WaitChange("192.0.2.40").From)
		waitSamples(h, map[string]float64{"readdress_moves_total": 32})
	})
}
