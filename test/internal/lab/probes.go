package lab

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
)

// Probed is a workload behind many services, each of which the host's agent checks at a path of its own.
type Probed struct {
	*Workload
	services int
}

// ServeProbed registers that many services on the first lease, with checks at an interval.
func (c *Cluster) ServeProbed(services int, interval time.Duration) Probed {
	c.Helper()
	p := Probed{c.ServeHTTP(":8080"), services}
	for i := range services {
		service := Web(fmt.Sprint("web-", i), OnEth0)
		service.Check.HTTP += fmt.Sprint("/", i)
		service.Check.Interval = interval.String()
		c.Agent.Register(service)
	}
	return p
}

// WaitAllOn waits until each check has run on address.
func (p Probed) WaitAllOn(address string) {
	p.host.Helper()
	p.host.EventuallyWithin(5*time.Minute, func(t require.TestingT) {
		probed := map[string]bool{}
		for _, probe := range p.Requests() {
			if probe.Local == address {
				probed[probe.Path] = true
			}
		}
		require.Equal(t, p.services, len(probed))
	})
}

// LongestEarlyRun returns the longest time for which one check was run again and again.
func (p Probed) LongestEarlyRun() (longest time.Duration) {
	first, last := map[string]time.Time{}, map[string]time.Time{}
	for _, probe := range p.Requests() {
		if probe.Time.Sub(last[probe.Path]) > 3*time.Second {
			first[probe.Path] = probe.Time
		}
		last[probe.Path], longest = probe.Time, max(longest, probe.Time.Sub(first[probe.Path]))
	}
	return longest
}

// PeakRate returns the most probes in one second.
func (p Probed) PeakRate() int {
	bySecond := map[int64]int{}
	for _, probe := range p.Requests() {
		bySecond[probe.Time.Unix()]++
	}
	return slices.Max(slices.Collect(maps.Values(bySecond)))
}
