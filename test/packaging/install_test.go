package packaging

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

const (
	configFile = "/etc/readdress.d/readdress.hcl"
	stateFile  = "/var/lib/readdress/state.json"

	// The machine's own dpkg database may have triggers, which are slow and not ours.
	dpkg = "dpkg --no-triggers --force-confold "
	// No rpm on this machine provides /bin/sh.
	rpm = "rpm --dbpath /var/lib/rpm-test --nodeps "
)

func web() *api.AgentServiceRegistration {
	return &api.AgentServiceRegistration{
		Name: "web", Address: "192.0.2.10", Port: 8080,
		Check: &api.AgentServiceCheck{HTTP: "http://192.0.2.10:8080", Interval: "1s"},
	}
}

// proxy returns the agent's API as it is reached through readdress.
func (m machine) proxy() *api.Agent {
	m.Helper()
	client, err := api.NewClient(&api.Config{Address: "127.0.0.1:8550"})
	require.NoError(m, err)
	return client.Agent()
}

func TestLifeOfAPackage(t *testing.T) {
	first, next := release(t), nextRelease(t)
	for name, steps := range map[string]struct{ install, upgrade, remove, keptConfig string }{
		"deb": {dpkg + "--install " + first.deb(), dpkg + "--install " + next.deb(), dpkg + "--remove readdress", configFile},
		"rpm": {rpm + "--install " + first.rpm(), rpm + "--upgrade " + next.rpm(), rpm + "--erase readdress", configFile + ".rpmsave"},
	} {
		t.Run(name, func(t *testing.T) {
			onMachine(t, func(m machine) {
				link := m.AddLink("lan0", "192.0.2.10/24")
				app := m.ServeHTTP(":8080")
				consul := m.startConsul()
				consul.Register(web())

				// Install, set one line, and start.
				assert.Contains(m, m.sh(steps.install), "set client_interface")
				assert.Contains(m, m.sh("readdress version"), "1.0.0")
				m.sh(`sed -i 's/^client_interface = .*/client_interface = "lan0"/' ` + configFile)
				config := m.ReadFile(configFile)
				daemon := m.start(m.installedService("/usr"))
				link.Renumber("192.0.2.10/24", "192.0.2.20/24")
				consul.WaitAddress("web", "192.0.2.20")
				app.WaitRequestOn("192.0.2.20") // Only Consul's data_dir has the check.

				// Only the state tells the next version that 192.0.2.20 was this host's.
				require.Zero(m, daemon.Stop())
				link.Renumber("192.0.2.20/24", "192.0.2.30/24")
				assert.NotContains(m, m.sh(steps.upgrade), "set client_interface")
				assert.Contains(m, m.sh("readdress version"), "1.0.0+git")
				assert.Equal(m, config, m.ReadFile(configFile))
				daemon = m.start(m.installedService("/usr"))
				consul.WaitAddress("web", "192.0.2.30")

				assert.NotContains(m, m.sh(steps.remove), "proxy")
				require.Zero(m, daemon.Stop())
				assert.NoFileExists(m, "/usr/bin/readdress")
				assert.FileExists(m, stateFile)
				assert.Equal(m, config, m.ReadFile(steps.keptConfig))
				assert.Equal(m, "192.0.2.30", consul.Service("web").Address)
			})
		})
	}
}

func TestPurgeRemovesConfigAndStateButNoRegistration(t *testing.T) {
	deb := release(t).deb()
	onMachine(t, func(m machine) {
		m.AddLink("eth0", "192.0.2.10/24")
		consul := m.startConsul()
		m.sh(dpkg + "--install " + deb)
		m.sh(`echo 'service { name = "web" }' >>` + configFile)
		daemon := m.start(m.installedService("/usr"))
		consul.WaitAddress("web", "192.0.2.10")
		require.Zero(m, daemon.Stop())
		require.FileExists(m, stateFile)

		m.sh(dpkg + "--purge readdress")

		assert.NoDirExists(m, "/var/lib/readdress")
		assert.NoDirExists(m, "/etc/readdress.d")
		assert.Equal(m, "192.0.2.10", consul.Service("web").Address)
	})
}

