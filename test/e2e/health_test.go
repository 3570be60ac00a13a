package e2e

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// A watcher follows a service's health in the catalog, as a load balancer does.
type watcher struct {
	site *site

	mu    sync.Mutex // guards views
	views []string   // each differs from the one before
}

func (s *site) watch(name string) *watcher {
	w := &watcher{site: s}
	go func() {
		for index := uint64(0); ; {
			entries, meta, err := s.Consul.API.Health().Service(name, "", false, &api.QueryOptions{WaitIndex: index})
			if err != nil {
				w.record(err.Error())
				return
			}
			index = meta.LastIndex
			w.record(describe(entries))
		}
	}()
	return w
}

func describe(entries []*api.ServiceEntry) (view string) {
	for _, entry := range entries {
		view += entry.Service.Address
		for _, check := range entry.Checks {
			if check.CheckID != "serfHealth" {
				view += fmt.Sprintf(" [%s %s %q]", check.CheckID, check.Status, check.Notes)
			}
		}
	}
	return view
}

func (w *watcher) record(view string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.views = slices.Compact(append(w.views, view))
}

// waitFor waits for a view, and returns all since the one last waited for.
func (w *watcher) waitFor(view string) (views []string) {
	w.site.Helper()
	w.site.Eventually(func(t require.TestingT) {
		w.mu.Lock()
		defer w.mu.Unlock()
		require.Contains(t, w.views, view)
		at := slices.Index(w.views, view)
		views, w.views = w.views[:at+1], w.views[at:]
	})
	return views
}

func TestAWatcherSeesOnlyTheAddressChange(t *testing.T) {
	run(t, func(s *site) {
		const checks = ` [beat warning ""] [service:web:1 passing ""]`
		workload := s.ServeHTTP(":8080")
		s.Consul.Register(service("web", onEth0, &api.AgentServiceCheck{HTTP: healthURL(onEth0), Interval: "1s"}, ttlCheck("beat", "1h")))
		require.NoError(s, s.Consul.API.Agent().UpdateTTL("beat", "busy", api.HealthWarning))
		d, w := s.StartDaemon(lab.UseEth0), s.watch("web")
		w.waitFor(onEth0 + checks)

		d.SIGHUP(lab.UseEth1)
		require.Equal(s, []string{onEth0 + checks, onEth1 + checks}, w.waitFor(onEth1+checks))
		workload.WaitRequestOn(onEth1)
		d.SIGHUP(lab.UseEth0)
		require.Equal(s, []string{onEth1 + checks, onEth0 + checks}, w.waitFor(onEth0+checks))

		require.Equal(s, "busy", s.Consul.Checks()["beat"].Output)
	})
}

func TestMaintenanceSurvivesAMove(t *testing.T) {
	run(t, func(s *site) {
		const declared = `service {
		  name = "declared"
		  port = 8080
		  check {
		    tcp      = "${host}:8080"
		    interval = "1s"
		  }
		}`
		s.ServeHTTP(":8080")
		s.Consul.Register(service("adopted", onEth0, httpCheck(onEth0)))
		d := s.StartDaemon(lab.UseEth0 + declared)
		require.NoError(s, s.Consul.API.Agent().EnableNodeMaintenance("new disks"))
		view := func(name, address string) string {
			return fmt.Sprintf(`%s [_node_maintenance critical "new disks"] [_service_maintenance:%s critical "upgrade"] [service:%[2]s passing ""]`, address, name)
		}
		watchers := map[string]*watcher{}
		for _, name := range []string{"adopted", "declared"} {
			s.Consul.WaitAddress(name, onEth0)
			require.NoError(s, s.Consul.API.Agent().EnableServiceMaintenance(name, "upgrade"))
			watchers[name] = s.watch(name)
			watchers[name].waitFor(view(name, onEth0))
		}

		d.SIGHUP(lab.UseEth1 + declared)

		for name, w := range watchers {
			require.Equal(s, []string{view(name, onEth0), view(name, onEth1)}, w.waitFor(view(name, onEth1)))
		}
		for _, write := range s.Front.Writes() {
			require.NotContains(s, write.Path+write.Body, "maintenance")
			require.NotContains(s, write.Query, "replace-existing-checks")
		}
	})
}

// requireDeadlineKept expects that disturb, in mid-life of a check with a TTL of
// 6 s, does not put off its expiry. The yardstick is a check that starts its life
// just before the disturbance, so that a slow machine does not matter.
func (s *site) requireDeadlineKept(id string, disturb func()) {
	s.Helper()
	require.NoError(s, s.Consul.API.Agent().UpdateTTL(id, "", api.HealthPassing))
	time.Sleep(2 * time.Second) // the age that the check is to have
	s.Consul.Register(service("yardstick", "127.0.0.1", ttlCheck("yardstick", "5s")))

	disturb()

	s.Consul.WaitCheck("yardstick", api.HealthCritical)
	require.Equal(s, api.HealthCritical, s.Consul.Checks()[id].Status, "the deadline was put off")
}

func TestAMoveKeepsATTLDeadline(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0, httpCheck(onEth0), ttlCheck("beat", "6s")))
		s.StartDaemon(lab.UseEth0)

		s.requireDeadlineKept("beat", func() {
			s.Renumber(onEth0, fresh)
			s.Consul.WaitAddress("web", fresh)
		})
	})
}

func TestARestartKeepsADeclaredTTLDeadline(t *testing.T) {
	run(t, func(s *site) {
		d := s.StartDaemon(lab.UseEth0 + `service {
		  name = "web"
		  check { ttl = "6s" }
		}`)
		s.Consul.WaitAddress("web", onEth0)
		d.Stop()
		s.Front.Reset()

		s.requireDeadlineKept("service:web", func() {
			d.Start()
			s.WaitFor("the upsert", func() bool { return len(s.written()) > 0 })
		})
	})
}
