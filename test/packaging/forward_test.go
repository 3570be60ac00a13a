package packaging

import (
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
)

func TestForwardsOutlastAnUpgradeAndGoWithThePackage(t *testing.T) {
	first, next := release(t), nextRelease(t)
	onMachine(t, func(m machine) {
		const kernel = "nft list ruleset; ip rule; ip -brief link | cut -d ' ' -f 1"
		link, far := m.AddLink("eth0", "192.0.2.10/24").Plug("lan"), m.NewHost("far")
		far.AddLink("eth0", "192.0.2.2/24").Plug("lan")
		m.ServeMirror("192.0.2.10:8080")
		consul := m.startConsul()
		consul.Register(&api.AgentServiceRegistration{Name: "web", Address: "192.0.2.10", Port: 8080})
		untouched := m.sh(kernel)
		m.sh(dpkg + "--install " + first.deb())
		m.sh(`echo 'forward {}' >>` + configFile)
		unit := m.installedService("/usr")
		for name, value := range m.serviceIn("/usr/share/readdress/net-admin.conf") {
			unit[name] += " " + value
		}
		daemon := m.start(unit)
		link.Renumber("192.0.2.10/24", "192.0.2.20/24")
		consul.WaitAddress("web", "192.0.2.20")

		require.Zero(m, daemon.Stop())
		m.sh(dpkg + "--install " + next.deb())
		_, err := far.AskMirror("tcp", "192.0.2.20:8080", 10*time.Second)
		require.NoError(m, err)

		stopped := m.try(dpkg + "--purge readdress")
		require.NotZero(m, stopped.Exit)
		require.Contains(m, stopped.Stderr, "web is reached through a forward")
		_, err = far.AskMirror("tcp", "192.0.2.20:8080", 10*time.Second)
		require.NoError(m, err)

		m.sh("READDRESS_REMOVE_ANYWAY=1 " + dpkg + "--purge readdress")
		require.Equal(m, untouched, m.sh(kernel))
	})
}
