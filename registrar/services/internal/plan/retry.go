package plan

import (
	"fmt"
	"time"

	"github.com/readdress/readdress/registrar/consul"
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
	Failure verdict
	Denied  bool
}

// attempted returns r after one more write. Random is from 0 to 1.
func (r Retry) attempted(now time.Time, random float64) Retry {
	r.Delay = min(max(2*r.Delay, firstRetryDelay), longestRetryDelay)
	r.At = now.Add(time.Duration(float64(r.Delay) * (0.5 + random)))
	return r
}

func (r Retry) scheduled(look nextLook, now time.Time) nextLook {
	if r.Failure.why == "" && r.At.Sub(now) < time.Second {
		return look.finishBy(r.At)
	}
	return look.by(r.At.Add(r.Delay / 2)) // waiting a little longer lets the retries of many services share a round
}

// whyRefused says what the agent answered to a write, and what to do.
func (s service) whyRefused(w consul.Write, err error) verdict {
	if !consul.IsDenied(err) {
		return verdict{Failed, fmt.Sprintf("Consul refused the write (%v)", err), "see the agent's log, and correct the definition"}
	}
	needs := fmt.Sprintf("service:write on %q", s.name())
	if s.key.IsCheck() {
		needs = "node:write"
	} else if w.WithSidecar && w.Service.Sidecar != nil {
		needs += " and on its sidecar"
	}

	v := verdict{state: Failed, why: fmt.Sprintf("Consul denied the write (%v)", err)}
	switch {
	case s.kind == KindDeclared:
		v.cure = "grant its token, or else readdress's, " + needs
	case s.kind == KindFile:
		v.cure = "in its file, give it a token that has " + needs + ", since one that was set through the API can be read only with acl.enable_token_persistence"
	case s.owner.usesProxy && IsNomads(s.key.ID()):
		v.cure = "its token needs " + needs + ", so the proxy is asking Nomad to register it again; " +
			"if this lasts, the token is a workload identity's, and the allocation must be replaced"
	case s.owner.usesProxy:
		v.cure = "the owner's token needs " + needs + ", so the proxy is asking the owner to register again"
	default:
		v.cure = "have the owner register again, with a token that has " + needs
	}
	return v
}
