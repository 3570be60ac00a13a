package cluster

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestThousandsOfChecksTakeTurnsToRunEarly(t *testing.T) {
	lab.SoakOnly(t)
	const services, interval, next = 2000, time.Minute, "10.1.0.77"
	lab.Run(t, func(h *lab.Host) {
		c := h.StartCluster()
		c.StartAgent(lab.BoundTo(lab.OnEth0))
		workload := c.ServeProbed(services, interval)
		d := c.StartDaemon(lab.UseEth0 + c.Agent.Block())
		d.WaitHealthy()
		workload.Reset()
		began := time.Now()

		c.DHCP.Renumber(next)

		workload.WaitAllOn(next)
		h.Logf("each check had run after %s", time.Since(began))
		d.WaitHealthy()
		d.Sync(2)

		longest, peak := workload.LongestEarlyRun(), workload.PeakRate()
		h.Logf("the longest early run took %s, and probes peaked at %d a second", longest, peak)
		require.Less(h, longest, 15*time.Second)
		require.Less(h, float64(peak), 5*services/interval.Seconds())
	})
}
