package plan

import "time"

// A nextLook says when a service must be looked at again. The zero value leaves that to the next sync.
type nextLook struct {
	at time.Time
	// unfinished says that whoever waits for this round should wait for that one too.
	unfinished bool
}

func (n nextLook) by(t time.Time) nextLook {
	if !t.IsZero() && (n.at.IsZero() || t.Before(n.at)) {
		n.at = t
	}
	return n
}

func (n nextLook) finishBy(t time.Time) nextLook {
	n.unfinished = true
	return n.by(t)
}

// grace is how long an absence must last to be believed. An agent's lists are
// incomplete while it reloads, and a file is empty while it is being saved.
const grace = 2 * time.Second

// afterOwner returns when to come back to a service that its owner was writing through the proxy.
func (in *Input) afterOwner(k Key) (look nextLook) {
	arrived := in.Host.Arrived(in.Memory[k].Record.Ties)
	switch shortly := in.Now.Add(100 * time.Millisecond); {
	case in.Moving && !arrived:
		return look.finishBy(shortly)
	case in.Moving:
		return look.by(shortly)
	case !arrived:
		return look.by(in.Now.Add(time.Second))
	}
	return look
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
