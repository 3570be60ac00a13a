package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/services/follow"
)

// patience is how long an allocation's port may be slow to answer, as on a busy host, before we advise to replace it.
const patience = 15 * time.Second

// withPatience returns the verdict to show, and since when the port has been slow. It changes no write.
func (in *Input) withPatience(s service, a action, answers Answers, look nextLook) (verdict, time.Time, nextLook) {
	port, isSlow := in.slowPort(s, a, answers)
	if !isSlow || in.DryRun || AllocationOf(s.key.ID()) == "" {
		return a.verdict, time.Time{}, look
	}
	since := cmp.Or(s.memory.SlowSince, in.Now)
	if end := since.Add(patience); in.Now.Before(end) {
		why := fmt.Sprintf("it has yet to answer on %s, and readdress keeps trying", port)
		return verdict{state: Pending, why: why}, since, look.by(end)
	}
	return a.verdict, since, look
}

// slowPort returns a port that is held against a service, though nothing has refused a connection or a forward there.
func (in *Input) slowPort(s service, a action, answers Answers) (port netip.AddrPort, isSlow bool) {
	switch hold := a.guard.Hold; {
	case a.state == Held && hold.Conflict == "" && !hold.Certificate:
		port = netip.AddrPortFrom(hold.Goal, hold.Answers.Port())
		isSlow = in.Settings.Forwards && s.notForwarded == "" // the forwarder has yet to learn where the port leads
	case a.state == Current && a.guard.Answered.Lost && a.guard.Silent.IsValid():
		port = a.guard.Silent
	default:
		return port, false
	}
	isUntried := func(f follow.Forward) bool { return !f.Answers }
	timedOut := answers.TimedOut != nil && answers.TimedOut(port)
	return port, isSlow || timedOut || slices.ContainsFunc(s.memory.Record.Forwarding.Forwards, isUntried)
}
