package cluster

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// failoverGrace is a little more than readdress waits before it gives up an address after a failover.
const failoverGrace = 6 * time.Second

// outlast keeps readdress looking until a restart that it had wrongly planned would have come.
func (s site) outlast(d *lab.Daemon, since time.Time) {
	s.Helper()
	d.WaitStatus(func(t require.TestingT, _ lab.Status) { require.Greater(t, time.Since(since), failoverGrace) })
	s.requireNoRestart(d)
}

func TestNoRestartForTheSameLeaseOrABlip(t *testing.T) {
	run(t, func(s site) {
		d := s.start(useBoth + `failback_delay = "100ms"` + "\n" + s.Agent.Block())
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
		require.NoFileExists(s, s.Agent.AddressFile)
	})
}

func TestNoRestartOfAStoppedAgentButItsFileIsKeptTrue(t *testing.T) {
	run(t, func(s site) {
		d := s.start(lab.UseEth0 + s.Agent.Block())
		s.Agent.Stop()

		for i, address := range []string{fresh, "10.1.0.78"} {
			s.DHCP.Renumber(address)
			d.WaitLogged("address file written", i+1)
			require.Contains(s, s.ReadFile(s.Agent.AddressFile), `"bind_addr": "`+address)
		}

		require.Contains(s, d.Status().Problem("agent_address_gone").Cure, "start Consul")
		require.Contains(s, d.CLI("move-agent").Stderr, "stopped")
		s.requireNoRestart(d)
		s.Agent.Start()
		s.waitMoved(d, "10.1.0.78")
	})
}

func TestNoRestartOnAStaticAddressOrOneThatReachesNoServer(t *testing.T) {
	run(t, func(s site) {
		s.AddLink("eth2", "10.3.0.10/24") // on a VLAN that leads nowhere
		block := s.Agent.Block()
		d := s.start(lab.UseEth0 + block)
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
	run(t, func(s site) {
		d := s.start(lab.UseEth0 + lab.EventsOnly + s.Agent.Block())
		d.Reload(lab.UseEth1 + lab.EventsOnly + s.Agent.Block())
		d.WaitHealthy()
		s.Agent.Stop()
		s.Agent.Configure(lab.BoundTo(lab.OnEth1))
		s.Agent.Start()

		s.DHCP.Release()

		s.waitMoved(d, lab.OnEth1)
		s.requireNoRestart(d)
	})
}

func TestTurningItOffRemovesTheFile(t *testing.T) {
	run(t, func(s site) {
		d := s.start(lab.UseEth0 + s.Agent.Block())
		s.DHCP.Renumber(fresh)
		s.waitMoved(d, fresh)
		renamed := s.Agent.ConfigDir + "/zzz.json"
		d.Reload(lab.UseEth0 + agentBlock(renamed, s.Agent.RestartScript))
		d.WaitLogged("address file written", 2)
		require.Contains(s, s.ReadFile(renamed), fresh)

		d.Reload(lab.UseEth0 + "agent { enabled = false }")

		require.Contains(s, d.WaitWarning("consul_config_stale").Message, "consul.hcl is "+lab.OnEth0)
		require.NoFileExists(s, s.Agent.AddressFile)
		require.NoFileExists(s, renamed)
		s.Agent.Configure(lab.BoundTo(fresh))
		require.Zero(s, d.Status().Warning("consul_config_stale"))
	})
}
