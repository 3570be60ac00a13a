package forward

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

const (
	proxyAddress = "127.0.0.1:8550"
	withProxy    = `proxy { listen = "` + proxyAddress + `" }` + "\n"
)

func TestAForwardedWorkloadIsAWarningAndAProblemWhenItDies(t *testing.T) {
	run(t, func(s *site) {
		workload := s.ServeMirror(at(s.old, 8080))
		s.Consul.Register(&api.AgentServiceRegistration{Name: "web", Address: s.old, Port: 8080}) // no check tells of its end
		d := s.StartDaemon(lab.UseEth0 + forwarding)
		s.Renumber(s.old, s.fresh)
		s.waitServed("web", s.fresh)
		require.Contains(s, d.WaitHealthy().Warning("forwarded").Message, "web (on 10.1.0.10:8080)")

		workload.Close()

		require.Contains(s, d.WaitProblem("not_served").Message, "web (was on 10.1.0.10:8080)")
		d.Kill()
		d.Start()
		require.NotZero(s, d.Status().Problem("not_served"))

		s.ServeMirror(":8080")
		require.Zero(s, d.WaitHealthy().Warning("forwarded"))
	})
}

// Nomad removes a task's service when the task ends, and registers it again at each start.
func TestAForwardedTaskThatKeepsCrashingIsAProblemBetweenItsStarts(t *testing.T) {
	run(t, func(s *site) {
		const allocation = "0d6f3a52-7c1e-4b09-8a44-5e2f9c7b1d30"
		const stop = "`nomad alloc stop " + allocation + "`"
		task := &api.AgentServiceRegistration{ID: "_nomad-task-" + allocation + "-server-job-http", Name: "job", Address: s.old, Port: 8080}
		d := s.StartDaemon(lab.UseEth0 + forwarding + withProxy)
		nomad := s.throughProxy()
		workload := s.ServeMirror(at(s.old, 8080))
		require.NoError(s, nomad.ServiceRegister(task))
		s.Renumber(s.old, s.fresh)
		s.waitServed(task.ID, s.fresh)
		require.Contains(s, d.WaitHealthy().Warning("forwarded").Cure, stop)

		require.NoError(s, nomad.ServiceDeregister(task.ID))
		workload.Close()
		require.Zero(s, d.Status().Exit, "so far, it may have been stopped on purpose")
		require.NoError(s, nomad.ServiceRegister(task))
		require.NoError(s, nomad.ServiceDeregister(task.ID))

		require.Contains(s, d.Status().Problem("not_served").Cure, stop)

		s.ServeMirror(":8080")
		require.NoError(s, nomad.ServiceRegister(task))
		d.WaitHealthy()
	})
}

func TestADamagedRecordEndsNoForward(t *testing.T) {
	runEachWay(t, func(s *site) {
		s.published(s.StartDocker(s.gateway))
		d, _ := s.forwarded()
		s.waitServed("app", s.fresh)
		d.Stop()
		records, err := filepath.Glob(filepath.Join(d.StateDir, "records", "*"))
		require.NoError(s, err)
		require.Len(s, records, 2)
		for _, record := range records {
			require.NoError(s, os.Truncate(record, 40))
		}
		j := s.startJudge("web", "app")

		d.Start()

		d.WaitProblem("state")
		d.WaitStatus(func(t require.TestingT, status lab.Status) {
			require.Len(t, status.Service("web").Forwards, 2)
			require.Len(t, status.Service("app").Forwards, 2)
		})
		j.requireNoLoss(s)
	}, "IPv4", "IPv6 with a firewall")
}
