package faults

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

var refusals = []int{http.StatusTooManyRequests, http.StatusInternalServerError}

// refuse answers every call to one path with a status.
func refuse(path string, status int) lab.Interceptor {
	return func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.URL.Path == path {
			http.Error(w, http.StatusText(status), status)
		} else {
			agent.ServeHTTP(w, r)
		}
	}
}

func TestARefusingAgentIsReportedAndRetriedWithJitteredBackoff(t *testing.T) {
	t.Parallel()
	for _, status := range refusals {
		// Only a round calls these paths. The look at the cluster calls others, and retries at a pace of its own.
		for method, path := range map[string]string{http.MethodGet: "/v1/agent/services", http.MethodPut: "/v1/agent/service/register"} {
			t.Run(method+"_"+strconv.Itoa(status), func(t *testing.T) {
				lab.Run(t, func(h *lab.Host) {
					s := newSite(h, 1)
					s.daemon.Start()
					s.Front.Intercept(refuse(path, status))
					s.Front.Reset()
					s.Renumber(first, second)

					pauses := s.pausesBetween(path, 6)
					h.Logf("pauses: %s", pauses)
					require.Greater(h, pauses[len(pauses)-1], 2*slices.Min(pauses), "the pauses grow")
					require.True(h, jittered(pauses), "the pauses follow no fixed series")
					result := s.daemon.CLI("status")
					require.Equal(h, 2, result.Exit)
					require.Contains(h, result.Stdout, strconv.Itoa(status))
					require.NotContains(h, result.Stdout, "start Consul", "an agent that answers is running")

					s.Front.Intercept(nil)
					s.waitWholeOn(second)
					s.daemon.WaitHealthy()
				})
			})
		}
	}
}

// pausesBetween waits for n or more pauses between calls to a path, the last of them over a second.
// That may take more than n, since an event can start a round early.
func (s *site) pausesBetween(path string, n int) (pauses []time.Duration) {
	s.WaitFor("retries that slow down", func() bool {
		calls := slices.DeleteFunc(s.Front.Requests(), func(r lab.Request) bool { return r.Path != path })
		pauses = nil
		for i := 1; i < len(calls); i++ {
			pauses = append(pauses, calls[i].Time.Sub(calls[i-1].Time).Round(time.Millisecond))
		}
		return len(pauses) >= n && pauses[len(pauses)-1] > time.Second
	})
	return pauses
}

// jittered reports whether the last pauses, which the machine's load distorts
// least, grow by different factors.
func jittered(pauses []time.Duration) bool {
	var factors []float64
	for i := 2; i < len(pauses); i++ {
		factors = append(factors, float64(pauses[i])/float64(pauses[i-1]))
	}
	return slices.Max(factors) > 1.05*slices.Min(factors)
}

func TestAnAgentThatHangsIsReportedAndCaughtUpWith(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := newSite(h, 3)
		s.daemon.Start()

		s.Consul.Pause()
		s.Renumber(first, second)
		s.daemon.WaitProblem("agent_unreachable")
		s.Renumber(second, third)
		s.Consul.Resume()

		s.waitWholeOn(third)
		s.daemon.WaitHealthy()
	})
}

func TestAWriteThatHangsCannotOvertakeTheNextMove(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := newSite(h, 1)
		s.daemon.Start()
		hanging, release := make(chan struct{}), make(chan struct{})
		s.Front.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			if r.Method == http.MethodPut {
				s.Front.Intercept(nil)
				close(hanging)
				<-release
			}
			agent.ServeHTTP(w, r)
		})

		s.Renumber(first, second)
		<-hanging
		s.Renumber(second, third)
		require.Equal(h, 2, s.daemon.Status().Exit)
		require.Len(h, s.Front.Writes(), 1)
		close(release)

		s.waitWholeOn(third)
	})
}

func TestAWriteWhoseAnswerIsLostIsNotTakenForARevert(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := newSite(h, 2)
		s.daemon.Start()
		s.Front.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			if r.Method == http.MethodPut {
				agent.ServeHTTP(httptest.NewRecorder(), r)
				panic(http.ErrAbortHandler)
			}
			agent.ServeHTTP(w, r)
		})

		for i, addresses := 1, []string{first, second, first, third, first, second}; i < len(addresses); i++ {
			s.Renumber(addresses[i-1], addresses[i])
			s.waitWholeOn(addresses[i])
		}
		s.daemon.WaitHealthy()
	})
}

// An agent that is killed while it stores a check leaves a draft beside the file.
func TestACheckWhoseFileConsulLosesInACrashIsReported(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := newSite(h, 1)
		s.daemon.Start()
		files, err := filepath.Glob(filepath.Join(s.Consul.DataDir, "checks", "*"))
		require.NoError(h, err)
		h.WriteFile(files[0]+"-draft.tmp", h.ReadFile(files[0]))
		s.Consul.Restart()
		require.NoFileExists(h, files[0], "Consul takes the draft for a duplicate, and deletes the original")

		s.Renumber(first, second)
		s.Consul.WaitAddress("web-0", second)
		require.Contains(h, s.daemon.WaitState("web-0", lab.Failed).Reason, "service:web-0")

		s.Consul.Register(web("web-0"))
		s.daemon.Sync(1)
		s.waitWholeOn(second)
	})
}

func TestMaxWritesPerSecondSpreadsAMove(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		const services, perSecond = 20, 10
		s := newSite(h, services)
		s.daemon.WriteConfig(config("max_writes_per_second = " + strconv.Itoa(perSecond)))
		s.daemon.Start()

		start := time.Now()
		s.Renumber(first, second)
		s.waitWholeOn(second)

		writes := s.Front.Writes()
		require.Len(h, writes, services)
		for i, write := range writes {
			require.GreaterOrEqual(h, write.Time.Sub(start), time.Duration(i)*time.Second/perSecond, "write %d came early", i)
		}
	})
}
