package registrar

import (
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/readdress/readdress/registrar/internal/stored"
)

// An entry is all that is known of one key: what is stored, and what lasts only as long as the process.
type entry struct {
	record  record
	encoded []byte // record as JSON, or nil if it is empty

	// verdicts holds the service's, and then its sidecar's.
	verdicts []Service
	// upserted is set once this process has registered a declared service.
	upserted bool
	// silent is set while nothing answers where the service was moved.
	silent        bool
	expectedUntil time.Time
	// optedOut is set while the operator wants it left alone.
	optedOut bool
	// doubted is set once a definition was not found. The first time, its owner may have been writing it.
	doubted bool

	// Since when the agent has not listed it, its file has not defined it, and we have left it out of its owner's view.
	missingSince, orphanedSince, hiddenSince time.Time
	checksHiddenUntil                        time.Time

	// revived holds the files of what our last write brought back, though its owner had just removed it.
	revived   []stored.Stamp
	revivedAt time.Time

	// failure is why the last write failed, and denied whether that was for its token.
	failure string
	denied  bool
	// Every write puts off the next, so that not even a write with no effect is repeated in a tight loop.
	retryAt time.Time
	delay   time.Duration
	retries *backoff.ExponentialBackOff
}

// entry returns the entry of k, which it makes if need be. The caller holds r.mu.
func (r *Registrar) entry(k key) *entry {
	if r.entries[k] == nil {
		r.entries[k] = &entry{}
	}
	return r.entries[k]
}

// startAfresh gives e a new chance, as a new address or a reload deserves. The caller holds r.mu.
func (r *Registrar) startAfresh(e *entry, moved bool) {
	e.forgetAttempts()
	if rec := e.record; moved && rec.Reverts != nil {
		rec.Reverts = nil
		r.remember(e, rec)
	}
}

func (e *entry) forgetAttempts() {
	e.failure, e.denied, e.retryAt, e.retries = "", false, time.Time{}, nil
}

func (e *entry) attempted(now time.Time) {
	if e.retries == nil {
		e.retries = newBackoff(10 * time.Second)
	}
	e.delay = e.retries.NextBackOff()
	e.retryAt = now.Add(e.delay)
}

func newBackoff(longest time.Duration) *backoff.ExponentialBackOff {
	b := &backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.5, MaxInterval: longest}
	b.Reset()
	return b
}

// grace is how long an absence must last to be believed. An agent's lists are
// incomplete while it reloads, and a file is empty while it is being saved.
const grace = 2 * time.Second

// lasted tracks in since how long a condition has held, and reports whether that is past the grace.
func (rd *round) lasted(since *time.Time, holds bool) bool {
	if !holds {
		*since = time.Time{}
		return false
	}
	if since.IsZero() {
		*since = rd.began
	}
	if rd.began.Sub(*since) >= grace {
		return true
	}
	rd.againBy(since.Add(grace))
	return false
}
