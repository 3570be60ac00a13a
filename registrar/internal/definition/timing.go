package definition

import (
	"cmp"
	"maps"
	"time"
)

// DeregistersAfter returns for how long c may be critical before the agent deletes its service. It is 0 for no limit.
func (c Check) DeregistersAfter() time.Duration {
	return duration(c.Body, "DeregisterCriticalServiceAfter")
}

// RunsWithin returns how long after its registration c may take to show a failure. The agent begins
// at a random point of the first interval, which is a second at least, and may let some failures pass.
func (c Check) RunsWithin() time.Duration {
	timeout := 10 * time.Second
	if c.IsScript() {
		timeout = 30 * time.Second
	}
	oneRun := max(c.Interval(), duration(c.Body, "TTL"), time.Second) + cmp.Or(duration(c.Body, "Timeout"), timeout)
	return oneRun * time.Duration(max(1, integer(c.Body, "FailuresBeforeCritical")))
}

// Interval is 0 for a check that the agent does not run, such as a TTL.
func (c Check) Interval() time.Duration { return duration(c.Body, "Interval") }

// WithInterval returns c with another interval.
func (c Check) WithInterval(interval time.Duration) Check {
	c.Body = maps.Clone(c.Body)
	set(c.Body, "Interval", interval.String())
	return c
}

// CanRunEarly reports a check that runs at an interval, and is safe to register again. An agent that refuses a script deletes it.
func (c Check) CanRunEarly() bool { return c.Interval() > 0 && !c.IsScript() }
