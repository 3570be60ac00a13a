package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestACheckThatIsRunEarlyEndsWithItsOwnersInterval(t *testing.T) {
	t.Parallel()
	const own, edited = 2 * time.Second, 7 * time.Second
	for name, c := range map[string]struct{ kill, edit, staysCritical bool }{
		"after a kill":                   {kill: true},
		"after a kill, still critical":   {kill: true, staysCritical: true},
		"edited meanwhile":               {edit: true},
		"edited while readdress is down": {kill: true, edit: true},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *site) {
				var isMended atomic.Bool
				s.Serve(":8080", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if !strings.HasPrefix(r.Host, onEth0) && !isMended.Load() {
						w.WriteHeader(http.StatusForbidden)
					}
				}))
				register := func(address string, interval time.Duration) {
					s.Consul.Register(service("web", address, &api.AgentServiceCheck{HTTP: healthURL(address), Interval: interval.String(), Status: api.HealthPassing}))
				}
				hasInterval := func(interval time.Duration) func(require.TestingT) {
					return func(t require.TestingT) {
						require.EqualValues(t, interval, s.stored("checks")["service:web"].ChkType["Interval"])
					}
				}
				register(onEth0, own)
				d := s.StartDaemon(lab.UseEth0)
				s.Renumber(onEth0, fresh)
				s.Eventually(hasInterval(time.Second))

				want := own
				if c.kill {
					d.Kill()
				}
				if c.edit {
					want = edited
					register(fresh, edited)
				}
				if c.kill {
					d.Start()
				}

				if c.staysCritical {
					d.WaitProblem("check_critical")
				} else {
					isMended.Store(true)
					d.WaitHealthy()
				}
				s.Eventually(hasInterval(want))
				d.Sync(2)
				hasInterval(want)(s)
			})
		})
	}
}
