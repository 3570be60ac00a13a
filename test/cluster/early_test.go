package cluster

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestThousandsOfChecksTakeTurnsToRunEarly(t *testing.T) {
	lab.SoakOnly(t)
	const services, interval, next = 2000, time.Minute, "10.1.0.77"
	lab.Run(t, func(h *lab.Host) {
		c := h.StartCluster()
		c.StartAgent(lab.BoundTo(lab.OnEth0))
		workload := c.ServeHTTP(":8080")
		for i := range services {
			c.Agent.Register(&api.AgentServiceRegistration{
				Name: fmt.Sprint("web-", i), Address: lab.OnEth0, Port: 8080,
				Check: &api.AgentServiceCheck{
					HTTP: fmt.Sprintf("http://%s:8080/%d", lab.OnEth0, i), Interval: interval.String(), Status: api.HealthPassing,
				},
			})
		}
		d := c.StartDaemon(lab.UseEth0 + c.Agent.Block())
		d.WaitHealthy()
		workload.Reset()
		began := time.Now()

		c.DHCP.Renumber(next)

		h.EventuallyWithin(5*time.Minute, func(t require.TestingT) {
			probed := map[string]bool{}
			for _, probe := range workload.Requests() {
				if probe.Local == next {
					probed[probe.Path] = true
				}
			}
			require.Equal(t, services, len(probed))
		})
		h.Logf("each check had run after %s", time.Since(began))
		d.WaitHealthy()
		d.Sync(2)

		longest, peak := longestEarlyRun(workload.Requests()), peakRate(workload.Requests())
		h.Logf("the longest early run took %s, and probes peaked at %d a second", longest, peak)
		require.Less(h, longest, 15*time.Second)
		require.Less(h, float64(peak), 5*services/interval.Seconds())
	})
}

// longestEarlyRun returns the longest time for which one check was probed again and again.
func longestEarlyRun(probes []lab.Request) (longest time.Duration) {
	first, last := map[string]time.Time{}, map[string]time.Time{}
	for _, probe := range probes {
		if probe.Time.Sub(last[probe.Path]) > 3*time.Second {
			first[probe.Path] = probe.Time
		}
		last[probe.Path], longest = probe.Time, max(longest, probe.Time.Sub(first[probe.Path]))
	}
	return longest
}

// peakRate returns the most probes in one second.
func peakRate(probes []lab.Request) int {
	bySecond := map[int64]int{}
	for _, probe := range probes {
		bySecond[probe.Time.Unix()]++
	}
	return slices.Max(slices.Collect(maps.Values(bySecond)))
}
