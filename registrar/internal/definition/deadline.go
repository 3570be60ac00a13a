package definition

import (
	"cmp"
	"time"
)

// DeregistersAfter returns for how long c may be critical before the agent deletes its service. It is 0 for no limit.
func (c Check) DeregistersAfter() time.Duration {
	return duration(c.Body, "DeregisterCriticalServiceAfter")
}

// RunsWithin returns how long after its registration c may take to have a result. The agent
// begins at a random point of the first interval, which is a second at least.
func (c Check) RunsWithin() time.Duration {
	timeout := 10 * time.Second
	if c.IsScript() {
		timeout = 30 * time.Second
	}
	return max(duration(c.Body, "Interval"), time.Second) + cmp.Or(duration(c.Body, "Timeout"), timeout)
}
