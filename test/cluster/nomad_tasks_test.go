package cluster

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/test/internal/lab"
	"github.com/readdress/readdress/test/internal/nomadlab"
)

// bothNomads runs a story on both versions, also in `make test`.
func bothNomads(t *testing.T, story func(*lab.Host, nomadlab.Version)) {
	t.Helper()
	t.Parallel()
	for _, version := range []nomadlab.Version{nomadlab.V1_6, nomadlab.V1_11} {
		t.Run(string(version), func(t *testing.T) { lab.Run(t, func(h *lab.Host) { story(h, version) }) })
	}
}

func (n nomadSite) ownRegistrations() (ids []string) {
	for id := range n.Agent.Services() {
		if strings.HasPrefix(id, "_nomad-client-") {
			ids = append(ids, id)
		}
	}
	return ids
}

func TestNoTaskIsRestartedUnlessPlanNamedItAndTheOperatorForcedIt(t *testing.T) {
	bothNomads(t, func(h *lab.Host, version nomadlab.Version) {
		n := withNomadClient(h, version)
		n.nomad.Run(nomadlab.Job{Name: "stamped", Stamped: true}, nomadlab.Job{Name: "consumer", Watch: "job", RestartsOnWatch: true})
		stamped, d := n.nomad.Allocation("stamped"), n.daemon
		d.Reload(lab.UseEth0 + n.config + n.nomad.Block())
		plan := d.Plan("--interface", "eth1")
		require.Contains(n, plan.Warning("nomad_move").Message, "stamped/server")
		require.Contains(n, plan.Warning("nomad_templates").Message, "consumer/server")

		n.DHCP.Renumber(fresh)
		n.WaitReached("stamped", fresh)
		if version == nomadlab.V1_11 { // which takes a signal
			n.requireServes(fresh)
		} else {
			d.WaitStatus(func(t require.TestingT, status lab.Status) {
				require.Regexp(t, "stamped/server.*nomad node eligibility -disable", status.Problem("nomad_address").Cure)
			})
		}

		d.Reload(lab.UseEth1 + n.config + n.nomad.Block())
		refused := d.CLI("move-agent")
		require.Equal(n, 1, refused.Exit)
		require.Contains(n, refused.Stderr, "stamped/server")
		require.Equal(n, stamped, n.nomad.Allocation("stamped"))
		require.Zero(n, n.nomad.Restarts())

		forced := d.CLI("move-agent", "--force")
		require.Zero(n, forced.Exit, forced.Output())
		n.WaitFor("the task's restart", func() bool { return n.nomad.Allocation("stamped") != stamped })
		n.requireServes(lab.OnEth1)
	})
}

func TestARestartOfNomadLeavesItOneRegistration(t *testing.T) {
	bothNomads(t, func(h *lab.Host, version nomadlab.Version) {
		n := withNomadClient(h, version)
		old := n.ownRegistrations()
		require.Len(n, old, 1)
		// A Nomad that is killed does not deregister itself.
		script := n.WriteFile("kill-nomad", "#!/bin/sh\nkill -9 $(cat "+n.Path("nomad.pid")+")\n"+n.nomad.RestartScript+"\n")
		n.daemon.Reload(lab.UseEth1 + n.config + strings.Replace(n.nomad.Block(), n.nomad.RestartScript, script, 1))

		result := n.daemon.CLI("move-agent")

		require.Zero(n, result.Exit, result.Output())
		n.Eventually(func(t require.TestingT) {
			require.Len(t, n.ownRegistrations(), 1)
			require.NotEqual(t, old, n.ownRegistrations())
		})
	})
}

func TestAHostNetworkWhoseCIDRNoLongerMatchesIsAProblem(t *testing.T) {
	bothNomads(t, func(h *lab.Host, version nomadlab.Version) {
		n := withNomad(newSite(h.StartCluster(), lab.BoundTo(lab.OnEth0), lab.OnEth0), nomadlab.Config{
			Version: version, Interface: "eth0", HCL: "client {\nhost_network \"private\" { cidr = \"10.1.0.0/28\" }\n}",
		})
		n.daemon.Reload(lab.UseEth0 + n.config + n.nomad.Block())
		n.daemon.WaitHealthy()

		n.DHCP.Renumber(fresh)

		n.daemon.WaitStatus(func(t require.TestingT, status lab.Status) {
			require.Len(t, status.Problems, 1)
			require.Contains(t, status.Problems[0].Message, `host_network "private" has the cidr 10.1.0.0/28`)
		})
		require.Equal(n, n.allocation, n.nomad.Allocation("job"))
	})
}

func TestANomadClientFollowsItsServerToAnotherAddressUnderTheSameName(t *testing.T) {
	bothNomads(t, func(h *lab.Host, version nomadlab.Version) {
		const name, first, moved = "nomad.lab.test", "10.9.0.20", "10.9.0.21"
		hosts := h.WriteFile("hosts", first+" "+name+"\n")
		require.NoError(h, os.Chmod(hosts, 0o644))
		require.NoError(h, unix.Mount(hosts, "/etc/hosts", "", unix.MS_BIND, "")) // the lab has mounts of its own
		s := newSite(h.StartCluster(), lab.BoundTo(lab.OnEth0), lab.OnEth0)
		s.ServerHost.Root("ip", "address", "add", first+"/32", "dev", "eth0")
		n := withNomad(s, nomadlab.Config{Version: version, Interface: "eth0", ServerAddress: first, ServerName: name})
		n.daemon.Reload(lab.UseEth0 + n.config + n.nomad.Block())

		s.ServerHost.Root("sh", "-c", "ip address del "+first+"/32 dev eth0; ip address add "+moved+"/32 dev eth0")
		n.nomad.ServerAddress = moved
		n.nomad.RestartServer()
		require.NoError(h, os.WriteFile(hosts, []byte(moved+" "+name+"\n"), 0o644))

		n.daemon.WaitLogged("Nomad servers found by name", 1)
		n.nomad.WaitHeartbeats(1)
		n.daemon.WaitHealthy()
		require.Equal(n, n.allocation, n.nomad.Allocation("job"))
		require.Zero(n, n.nomad.Restarts())
	})
}
