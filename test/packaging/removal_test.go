package packaging

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRemovalStopsForAServiceThatItsOwnerWouldPutBack(t *testing.T) {
	built := release(t)
	for name, steps := range map[string]struct{ install, remove string }{
		"deb": {dpkg + "--install " + built.deb(), dpkg + "--remove readdress"},
		"rpm": {rpm + "--install " + built.rpm(), rpm + "--erase readdress"},
	} {
		t.Run(name, func(t *testing.T) {
			onMachine(t, func(m machine) {
				eth0, consul := m.AddLink("eth0", "192.0.2.10/24"), m.startConsul()
				m.sh(steps.install)
				m.sh(`echo 'proxy { listen = "127.0.0.1:8550" }' >>` + configFile)
				m.start(m.installedService("/usr"))
				require.NoError(m, m.proxy().ServiceRegister(web()))
				eth0.Renumber("192.0.2.10/24", "192.0.2.20/24")
				consul.WaitAddress("web", "192.0.2.20")

				stopped := m.try(steps.remove)
				assert.NotZero(m, stopped.Exit)
				assert.Contains(m, stopped.Output(), "web is on 192.0.2.20, and its owner would put it back")
				assert.FileExists(m, "/usr/bin/readdress")

				m.sh("READDRESS_REMOVE_ANYWAY=1 " + steps.remove)
				assert.NoFileExists(m, "/usr/bin/readdress")
			})
		})
	}
}

func TestSetupHasNetworkdKeepForwardsAndAPurgeUndoesThat(t *testing.T) {
	const dropIn = "/etc/systemd/networkd.conf.d/readdress.conf"
	deb := release(t).deb()
	onMachine(t, func(m machine) {
		m.AddLink("eth0", "192.0.2.10/24")
		m.startConsul()
		m.sh(dpkg + "--install " + deb + "; echo 'forward {}' >>" + configFile)
		assert.NotContains(m, m.sh("readdress setup"), "networkd")

		m.sh("mkdir -p /run/systemd/netif; touch /run/systemd/netif/state") // as systemd-networkd does
		m.FollowSetup(m.try("readdress setup"), "")
		assert.Contains(m, m.ReadFile(dropIn), "ManageForeignRoutingPolicyRules=no")
		assert.NotContains(m, m.sh("readdress setup"), "networkd")

		m.sh(dpkg + "--purge readdress")
		assert.NoFileExists(m, dropIn)
	})
}
