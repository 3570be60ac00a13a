package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestServicesThatInheritAFormerAddress(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("heir", ""))
		d := s.StartDaemon(lab.UseEth0)
		d.WaitHealthy()

		d.Reload(lab.UseEth1)

		problem := d.WaitProblem("inherited")
		require.Contains(s, problem.Message, "heir")
		require.Contains(s, problem.Cure, "inherited")
		s.requireNoWrite(d)
		s.Consul.WaitDNS("heir", onEth0)

		d.Reload(lab.UseEth1 + `follow { inherited = true }`)

		s.Consul.WaitDNS("heir", onEth1)
		d.WaitHealthy()
	}, lab.WithBind(onEth0))
}

func TestAClusterSeesAMoveAndThenANewAgentAddress(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		const serverAddress, peerAddress = "192.0.2.1", "192.0.2.20"
		server, other := h.NewHost("server"), h.NewHost("web-2")
		server.AddLink("eth0", serverAddress+"/24").Plug("lan")
		other.AddLink("eth0", peerAddress+"/24").Plug("lan")
		eth0 := h.AddLink("eth0", onEth0+"/24").Plug("lan")
		h.AddLink("eth1", onEth1+"/24")
		server.StartConsul(lab.WithBind(serverAddress))
		peer := other.StartConsul(lab.WithBind(peerAddress), lab.WithServer(serverAddress))
		agent := h.StartConsul(lab.WithBind(onEth0), lab.WithServer(serverAddress))
		h.ServeHTTP(":8080")
		agent.Register(service("adopted", onEth0, httpCheck(onEth0)))
		d := h.StartDaemon(lab.UseEth0 + declaredWeb)
		peerSees := func(address string) {
			peer.WaitDNS("adopted", address)
			peer.WaitDNS("web", address)
		}
		peerSees(onEth0)

		d.Reload(lab.UseEth1 + declaredWeb)
		peerSees(onEth1)
		d.Reload(lab.UseEth0 + declaredWeb)
		peerSees(onEth0)

		eth0.Renumber(onEth0+"/24", fresh+"/24")
		require.Regexp(h, "(?i)restart", d.WaitProblem("agent_address_gone").Cure)
		status := d.Status()
		require.Equal(h, 2, status.Exit)
		require.Equal(h, "agent_address_gone", status.Problems[0].Code)

		// The cluster takes the node on a new address only once it has left from the old one.
		eth0.Add(onEth0 + "/24")
		require.NoError(h, agent.API.Agent().Join(serverAddress, false)) // in case it has been given up for failed
		require.NoError(h, agent.API.Agent().Leave())
		agent.Wait()
		eth0.Remove(onEth0 + "/24")
		agent.Bind = fresh
		agent.Start()
		peerSees(fresh)
		d.WaitHealthy()
	})
}
