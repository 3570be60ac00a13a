package e2e

import (
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// holdFirstWrite starts a paced swap, and returns while its first write is held back. The others have been planned by then.
func (s *site) holdFirstWrite() (d *lab.Daemon, release func()) {
	s.Helper()
	first := service("first", onEth0, ttlCheck("first-ttl", "1h"), httpCheck(onEth0))
	first.Checks[1].DeregisterCriticalServiceAfter = "1h"
	s.Consul.Register(first)
	const paced = lab.EventsOnly + `consul { max_writes_per_second = 1 }`
	d = s.StartDaemon(lab.UseEth0 + paced)
	arrived, released := make(chan struct{}), make(chan struct{})
	hold := sync.OnceFunc(func() { close(arrived); <-released })
	s.Front.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.Method == http.MethodPut {
			hold()
		}
		agent.ServeHTTP(w, r)
	})
	d.SIGHUP(lab.UseEth1 + paced)
	<-arrived
	require.Equal(s, []string{"first"}, s.written(), "a service that Consul may delete goes first")
	return d, func() { close(released) }
}

func TestAWorkloadThatBindsTheOldAddressDuringALongMoveIsNotCutOff(t *testing.T) {
	run(t, func(s *site) {
		for i := range 3 {
			s.Consul.Register(&api.AgentServiceRegistration{Name: fmt.Sprint("late-", i), Address: onEth0, Port: 9000 + i})
		}
		d, release := s.holdFirstWrite()

		for i := range 3 {
			s.ServeTCP(fmt.Sprint(onEth0, ":", 9000+i))
		}
		release()

		for i := range 3 {
			d.WaitState(fmt.Sprint("late-", i), lab.Held)
		}
		s.requireWritten(d, "first")
	})
}

func TestTagsSetInTheCatalogDuringALongMoveSurviveIt(t *testing.T) {
	run(t, func(s *site) {
		db := service("db", onEth0)
		db.Tags, db.EnableTagOverride = []string{"replica"}, true
		s.Consul.Register(db)
		s.Consul.WaitDNS("db", onEth0)
		promoted := s.Consul.Service("db")
		promoted.Tags, promoted.Datacenter = []string{"primary"}, "" // the catalog takes no datacenter here
		_, release := s.holdFirstWrite()

		_, err := s.Consul.API.Catalog().Register(&api.CatalogRegistration{Node: s.Name, SkipNodeUpdate: true, Service: promoted}, nil)
		require.NoError(s, err)
		release()

		s.Consul.WaitDNS("primary.db", onEth1)
	})
}

func TestACheckOfTheNodeThatFailsDuringALongMoveStaysCritical(t *testing.T) {
	run(t, func(s *site) {
		ssh := s.ServeTCP(":22")
		require.NoError(s, s.Consul.API.Agent().CheckRegister(&api.AgentCheckRegistration{
			ID: "ssh", Name: "ssh", AgentServiceCheck: api.AgentServiceCheck{TCP: onEth0 + ":22", Interval: "1s"},
		}))
		s.Consul.WaitCheck("ssh", api.HealthPassing)
		for i := range 3 { // for the check to have time to fail
			s.Consul.Register(service(fmt.Sprint("web-", i), onEth0, &api.AgentServiceCheck{TCP: onEth0 + ":8080", Interval: "1h", DeregisterCriticalServiceAfter: "2h"}))
		}
		_, release := s.holdFirstWrite()

		ssh.Close()
		s.Consul.WaitCheck("ssh", api.HealthCritical)
		require.NotContains(s, s.written(), "ssh")
		release()

		s.WaitFor("every write", func() bool { return len(s.written()) == 5 })
		require.Contains(s, s.Front.Writes()[4].Body, `"critical"`)
	})
}
