package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestAnOwnerThatKeepsRevertingIsNotFought(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0)
		d.Reload(lab.UseEth1)

		for range 3 {
			d.Sync(1)
			s.Consul.WaitAddress("web", onEth1)
			d.WaitState("web", lab.Current)
			s.Consul.Register(service("web", onEth0))
		}

		require.Contains(s, d.WaitState("web", lab.Contested).Reason, "proxy")
		s.requireWritten(d, "web", "web", "web")
		require.Equal(s, 2, d.Status().Exit)
	})
}

func TestNomadsServicesAreLeftAloneWithoutTheProxy(t *testing.T) {
	run(t, func(s *site) {
		task := service("web", onEth0)
		task.ID = "_nomad-task-5c1f-web-web-http"
		s.Consul.Register(task)
		d := s.StartDaemon(lab.UseEth0)

		s.Renumber(onEth0, fresh)

		require.Contains(s, d.WaitState(task.ID, lab.Contested).Reason, "proxy")
		s.requireNoWrite(d)
	})
}

// startLongMove moves ten services at two a second, and returns those that are
// still waiting once the move is under way.
func (s *site) startLongMove() (d *lab.Daemon, waiting []string) {
	s.Helper()
	s.ServeHTTP(":8080")
	s.ServeHTTP(":9000")
	for i := range 10 {
		s.Consul.Register(service(fmt.Sprint("web-", i), onEth0, httpCheck(onEth0)))
	}
	d = s.StartDaemon(lab.UseEth0 + `consul { max_writes_per_second = 2 }`)
	s.Renumber(onEth0, fresh)
	s.WaitFor("the first write", func() bool { return len(s.written()) > 0 })
	// With no compare-and-set in Consul, an owner can still lose a race with
	// one write. Stop the daemon between two, and leave out any in flight.
	d.Pause()
	waiting = slices.DeleteFunc(slices.Sorted(maps.Keys(s.Consul.Services())), func(id string) bool {
		return slices.Contains(s.written(), id)
	})
	require.Greater(s, len(waiting), 3)
	return d, waiting[len(waiting)-2:]
}

func TestAServiceRemovedDuringALongMoveStaysRemoved(t *testing.T) {
	run(t, func(s *site) {
		d, waiting := s.startLongMove()

		for _, id := range waiting {
			require.NoError(s, s.Consul.API.Agent().ServiceDeregister(id))
		}
		d.Resume()

		d.WaitHealthy()
		require.Len(s, s.Consul.Services(), 8)
		require.Len(s, s.Consul.Checks(), 8)
	})
}

func TestAServiceChangedDuringALongMoveKeepsTheChange(t *testing.T) {
	run(t, func(s *site) {
		d, waiting := s.startLongMove()

		s.Consul.Register(&api.AgentServiceRegistration{Name: waiting[0], Address: onEth0, Port: 9000, Tags: []string{"v2"}})
		d.Resume()

		d.WaitHealthy()
		moved := s.Consul.Service(waiting[0])
		require.Equal(s, []any{fresh, 9000, []string{"v2"}}, []any{moved.Address, moved.Port, moved.Tags})
	})
}

func TestTagsSetInTheCatalogSurviveAMove(t *testing.T) {
	run(t, func(s *site) {
		db := service("db", onEth0)
		db.Tags, db.EnableTagOverride = []string{"replica"}, true
		s.Consul.Register(db)
		s.Consul.WaitDNS("db", onEth0)
		d := s.StartDaemon(lab.UseEth0)
		promoted := s.Consul.Service("db")
		promoted.Tags, promoted.Datacenter = []string{"primary"}, "" // the catalog takes no datacenter here
		_, err := s.Consul.API.Catalog().Register(&api.CatalogRegistration{Node: s.Name, SkipNodeUpdate: true, Service: promoted}, nil)
		require.NoError(s, err)

		d.SIGHUP(lab.UseEth1)

		s.Consul.WaitDNS("db", onEth1)
		s.Consul.WaitDNS("primary.db", onEth1)
	})
}

// loseTheRace has the owner remove web after readdress's last look, and calls then once readdress's write has undone that.
func (s *site) loseTheRace(then func()) *lab.Daemon {
	s.Helper()
	s.ServeHTTP(":8080")
	web := service("web", onEth0, httpCheck(onEth0))
	web.Connect = &api.AgentServiceConnect{SidecarService: &api.AgentServiceRegistration{}}
	s.Consul.Register(web)
	d := s.StartDaemon(lab.UseEth0)
	s.Front.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.Method == http.MethodPut {
			s.Front.Intercept(nil)
			assert.NoError(s, s.Consul.API.Agent().ServiceDeregister("web"))
			defer then()
		}
		agent.ServeHTTP(w, r)
	})
	s.Renumber(onEth0, fresh)
	d.WaitLogged("service moved", 1)
	return d
}

func TestAServiceThatAMoveRevivesIsRemovedAgain(t *testing.T) {
	run(t, func(s *site) {
		s.loseTheRace(func() {})

		s.waitEmpty()
	})
}

func TestOnlyWhatItsOwnerDoesNotRegisterAgainIsRemoved(t *testing.T) {
	run(t, func(s *site) {
		d := s.loseTheRace(func() { s.Consul.Register(service("web", fresh)) })

		d.WaitHealthy()
		require.Equal(s, []string{"web"}, slices.Collect(maps.Keys(s.Consul.Services())))
	}, lab.WithConfig(`enable_central_service_config = false`)) // with it, the agent stores a sidecar again, just as an owner would
}