func TestRemovalWarnsWhileTheProxyIsInUse(t *testing.T) {
	deb := release(t).deb()
	for name, use := range map[string]func(m machine, consul *lab.Consul, proxy *api.Agent){
		"by an owner": func(m machine, _ *lab.Consul, proxy *api.Agent) {
			require.NoError(m, proxy.ServiceRegister(web()))
		},
		"by a Nomad that registered before": func(m machine, consul *lab.Consul, proxy *api.Agent) {
			task := web()
			task.ID = "_nomad-task-web"
			consul.Register(task)
			task.ID = "_nomad-task-batch" // one that has ended, so that no service is proxied
			require.NoError(m, errors.Join(proxy.ServiceRegister(task), proxy.ServiceDeregister(task.ID)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			onMachine(t, func(m machine) {
				m.AddLink("eth0", "192.0.2.10/24")
				consul := m.startConsul()
				m.sh(dpkg + "--install " + deb)
				m.sh(`echo 'proxy { listen = "127.0.0.1:8550" }' >>` + configFile)
				m.start(m.installedService("/usr"))
				m.Eventually(func(t require.TestingT) {
					use(m, consul, m.proxy())
					assert.Contains(t, m.try("readdress status").Stdout, "All is current")
				})

				assert.Contains(m, m.sh(dpkg+"--remove readdress"), "proxy is in use")
			})
		})
	}
}

func TestRemovalWarnsOfCopiesOfConsulsOwnServices(t *testing.T) {
	deb := release(t).deb()
	onMachine(t, func(m machine) {
		eth0, consul := m.AddLink("eth0", "192.0.2.10/24"), m.startConsul()
		file := m.WriteFile(filepath.Join(consul.ConfigDir, "web.hcl"), `service { name = "web", address = "192.0.2.10" }`)
		consul.Reload()
		m.sh(dpkg + "--install " + deb)
		m.sh(`echo 'consul { config_dirs = ["` + consul.ConfigDir + `"] }' >>` + configFile)
		daemon := m.start(m.installedService("/usr"))
		eth0.Renumber("192.0.2.10/24", "192.0.2.77/24")
		consul.WaitAddress("web", "192.0.2.77")

		assert.Contains(m, m.sh(dpkg+"--remove readdress"), "consul services deregister -id=")

		daemon.Stop()
		consul.Reload()
		require.NoError(m, os.Remove(file))
		consul.Reload()
		assert.Empty(m, consul.Services(), "the cure works")
	})
}

func TestOnlyAdoptedServicesNeedTheUnitsOneCapability(t *testing.T) {
	deb := release(t).deb()
	onMachine(t, func(m machine) {
		link := m.AddLink("eth0", "192.0.2.10/24")
		consul := m.startConsul()
		consul.Register(web())
		m.sh(dpkg + "--install " + deb)
		unit := m.installedService("/usr")

		daemon := m.start(unit)
		process := m.ReadFile(fmt.Sprintf("/proc/%d/status", daemon.PID()))
		assert.Contains(m, process, "CapEff:\t0000000000000004", "CAP_DAC_READ_SEARCH alone")
		assert.NotContains(m, process, "Uid:\t0\t")
		require.Zero(m, daemon.Stop())

		delete(unit, "AmbientCapabilities")
		m.sh(`printf 'service { name = "declared" }\nproxy { listen = "127.0.0.1:8550" }' >>` + configFile)
		m.start(unit)
		proxied := web()
		proxied.Name = "proxied"
		require.NoError(m, m.proxy().ServiceRegister(proxied))
		link.Renumber("192.0.2.10/24", "192.0.2.20/24")

		consul.WaitAddress("declared", "192.0.2.20")
		consul.WaitAddress("proxied", "192.0.2.20")
		m.Eventually(func(t require.TestingT) {
			assert.Regexp(t, `(?s)\nweb +adopted +192.0.2.10 +failed.*/opt/consul`, m.try("readdress status").Stdout)
		})
		assert.Equal(m, "192.0.2.10", consul.Service("web").Address)
	})
}

func TestSystemdAcceptsTheUnits(t *testing.T) {
	deb := release(t).deb()
	onMachine(t, func(m machine) {
		m.sh(dpkg + "--path-include='/usr/share/man/*' --install " + deb)

		// verify exits 0 after a warning, such as one about a misspelt setting.
		assert.NotContains(m, m.sh("systemd-analyze verify /usr/lib/systemd/system/readdress*"), "readdress")
		report := m.sh("systemd-analyze security --offline=true --threshold=20 /usr/lib/systemd/system/readdress.service")
		_, score, _ := strings.Cut(report, "Overall")
		m.Logf("Overall%s", score)
	})
}

// builtClone is a clone after `make install` into its own folder "staged".
func builtClone(t *testing.T) string {
	t.Helper()
	return build(t, "source", clone(t)+`make install DESTDIR="$PWD/staged"`)
}

func TestCloneAndMakeInstall(t *testing.T) {
	checkout := builtClone(t)
	onMachine(t, func(m machine) {
		link := m.AddLink("eth0", "192.0.2.10/24")
		app := m.ServeHTTP(":8080")
		consul := m.startConsul()
		consul.Register(web())
		assert.FileExists(m, checkout+"/staged/usr/local/bin/readdress")
		assert.FileExists(m, checkout+"/staged"+configFile)

		// As under sudo, Go need not be on PATH.
		m.sh("PATH=/usr/bin:/bin make -C '" + checkout + "' install && systemd-sysusers")
		m.start(m.installedService("/usr/local"))
		link.Renumber("192.0.2.10/24", "192.0.2.20/24")

		consul.WaitAddress("web", "192.0.2.20")
		app.WaitRequestOn("192.0.2.20")
	})
}

func TestMakeInstallHonoursPrefixAndKeepsTheConfig(t *testing.T) {
	checkout := builtClone(t)
	prefix := t.TempDir()
	config := prefix + configFile
	install := "make install PREFIX=" + prefix

	sh(t, checkout, install)
	require.NoError(t, os.WriteFile(config, []byte(`client_interface = "lan0"`), 0o600))
	sh(t, checkout, install)

	assert.Equal(t, `client_interface = "lan0"`, sh(t, "", "cat "+config))
	assert.Contains(t, sh(t, prefix, "cat lib/systemd/system/readdress.service"),
		fmt.Sprintf("ExecStart=%[1]s/bin/readdress run --config %[1]s/etc/readdress.d\n", prefix))
	sh(t, prefix, "bin/readdress validate --config etc/readdress.d")
}
