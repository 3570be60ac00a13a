package proxy_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
	"github.com/readdress/readdress/test/internal/nomadlab"
)

func TestNomadIsAskedToRegisterAgainAndStillRemovesAStoppedTask(t *testing.T) {
	forEachNomad(t, func(n *node, version nomadlab.Version) {
		n.startNomad(version, n.front.Address, `consul { auto_advertise = false }`)
		n.nomad.Run(nomadlab.Job{Name: "a"}, nomadlab.Job{Name: "b"}, nomadlab.Job{Name: "c"})
		n.consul.HideDataDir() // so only Nomad has their definitions
		n.daemon = n.StartDaemon(n.on("eth0", plainProxy))
		n.nomad.Consul = proxyAddress
		n.nomad.Restart()
		// To be recognised, Nomad has been made to send one of them again.
		jobs := slices.DeleteFunc([]string{"a", "b", "c"}, func(job string) bool {
			return n.daemon.WaitState(n.nomad.ServiceID(job), lab.Current).Kind == "proxied"
		})
		require.GreaterOrEqual(n, len(jobs), 2)
		stays, stops := n.nomad.ServiceID(jobs[0]), n.nomad.ServiceID(jobs[1])

		n.daemon.Reload(n.on("eth1", plainProxy))
		n.daemon.WaitState(stops, lab.Failed)
		require.Contains(n, newOwner(n.Host).view(), stops, "Nomad removes only what it sees")
		n.nomad.StopJob(jobs[1])

		n.waitServing(jobs[0], newIP)
		n.WaitFor("the stopped task to go", func() bool { return n.consul.Services()[stops] == nil })
		require.NotContains(n, n.consul.Service(stays).Meta, "readdress")
		n.daemon.WaitHealthy()
	})
}
