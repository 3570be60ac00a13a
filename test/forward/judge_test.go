package forward

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
)

// A judge is a client that keeps looking services up and asking them, by TCP and UDP.
type judge struct {
	mu       sync.Mutex // held for each round of requests
	ids      []string
	requests int
	failures []string
}

// judgePatience is long, for a busy machine. A forward that is missing gives a refusal or no answer at all.
const judgePatience = 10 * time.Second

func (s *site) startJudge(ids ...string) *judge {
	j := &judge{ids: ids}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			j.round(s)
		}
	})
	s.Cleanup(func() { cancel(); running.Wait() })
	return j
}

func (j *judge) round(s *site) {
	j.mu.Lock()
	defer j.mu.Unlock()
	began := time.Now()
	services, err := s.Consul.API.Agent().Services()
	for _, id := range j.ids {
		for _, protocol := range protocols {
			if err == nil {
				_, err = s.far.AskMirror(protocol, at(services[id].Address, services[id].Port), judgePatience)
			}
		}
	}
	if j.requests++; err != nil && len(j.failures) < 5 {
		j.failures = append(j.failures, fmt.Sprintf("%s, in the round of %s", err, began.UTC().Format("15:04:05.000")))
	}
}

// during holds the requests back while f runs.
func (j *judge) during(f func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	f()
}

func (j *judge) rounds() (n int) {
	j.during(func() { n = j.requests })
	return n
}

// requireNoLoss waits for some further requests, and fails if any so far has failed.
func (j *judge) requireNoLoss(s *site) {
	s.Helper()
	before := j.rounds()
	s.WaitFor("further requests", func() bool {
		j.during(func() { require.Empty(s, j.failures, "requests that were lost") })
		return j.rounds() > before+3
	})
}
