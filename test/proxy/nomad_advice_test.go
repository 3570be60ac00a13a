package proxy_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
	"github.com/readdress/readdress/test/internal/nomadlab"
)

func TestAdviceNamesTheJobAndOnlyWhatIsLeftToDo(t *testing.T) {
	forEachNomad(t, func(n *node, version nomadlab.Version) {
		const asked = "nomad {}"
		n.daemon = n.StartDaemon(n.on("eth0", plainProxy, asked))
		n.startNomad(version, proxyAddress, fmt.Sprintf("consul { grpc_address = %q }", oldIP+":8502"))
		n.nomad.Run(nomadlab.Job{Name: "bound", BindNomadIP: true})
		id, allocation := n.nomad.ServiceID("bound"), n.nomad.Allocation("bound").ID
		cure := "replace the allocation with `nomad alloc stop " + allocation
		label := fmt.Sprintf("bound in allocation %.8s of the job bound", allocation)

		n.daemon.Reload(n.on("eth1", plainProxy, asked))
		assert.Contains(n, n.daemon.WaitState(id, lab.Held).Reason, "once Nomad is on the new address, "+cure)
		assert.Contains(n, n.daemon.CLI("can-remove", oldIP).Stdout, "gives Nomad eth0, which has no address but "+oldIP)

		n.nomad.Interface = "eth1"
		n.nomad.Restart()
		n.daemon.WaitStatus(func(t require.TestingT, status lab.Status) {
			require.Contains(t, status.Service(id).Reason, "; "+cure)
		})
		needs := n.daemon.CLI("can-remove", oldIP).Stdout
		assert.Contains(n, needs, "! service "+label+": ")
		assert.NotContains(n, needs, "_nomad-task-")
		assert.NotContains(n, needs, "gives Nomad eth")
		assert.Contains(n, needs, "! nomad consul.grpc_address: ")
		assert.Regexp(n, `warning: file \S+/nomad.d/\d.hcl: line 1 has `+oldIP+", and Nomad reads", needs)

		n.eth0.Remove(oldIP + "/24")
		n.daemon.WaitStatus(func(t require.TestingT, status lab.Status) {
			require.Contains(t, status.Problem("not_served").Message, label)
			require.Regexp(t, "^replace each allocation", status.Problem("not_served").Cure)
		})
	})
}

func TestAnAllocationIsNotGivenUpForAPortThatIsSlow(t *testing.T) {
	forEachNomad(t, func(n *node, version nomadlab.Version) {
		n.daemon = n.NewDaemon(n.on("eth0", plainProxy, "forward {}"))
		n.daemon.NetAdmin = true
		n.daemon.Start()
		n.startNomad(version, proxyAddress)
		n.nomad.Run(nomadlab.Job{Name: "slow", Port: 8003, BindNomadIP: true},
			nomadlab.Job{Name: "closed", Port: 8004, BindNomadIP: true})
		slow, closed := n.nomad.ServiceID("slow"), n.nomad.ServiceID("closed")
		n.Root("nft", "table ip wall { set ports { type inet_service; elements = { 8003, 8004 }; }; "+
			"chain out { type filter hook output priority -150; ip daddr "+newIP+" tcp dport @ports drop; }; }")

		n.daemon.SIGHUP(n.on("eth1", plainProxy, "forward {}"))
		n.daemon.WaitStatus(func(t require.TestingT, status lab.Status) {
			require.NotContains(n, status.Service(slow).Reason, "alloc stop")
			require.Contains(t, status.Service(slow).Reason, "keeps trying")
		})
		n.Root("nft", "delete element ip wall ports { 8003 }")

		n.waitServing("slow", newIP)
		assert.Contains(n, n.daemon.WaitState(closed, lab.Held).Reason, "alloc stop")
	})
}
