package schedule

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A loop is a running Schedule, in a bubble with a clock of its own.
type loop struct {
	*Schedule
	passes atomic.Int32 // the calls of Passed

	// Sleeping does not order a story's reads before the loop's next write.
	mu     sync.Mutex
	starts []time.Duration
}

// began returns the start of each round so far.
func (l *loop) began() []time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.starts
}

func run(t *testing.T, round func(n int, r Round) Outcome, story func(t *testing.T, l *loop)) {
	synctest.Test(t, func(t *testing.T) {
		l, start := &loop{Schedule: New()}, time.Now()
		go l.Run(t.Context(), func(r Round) Outcome {
			l.mu.Lock()
			l.starts = append(l.starts, time.Since(start))
			l.mu.Unlock()
			outcome := round(len(l.began()), r)
			outcome.Passed = func() { l.passes.Add(1) }
			return outcome
		})
		story(t, l)
	})
}

func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func isClosed(done <-chan struct{}) bool {
	synctest.Wait()
	select {
	case <-done:
		return true
	default:
		return false
	}
}

func TestRoundsComeWhenAskedForAndWhenDue(t *testing.T) {
	run(t, func(int, Round) Outcome { return Outcome{Next: time.Now().Add(time.Minute)} }, func(t *testing.T, l *loop) {
		sleep(time.Hour)
		l.Now()
		sleep(70 * time.Second)
		for range 5 { // a burst shares one round
			l.Soon()
			sleep(100 * time.Millisecond)
		}
		sleep(time.Second)
		require.Equal(t, []time.Duration{time.Hour, time.Hour + time.Minute, time.Hour + 71*time.Second}, l.began())
	})
}

func TestAnOutageBacksOffToALimitAndAResumeStartsOver(t *testing.T) {
	run(t, func(int, Round) Outcome { return Outcome{Failed: true} }, func(t *testing.T, l *loop) {
		l.Now()
		sleep(time.Minute)
		for i, began := 10, l.began(); i < len(began); i++ {
			require.InDelta(t, longestOutageDelay, began[i]-began[i-1], float64(longestOutageDelay/2))
		}
		rounds, resume := len(l.began()), l.Pause()
		sleep(time.Minute)
		require.Len(t, l.began(), rounds)
		resume()
		sleep(151 * time.Millisecond)
		require.GreaterOrEqual(t, len(l.began()), rounds+2)
	})
}

func TestAPauseCutsCallsShortAndKeepsNobodyWaiting(t *testing.T) {
	run(t, func(_ int, r Round) Outcome { <-r.Calls.Done(); return Outcome{Failed: true} }, func(t *testing.T, l *loop) {
		before := l.Wait(t.Context())
		require.False(t, isClosed(before))
		l.Pause()
		require.True(t, isClosed(before))
		require.True(t, isClosed(l.Wait(t.Context())))
		require.Zero(t, l.passes.Load())
	})
}

func TestNewerWorkStopsWritesButCutsNoCall(t *testing.T) {
	for _, interrupt := range []func(*Schedule){(*Schedule).Replan, (*Schedule).Supersede} {
		run(t, func(n int, r Round) Outcome {
			if n == 1 {
				<-r.BeginWrites().Done()
				assert.NoError(t, r.Calls.Err())
			}
			return Outcome{}
		}, func(t *testing.T, l *loop) {
			l.Now()
			sleep(time.Minute)
			interrupt(l.Schedule)
			synctest.Wait()
			require.Equal(t, []time.Duration{0, time.Minute}, l.began())
		})
	}
}

func TestAReplanBeforeTheFirstWriteStillEndsALongMove(t *testing.T) {
	const planning, move = time.Second, time.Minute
	run(t, func(_ int, r Round) Outcome {
		time.Sleep(planning)
		select {
		case <-r.BeginWrites().Done():
		case <-time.After(move):
		}
		return Outcome{}
	}, func(t *testing.T, l *loop) {
		l.Now()
		sleep(planning / 2)
		l.Replan()
		sleep(move / 2)
		l.Now() // waits for the second round, which that Replan must not cut short too
		sleep(time.Hour)
		second := planning + time.Second
		require.Equal(t, []time.Duration{0, second, second + planning + move}, l.began())
	})
}

func TestWaitersWaitForTheWorkThatTheirFirstRoundFound(t *testing.T) {
	for name, c := range map[string]struct {
		unfinished func(round int) string
		rounds     int
	}{
		"a stream of new services":     {func(n int) string { return fmt.Sprint("web-", n) }, 2},
		"one that takes three rounds":  {func(n int) string { return fmt.Sprint("web-", n/4) }, 4},
		"a hurried round comes first":  {func(n int) string { return strings.Repeat("w", n-1) }, 3},
		"one that is put back forever": {func(int) string { return "web" }, maxRounds},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(n int, _ Round) Outcome {
				return Outcome{Next: time.Now().Add(time.Second), Unfinished: map[string]bool{c.unfinished(n): true}}
			}, func(t *testing.T, l *loop) {
				for done := l.Wait(t.Context()); !isClosed(done); sleep(time.Second) {
					require.Zero(t, l.passes.Load())
					require.Less(t, len(l.began()), c.rounds)
				}
				require.Len(t, l.began(), c.rounds)
				require.EqualValues(t, 1, l.passes.Load())
			})
		})
	}
}

func TestOthersWritesAreLookedAtPromptlyButOnceASecond(t *testing.T) {
	run(t, func(int, Round) Outcome { return Outcome{} }, func(t *testing.T, l *loop) {
		for range 50 {
			l.Changed()
			sleep(30 * time.Millisecond)
		}
		sleep(time.Minute)
		require.Equal(t, []time.Duration{100 * time.Millisecond, 1100 * time.Millisecond, 2100 * time.Millisecond}, l.began())
	})
}
