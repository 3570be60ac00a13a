package cluster

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// failoverGrace is a little more than readdress waits before it gives up an address after a failover.
const failoverGrace = 6 * time.Second

// outlast keeps readdress looking until a restart that it had wrongly planned would have come.
func (s *site) outlast(d *lab.Daemon, since time.Time) {
	s.Helper()
	d.WaitStatus(func(t require.TestingT, _ lab.Status) { require.Greater(t, time.Since(since), failoverGrace) })
	s.requireNoRestart(d)
}

func TestNoRestartForTheSameLeaseOrABlip(t *testing.T) {
	run(t, func(s *site) {
		d := s.start(useBoth + closeDead + `failback_delay = "100ms"` + "\n" + s.agent.Block())
		s.FarHost.ServeHTTP(":8080")
		conn := dial(s.Host, lab.OnEth0, lab.FarAddress)

		s.DHCP.Renumber(lab.OnEth0)
		s.Eth0.SetCarrier(false)
		lost := time.Now()
		d.WaitLogged("binding changed", 1)
		time.Sleep(time.Until(lost.Add(time.Second))) // the length of the fault
		s.Eth0.SetCarrier(true)

		s.outlast(d, lost)
		s.waitMoved(d, lab.OnEth0)
		requireAlive(s.Host, conn)
		require.NoFileExists(s, s.agent.AddressFile)
	})
}

func TestNoRestartOfAStoppedAgentButItsFileIsKeptTrue(t *testing.T) {
	run(t, func(s *site) {
		d := s.start(useEth0 + s.agent.Block())
		s.agent.Stop()

		for i, address := range []string{fresh, "10.1.0.78"} {
			s.DHCP.Renumber(address)
			d.WaitLogged("address file written", i+1)
			require.Contains(s, s.ReadFile(s.agent.AddressFile), `"advertise_addr": "`+address)
		}

		require.Contains(s, d.Status().Problem("agent_address_gone").Cure, "start Consul")
		require.Contains(s, d.CLI("move-agent").Stderr, "stopped")
		s.requireNoRestart(d)
		s.agent.Start()
		s.waitMoved(d, "10.1.0.78")
	})
}

func TestNoRestartOfAServer(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		eth0 := h.AddLink("eth0", lab.OnEth0+"/24")
		consul := h.StartConsul(lab.WithBind(lab.OnEth0))
		file := consul.ConfigDir + "/zz.json"
		d := h.StartDaemon(useEth0 + fmt.Sprintf("agent {\naddress_file = %q\nrestart = [\"touch\", %q]\n}", file, h.Path("restarted")))
		require.Contains(h, d.WaitWarning("agent_not_moved").Message, "server")

		eth0.Renumber(lab.OnEth0+"/24", fresh+"/24")

		require.Contains(h, d.WaitProblem("agent_address_gone").Cure, "server")
		result := d.CLI("move-agent")
		require.Equal(h, 1, result.Exit)
		require.Contains(h, result.Stderr, "server")
		require.NoFileExists(h, h.Path("restarted"))
		require.NoFileExists(h, file)
	})
}

func TestNoRestartOnAStaticAddressOrOneThatReachesNoServer(t *testing.T) {
	run(t, func(s *site) {
		s.AddLink("eth2", "10.3.0.10/24") // on a VLAN that leads nowhere
		block := s.agent.Block()
		d := s.start(useEth0 + block)
		require.Contains(s, d.Plan("--interface", "eth2").Warning("wrong_network").Message, "10.3.0.10")
		require.Equal(s, 2, d.CLI("plan", "--strict", "--interface", "eth2").Exit)
		require.Zero(s, d.CLI("plan", "--strict", "--interface", "eth1").Exit)

		d.WriteConfig(`client_interface = "eth2"` + "\n" + block)
		result := d.CLI("reload", "--strict")

		require.Equal(s, 2, result.Exit)
		require.Contains(s, result.Output(), "none answers from the new address")
		d.WaitWarning("wrong_network")
		result = d.CLI("move-agent")
		require.Equal(s, 1, result.Exit)
		require.Contains(s, result.Stderr, "no Consul server")

		d.Reload(`client_interface = "static:10.2.0.10"` + "\n" + block)
		s.DHCP.Release()

		d.WaitProblem("agent_address_gone")
		s.outlast(d, time.Now())
	})
}

func TestNoRestartOfAnAgentThatSomebodyElseHasMoved(t *testing.T) {
	run(t, func(s *site) {
		d := s.start(useEth0 + eventsOnly + s.agent.Block())
		d.Reload(useEth1 + eventsOnly + s.agent.Block())
		d.WaitHealthy()
		s.agent.Stop()
		s.agent.Configure(lab.Wildcard(lab.OnEth1))
		s.agent.Start()

		s.DHCP.Release()

		s.waitMoved(d, lab.OnEth1)
		s.requireNoRestart(d)
	})
}

func TestRemovingTheBlockRemovesTheFile(t *testing.T) {
	run(t, func(s *site) {
		d := s.start(useEth0 + s.agent.Block())
		s.DHCP.Renumber(fresh)
		s.waitMoved(d, fresh)
		renamed := s.agent.ConfigDir + "/zzz.json"
		d.Reload(useEth0 + strings.Replace(s.agent.Block(), s.agent.AddressFile, renamed, 1))
		d.WaitLogged("address file removed", 1)
		require.Contains(s, s.ReadFile(renamed), fresh)

		d.Reload(useEth0)

		require.Contains(s, d.WaitWarning("consul_config_stale").Message, "consul.hcl is "+lab.OnEth0)
		require.NoFileExists(s, s.agent.AddressFile)
		require.NoFileExists(s, renamed)
		s.agent.Configure(lab.Wildcard(fresh))
		require.Zero(s, d.Status().Warning("consul_config_stale"))
	})
}
