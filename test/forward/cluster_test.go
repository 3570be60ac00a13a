package forward

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
	"github.com/readdress/readdress/test/internal/nomadlab"
)

const closeDead = "close_dead_connections = true\n"

// runInCluster gives the story a host whose agent is on the address that DHCP has leased, and a client behind a router.
func runInCluster(t *testing.T, story func(s *site, c *lab.Cluster, agent *lab.Agent)) {
	t.Helper()
	lab.Run(t, func(h *lab.Host) {
		c := h.StartCluster()
		agent := c.StartAgent(lab.BoundTo(lab.OnEth0))
		s := &site{c.Site, ipv4, c.FarHost}
		s.client = lab.FarAddress
		story(s, c, agent)
	})
}

func TestAClusterReachesEachKindOfWorkloadAfterDHCPHasTakenItsAddress(t *testing.T) {
	runInCluster(t, func(s *site, c *lab.Cluster, agent *lab.Agent) {
		docker := s.StartDocker(s.gateway)
		neighbour := docker.Run("neighbour", s.neighbour)
		s.bound()
		s.published(docker)
		cni := s.publishedByCNI()
		ports := map[string]int{"web": 8080, "app": 8081, "cni": 8082}
		for id := range ports {
			c.WaitReached(id, s.old)
		}
		d := s.StartDaemon(lab.UseEth0 + forwarding + closeDead + agent.Block())

		c.DHCP.Renumber(s.fresh)

		c.WaitMember(s.fresh)
		for id, port := range ports {
			c.WaitReached(id, s.fresh)
			s.waitAnswers(s.far, at(s.fresh, port), s.client)
			s.waitCheckPasses("service:"+id, at(s.fresh, port))
			for _, local := range []*lab.Host{s.Host, neighbour.Host, cni.Host} {
				s.waitAnswers(local, at(s.fresh, port))
			}
		}
		d.WaitHealthy()
		require.Equal(s, 1, agent.Restarts())
	})
}

func TestANomadJobThatBindsItsAddressKeepsItsAllocation(t *testing.T) {
	runInCluster(t, func(s *site, c *lab.Cluster, agent *lab.Agent) {
		d := s.StartDaemon(lab.UseEth0 + forwarding + closeDead + agent.Block() + withProxy)
		nomad := nomadlab.Start(s.Host, nomadlab.Config{Version: nomadlab.V1_6, Interface: "eth0", Consul: proxyAddress, Cluster: c})
		nomad.Run(nomadlab.Job{Name: "job", BindNomadIP: true})
		c.WaitReached("job", s.old)
		allocation := nomad.Allocation("job")

		c.DHCP.Renumber(s.fresh)

		c.WaitReached("job", s.fresh)
		nomad.WaitHeartbeats(2) // longer than the server would have waited
		require.Equal(s, allocation, nomad.Allocation("job"))
		c.WaitReached("job", s.fresh)
		status := d.WaitHealthy()
		require.Len(s, status.Service(nomad.ServiceID("job")).Forwards, 1)
		stop := "`nomad alloc stop " + allocation.ID + "`"
		require.Contains(s, status.Warning("forwarded").Cure, stop)

		nomad.Type("nomad alloc restart " + allocation.ID) // and the task can't listen again
		require.Contains(s, d.WaitProblem("not_served").Cure, stop)

		nomad.StopJob("job")
		d.WaitHealthy()
		s.WaitFor("the rules to go", func() bool { return !ours.MatchString(s.kernel()) })
	})
}

func TestAForwardedConnectionIsNotClosedAsDead(t *testing.T) {
	runEachWay(t, func(s *site) {
		s.bound()
		s.far.ServeMirror(":9000")
		dial := func(from *lab.Host, address string) (ask func() error) {
			conn, err := from.Dial(context.Background(), "tcp", address)
			require.NoError(s, err)
			ask = func() error {
				_, err := lab.AskMirrorOver(conn, judgePatience)
				return err
			}
			require.NoError(s, ask())
			return ask
		}
		outgoing := dial(s.Host, at(s.client, 9000))
		s.Eth0.Add(s.fresh + s.bits)
		d := s.StartDaemon(use(s.old) + forwarding + closeDead)
		d.Reload(use(s.fresh) + forwarding + closeDead)
		forwarded := dial(s.far, at(s.fresh, 8080))

		s.Eth0.Remove(s.old + s.bits)

		d.WaitLogged("dead connections closed", 1)
		require.ErrorContains(s, outgoing(), "connection abort")
		require.NoError(s, forwarded())

		d.Kill()
		d.Start() // it looks for dead connections before it has heard from the agent
		require.NoError(s, forwarded())
	})
}
