package plan

import (
	"time"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// While the host has no address, checks fail although their workloads are well, and Consul deletes a service once its
// deregister_critical_service_after is over. Registering the check again restarts that clock, and changes nothing else.

// keepEvery returns how often a check must be registered again to keep its service, or 0 if it need not or can't be.
func keepEvery(c definition.Check) time.Duration {
	if c.DeregistersAfter() == 0 || !c.CanRunEarly() {
		return 0
	}
	return max(c.DeregistersAfter()/3, time.Second)
}

// mayNeedKeeping reports a service that waits for an address, and that Consul may delete meanwhile.
func (in *Input) mayNeedKeeping(s service) bool {
	return in.awaited(s.tracked) != "" && shortestDeadline(s.have.AllChecks()) > 0
}

// withKeeping adds to an action the checks that are due to be registered again: those that were
// healthy until the address went, and whose workload still listens. It returns when to look again.
func (in *Input) withKeeping(s service, a action) (_ action, look nextLook) {
	if !a.mayWrite || !in.mayNeedKeeping(s) {
		return a, look
	}
	for _, c := range a.want.AllChecks() {
		record, wasHealthy := s.memory.Record.Checks[c.ID]
		if keepEvery(c) == 0 || !wasHealthy {
			continue
		}
		path := definition.AddressPath
		if field, follows := s.checkField(c.ID); follows {
			path = field.Path
		}
		due := s.memory.WrittenAt.Add(keepEvery(c))
		if record.Harmed && a.guard.StillListens[path] && !in.Now.Before(due) {
			a.keeps = a.keeps || a.write.IsEmpty()
			a = a.sending(c)
		}
		if !due.After(in.Now) {
			due = in.Now.Add(keepEvery(c))
		}
		look = look.by(due)
	}
	return a, look
}
