package plan

import (
	"fmt"
	"time"

	"github.com/readdress/readdress/registrar/internal/consul"
)

// The pause between two writes of one service doubles from the first of these to the second.
const (
	firstRetryDelay   = 100 * time.Millisecond
	longestRetryDelay = 10 * time.Second
)

// A Retry is how the last writes of a service went. Every write puts off the
// next, so that not even one with no effect is repeated in a tight loop.
type Retry struct {
	// At is the earliest time for the next write, and Delay the pause before it, less the jitter.
	At    time.Time
	Delay time.Duration
	// Failure is why the last write failed, and Denied whether that was for its token.
	Failure string
	Denied  bool
}

// attempted returns r after one more write. Random is from 0 to 1.
func (r Retry) attempted(now time.Time, random float64) Retry {
	r.Delay = min(max(2*r.Delay, firstRetryDelay), longestRetryDelay)
	r.At = now.Add(time.Duration(float64(r.Delay) * (0.5 + random)))
	return r
}

func (r Retry) schedule(look *nextLook, now time.Time) {
	if r.Failure == "" && r.At.Sub(now) < time.Second {
		look.finishBy(r.At)
	} else {
		look.by(r.At.Add(r.Delay / 2)) // waiting a little longer lets the retries of many services share a round
	}
}

// whyRefused says what the agent answered to a write, and what to do.
func (s *service) whyRefused(w consul.Write, err error) string {
	needs := fmt.Sprintf("service:write on %q", s.name())
	if s.key.IsCheck() {
		needs = "node:write"
	} else if w.WithSidecar && w.Service.Sidecar != nil {
		needs += " and on its sidecar"
	}
	switch {
	case !consul.IsDenied(err):
		return fmt.Sprintf("Consul refused the write (%v); see the agent's log, and correct the definition", err)
	case s.kind == KindDeclared:
		return fmt.Sprintf("Consul denied the write (%v); grant its token, or else readdress's, %s", err, needs)
	case s.kind == KindFile:
		return fmt.Sprintf("Consul denied the write (%v); in its file, give it a token that has %s, since one that was set through the API can be read only with acl.enable_token_persistence", err, needs)
	case s.owner.usesProxy && IsNomads(s.key.ID()):
		return fmt.Sprintf("Consul denied the write (%v); its token needs %s, so the proxy is asking Nomad to register it again; "+
			"if this lasts, the token is a workload identity's, and the allocation must be replaced", err, needs)
	case s.owner.usesProxy:
		return fmt.Sprintf("Consul denied the write (%v); the owner's token needs %s, so the proxy is asking the owner to register again", err, needs)
	default:
		return fmt.Sprintf("Consul denied the write (%v); have the owner register again, with a token that has %s", err, needs)
	}
}
