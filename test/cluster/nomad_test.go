package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
	"github.com/readdress/readdress/test/internal/nomadlab"
)

const proxy = "127.0.0.1:8550"

// eachNomad runs a story on both versions. `make test` takes only the one that is given.
func eachNomad(t *testing.T, usual nomadlab.Version, story func(*lab.Host, nomadlab.Version)) {
	t.Helper()
	t.Parallel()
	for _, version := range []nomadlab.Version{nomadlab.V1_6, nomadlab.V1_11} {
		t.Run(string(version), func(t *testing.T) {
			if version != usual {
				lab.SoakOnly(t)
			}
			lab.Run(t, func(h *lab.Host) { story(h, version) })
		})
	}
}

// A nomadSite is a site with a Nomad behind the proxy, and the job "job", which a check that is critical once would restart.
type nomadSite struct {
	site
	daemon     *lab.Daemon
	nomad      *nomadlab.Agent
	allocation nomadlab.Allocation
	// config lacks client_interface and the nomad block.
	config string
}

func withNomad(s site, config nomadlab.Config) nomadSite {
	s.Helper()
	n := nomadSite{site: s}
	n.config = s.Agent.Block() + fmt.Sprintf("proxy { listen = %q }\nconsul { address = %q }\n", proxy, nomadlab.StartFront(s.Agent.Consul).Address)
	n.daemon = s.start(lab.UseEth0 + n.config)
	if config.Consul, config.DefaultAddresses = proxy, true; !config.OneBox {
		config.Cluster = s.Cluster
	}
	n.nomad = nomadlab.Start(s.Host, config)
	n.nomad.Run(nomadlab.Job{Name: "job", Touchy: true})
	s.WaitReached("job", lab.OnEth0)
	n.allocation = n.nomad.Allocation("job")
	return n
}

func withNomadClient(h *lab.Host, version nomadlab.Version) nomadSite {
	h.Helper()
	return withNomad(newSite(h.StartCluster(), lab.BoundTo(lab.OnEth0), lab.OnEth0), nomadlab.Config{Version: version, Interface: "eth0"})
}

// requireServes expects that the job is served on address by its first task, and that a new one which binds NOMAD_IP is too.
func (n nomadSite) requireServes(address string) {
	n.Helper()
	name := "on-" + strings.ReplaceAll(address, ".", "-")
	n.WaitReached("job", address)
	n.daemon.WaitHealthy()
	n.nomad.Run(nomadlab.Job{Name: name, BindNomadIP: true})
	n.WaitReached(name, address)
	require.Equal(n, n.allocation, n.nomad.Allocation("job"))
	n.nomad.StopJob(name)
	n.WaitFor("the new job to go", func() bool { _, err := n.Reach(name); return err != nil && len(n.daemon.Status().Services) > 0 })
}

func TestANomadClientKeepsItsAllocationAndIsMovedOnceThatIsTurnedOn(t *testing.T) {
	eachNomad(t, nomadlab.V1_11, func(h *lab.Host, version nomadlab.Version) {
		n := withNomadClient(h, version)
		require.Contains(n, n.daemon.WaitWarning("nomad_move").Message, "no nomad block")
		n.daemon.Reload(lab.UseEth0 + n.config + "nomad {}")
		require.Contains(n, n.daemon.Status().Warning("nomad_move").Message, "nomad.move is off")

		n.DHCP.Renumber(fresh)

		n.WaitReached("job", fresh)
		n.nomad.WaitHeartbeats(2) // longer than the server would have waited
		require.NotContains(n, n.nomad.Log(), "missed heartbeat")
		stale := n.daemon.WaitProblem("nomad_address")
		require.Contains(n, stale.Message, "new allocations "+lab.OnEth0)
		require.Contains(n, stale.Cure, "nomad.move")

		n.daemon.Reload(lab.UseEth0 + n.config + n.nomad.Block())

		n.requireServes(fresh)
		require.Equal(n, map[nomadlab.Version]int{nomadlab.V1_6: 1, nomadlab.V1_11: 0}[version], n.nomad.Restarts(), "a signal does for the newer")
	})
}

