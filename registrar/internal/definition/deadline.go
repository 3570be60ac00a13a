package definition

import "time"

// DeregistersAfter returns for how long c may be critical before the agent deletes its service. It is 0 for no limit.
func (c Check) DeregistersAfter() time.Duration {
	return duration(c.Body, "DeregisterCriticalServiceAfter")
}
