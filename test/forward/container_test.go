package forward

import (
	"os"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestAPublishedPortIsLearntBeforehandAndStored(t *testing.T) {
	run(t, func(s *site) {
		docker := s.StartDocker(s.gateway)
		first := s.published(docker)
		d := s.StartDaemon(lab.UseEth0 + forwarding)
		first.Remove()
		docker.Run("second", s.neighbour, at(s.old, 8081)).ServeMirror(":80")
		s.Eth0.Add(s.fresh + s.bits)
		d.Sync(1)

		require.Zero(s, d.Stop())
		s.Eth0.Remove(s.old + s.bits)
		d.Start()

		s.waitServed("app", s.fresh)
		require.Equal(s, at(s.neighbour, 80), d.Status().Service("app").Forwards[0].To)
	})
}

func TestAForwardGoesWithItsContainerEvenWhileConsulIsDown(t *testing.T) {
	run(t, func(s *site) {
		docker := s.StartDocker(s.gateway)
		app := s.published(docker)
		s.StartDaemon(lab.UseEth0 + forwarding + lab.EventsOnly)
		s.Renumber(s.old, s.fresh)
		s.waitServed("app", s.fresh)
		s.Consul.Kill()

		app.Remove()
		docker.Run("stranger", s.container, at(s.fresh, 9000)).ServeMirror(":80")

		s.waitAnswers(s.far, at(s.fresh, 9000))
		s.waitClosed(at(s.fresh, 8081))
	})
}

func TestAPortThatIsNoLongerPublishedIsNotForwarded(t *testing.T) {
	run(t, func(s *site) {
		s.published(s.StartDocker(s.gateway))
		s.Eth0.Add(s.fresh + s.bits)
		d := s.StartDaemon(use(s.old) + forwarding)
		d.Reload(use(s.fresh) + forwarding)
		s.waitServed("app", s.fresh)

		s.Root("iptables", "-t", "nat", "-F", "DOCKER")

		require.Empty(s, d.Status().Service("app").Forwards)
		s.waitClosed(at(s.fresh, 8081))
	})
}

func TestAContainerThatIsPublishedOnTheNewAddressNeedsNoForward(t *testing.T) {
	run(t, func(s *site) {
		s.published(s.StartDocker(s.gateway))
		d := s.StartDaemon(lab.UseEth0 + forwarding)
		s.Renumber(s.old, s.fresh)
		s.waitServed("app", s.fresh)

		for _, protocol := range protocols {
			s.Root("iptables", "-t", "nat", "-A", "DOCKER", "-d", s.fresh, "-p", protocol, "--dport", "8081", "-j", "DNAT", "--to", at(s.container, 80))
			d.Sync(1) // as may happen between two of Docker's rules
		}

		d.WaitStatus(func(t require.TestingT, status lab.Status) { require.Empty(t, status.Service("app").Forwards) })
		require.NotContains(s, s.kernel(), "readdress")
		s.waitServed("app", s.fresh)
	})
}

func TestDockersProxyIsUsedOnlyForAContainerThatCallsItself(t *testing.T) {
	runEachWay(t, func(s *site) {
		s.ServeMirror(at(s.old, 8081)) // where docker-proxy listens
		app := s.published(s.StartDocker(s.gateway))
		d := s.StartDaemon(lab.UseEth0 + forwarding)

		s.Renumber(s.old, s.fresh)

		s.waitServed("app", s.fresh)
		require.Equal(s, at(s.container, 80), d.Status().Service("app").Forwards[0].To)
		s.waitAnswers(app.Host, at(s.fresh, 8081), s.container)
	})
}

func TestAContainerReachesItselfWithoutBridgeNetfilter(t *testing.T) {
	run(t, func(s *site) {
		if _, err := os.Stat("/proc/sys/net/bridge"); err == nil {
			s.Sysctl("net/bridge/bridge-nf-call-iptables", "0")
		}
		docker := s.StartDocker(s.gateway)
		neighbour, app := docker.Run("neighbour", s.neighbour), s.published(docker)
		s.StartDaemon(lab.UseEth0 + forwarding)

		s.Renumber(s.old, s.fresh)

		s.waitAnswers(app.Host, at(s.fresh, 8081))
		s.waitAnswers(neighbour.Host, at(s.fresh, 8081))
	})
}

func TestOneContainerDoesNotStandInForAnother(t *testing.T) {
	run(t, func(s *site) {
		s.Eth0.Add(s.fresh + s.bits)
		s.Eth0.Add(s.third + s.bits)
		s.bound()
		s.StartDocker(s.gateway).Run("app", s.container, at(s.third, 8080)).ServeMirror(":80")
		d := s.StartDaemon(use(s.old) + forwarding)
		d.Reload(use(s.third) + forwarding + "follow { exclude = [\"web\"] }\n")
		s.Consul.Register(&api.AgentServiceRegistration{Name: "app", Address: s.third, Port: 8080})
		d.Sync(1)

		d.SIGHUP(use(s.fresh) + forwarding)

		s.Consul.WaitAddress("app", s.fresh)
		require.Contains(s, d.WaitState("web", lab.Held).Reason, "is forwarded for app")
		require.Equal(s, s.old, s.Consul.Service("web").Address)
	})
}

// Nomad gives the port to another job, which need not have a service.
func TestATasksForwardDoesNotGiveWayToAContainer(t *testing.T) {
	runEachWay(t, func(s *site) {
		const id = "_nomad-task-0d6f3a52-7c1e-4b09-8a44-5e2f9c7b1d30-group-app-job-http"
		docker := s.StartDocker(s.gateway)
		d := s.StartDaemon(lab.UseEth0 + forwarding + withProxy)
		s.ServeMirror(at(s.old, 8080))
		require.NoError(s, s.throughProxy().ServiceRegister(&api.AgentServiceRegistration{ID: id, Name: "job", Address: s.old, Port: 8080}))
		s.Renumber(s.old, s.fresh)
		s.waitServed(id, s.fresh)

		docker.Run("other", s.container, at(s.fresh, 8080)) // nothing listens in it, so any answer is the task's
		d.Kill()
		d.Start()
		d.Sync(1)

		s.waitServed(id, s.fresh)
		s.waitAnswers(s.Host, at(s.fresh, 8080))
	}, "IPv4", "IPv4 with a firewall")
}