func TestASwapMovesNomadOnRequest(t *testing.T) {
	eachNomad(t, "", func(h *lab.Host, version nomadlab.Version) {
		n := withNomadClient(h, version)
		n.daemon.Reload(lab.UseEth1 + n.config + n.nomad.Block())
		require.Contains(n, n.daemon.WaitWarning("nomad_address").Cure, "move-agent")
		require.Zero(n, n.nomad.Restarts())

		result := n.daemon.CLI("move-agent")

		require.Zero(n, result.Exit, result.Output())
		require.Contains(n, result.Stdout, "Nomad's agent is on "+lab.OnEth1)
		require.Contains(n, n.ReadFile(n.nomad.ConfigDir+"/zz-readdress.hcl"), `network_interface = "eth1"`)
		n.DHCP.Release()
		n.requireServes(lab.OnEth1)
		require.Equal(n, 1, n.nomad.Restarts())
	})
}

func TestANomadThatWouldDrainIsLeftRunningAndOneThatIsCutOffIsAProblem(t *testing.T) {
	eachNomad(t, "", func(h *lab.Host, version nomadlab.Version) {
		n := withNomad(newSite(h.StartCluster(), lab.BoundTo(lab.OnEth0), lab.OnEth0), nomadlab.Config{
			Version: version, Interface: "eth0", HCL: "leave_on_terminate = true\nclient {\ndrain_on_shutdown { deadline = \"1s\" }\n}",
		})
		n.daemon.Reload(lab.UseEth0 + n.config + n.nomad.Block())
		needsRestart := version == nomadlab.V1_6 // the other takes a signal, which drains nothing
		if needsRestart {
			require.Contains(n, n.daemon.WaitWarning("nomad_move").Message, "drain_on_shutdown")
		}

		n.firewall("tcp dport 4647 drop")
		n.daemon.WaitProblem("nomad_down")
		n.firewall("accept")
		n.daemon.WaitHealthy()
		n.DHCP.Renumber(fresh)

		n.WaitMember(fresh)
		if needsRestart {
			require.Contains(n, n.daemon.WaitProblem("nomad_address").Cure, "drain_on_shutdown")
		} else {
			n.daemon.WaitLogged("Nomad agent moved", 1)
		}
		n.daemon.Sync(3)
		require.Zero(n, n.nomad.Restarts())
	})
}

func TestOneBoxKeepsItsDataAndItsAllocations(t *testing.T) {
	eachNomad(t, nomadlab.V1_6, func(h *lab.Host, version nomadlab.Version) {
		c := h.NewCluster()
		c.Eth1.Remove(lab.OnEth1 + "/24") // Consul finds its address by itself only if there is one
		c.StartLoneServer("")
		n := withNomad(withWeb(c, lab.OnEth0), nomadlab.Config{Version: version, OneBox: true})
		n.daemon.Reload(lab.UseEth0 + n.config + n.nomad.Block())
		require.Contains(n, n.daemon.WaitWarning("agent_restart").Message, "retry_join")
		_, err := n.Far.API.KV().Put(&api.KVPair{Key: "kept", Value: []byte("yes")}, nil)
		require.NoError(n, err)

		for i, address := range []string{fresh, "10.1.0.78"} {
			n.DHCP.Renumber(address)

			n.waitMoved(n.daemon, address)
			require.Len(n, n.daemon.Logged("Nomad agent moved"), i+1, "status is green, and Nomad's server may still give out the old address")
			n.requireServes(address)
			pair, _, err := n.Far.API.KV().Get("kept", nil)
			require.NoError(n, err)
			require.Equal(n, "yes", string(pair.Value))
			require.Equal(n, []int{i + 1, i + 1}, []int{n.Agent.Restarts(), n.nomad.Restarts()})
			require.NoFileExists(n, n.Path("nomad", "data", "server", "raft", "peers.json"))
		}
	})
}
