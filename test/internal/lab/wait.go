package lab

import (
	"fmt"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience is how long a wait lasts before it fails. It is generous, because
// only a failing test pays it.
const Patience = 60 * time.Second

// WaitFor waits until done reports true.
func (h *Host) WaitFor(what string, done func() bool) {
	h.Helper()
	if !poll(Patience, done) {
		require.FailNow(h, "gave up waiting for "+what)
	}
}

// Eventually repeats check until none of its assertions on t fails.
func (h *Host) Eventually(check func(t require.TestingT)) {
	h.Helper()
	h.EventuallyWithin(Patience, check)
}

// EventuallyWithin is [Host.Eventually] for what is known to take long.
func (h *Host) EventuallyWithin(patience time.Duration, check func(t require.TestingT)) {
	h.Helper()
	var last attempt
	if !poll(patience, func() bool { return last.passes(check) }) {
		h.Errorf("still failing after %s:%s", patience, strings.Join(last.failures, ""))
		h.FailNow()
	}
}

// poll slows down as it goes: most conditions hold at once, and a slow one
// should have the processor for itself.
func poll(patience time.Duration, done func() bool) bool {
	for start := time.Now(); !done(); {
		waited := time.Since(start)
		if waited > patience {
			return false
		}
		time.Sleep(min(time.Millisecond+waited/10, 250*time.Millisecond))
	}
	return true
}

// attempt collects the failures of one try. Unlike testify's own, it stays on
// the caller's goroutine, so a check may also fail the whole test.
type attempt struct{ failures []string }

func (a *attempt) passes(check func(t require.TestingT)) (passed bool) {
	a.failures = nil
	defer func() {
		if cause := recover(); cause != nil && cause != a {
			panic(cause)
		}
	}()
	check(a)
	return len(a.failures) == 0
}

func (a *attempt) Errorf(format string, args ...any) {
	a.failures = append(a.failures, fmt.Sprintf(format, args...))
}

func (a *attempt) FailNow() { panic(a) }
