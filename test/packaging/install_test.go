package packaging

import (
	"errors"
	"fmt"
	"os"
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
func proxy(h *lab.Host) *api.Agent {
	h.Helper()
	client, err := api.NewClient(&api.Config{Address: "127.0.0.1:8550"})
	require.NoError(h, err)
	return client.Agent()
}

func TestLifeOfAPackage(t *testing.T) {
	first, next := release(t), nextRelease(t)
	for name, steps := range map[string]struct{ install, upgrade, remove, keptConfig string }{
		"deb": {dpkg + "--install " + first.deb(), dpkg + "--install " + next.deb(), dpkg + "--remove readdress", configFile},
		"rpm": {rpm + "--install " + first.rpm(), rpm + "--upgrade " + next.rpm(), rpm + "--erase readdress", configFile + ".rpmsave"},
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(h *lab.Host) {
				m := newMachine(h)
				link := h.AddLink("lan0", "192.0.2.10/24")
				app := h.ServeHTTP(":8080")
				consul := m.startConsul()
				consul.Register(web())

				// Install, set one line, and start.
				assert.Contains(h, m.sh(steps.install), "Set client_interface")
				assert.Contains(h, m.sh("readdress version"), "1.0.0")
				m.sh(`sed -i 's/^client_interface = .*/client_interface = "lan0"/' ` + configFile)
				config := h.ReadFile(configFile)
				daemon := m.start(m.installedService("/usr"))
				link.Renumber("192.0.2.10/24", "192.0.2.20/24")
				consul.WaitAddress("web", "192.0.2.20")
				app.WaitRequestOn("192.0.2.20") // Only Consul's data_dir has the check.

				// Only the state tells the next version that 192.0.2.20 was this host's.
				require.Zero(h, daemon.Stop())
				link.Renumber("192.0.2.20/24", "192.0.2.30/24")
				assert.NotContains(h, m.sh(steps.upgrade), "Set client_interface")
				assert.Contains(h, m.sh("readdress version"), "1.0.0+git")
				assert.Equal(h, config, h.ReadFile(configFile))
				daemon = m.start(m.installedService("/usr"))
				consul.WaitAddress("web", "192.0.2.30")

				assert.NotContains(h, m.sh(steps.remove), "proxy")
				require.Zero(h, daemon.Stop())
				assert.NoFileExists(h, "/usr/bin/readdress")
				assert.FileExists(h, stateFile)
				assert.Equal(h, config, h.ReadFile(steps.keptConfig))
				assert.Equal(h, "192.0.2.30", consul.Service("web").Address)
			})
		})
	}
}

func TestPurgeRemovesConfigAndStateButNoRegistration(t *testing.T) {
	deb := release(t).deb()
	lab.Run(t, func(h *lab.Host) {
		m := newMachine(h)
		h.AddLink("eth0", "192.0.2.10/24")
		consul := m.startConsul()
		m.sh(dpkg + "--install " + deb)
		m.sh(`echo 'service { name = "web" }' >>` + configFile)
		daemon := m.start(m.installedService("/usr"))
		consul.WaitAddress("web", "192.0.2.10")
		require.Zero(h, daemon.Stop())
		require.FileExists(h, stateFile)

		m.sh(dpkg + "--purge readdress")

		assert.NoDirExists(h, "/var/lib/readdress")
		assert.NoDirExists(h, "/etc/readdress.d")
		assert.Equal(h, "192.0.2.10", consul.Service("web").Address)
	})
}

func TestRemovalWarnsWhileTheProxyIsInUse(t *testing.T) {
	deb := release(t).deb()
	for name, use := range map[string]func(h *lab.Host, consul *lab.Consul, proxy *api.Agent){
		"by an owner": func(h *lab.Host, _ *lab.Consul, proxy *api.Agent) {
			require.NoError(h, proxy.ServiceRegister(web()))
		},
		"by a Nomad that registered before": func(h *lab.Host, consul *lab.Consul, proxy *api.Agent) {
			task := web()
			task.ID = "_nomad-task-web"
			consul.Register(task)
			_, self := proxy.Self()
			_, services := proxy.Services()
			_, checks := proxy.Checks()
			require.NoError(h, errors.Join(self, services, checks))
		},
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(h *lab.Host) {
				m := newMachine(h)
				h.AddLink("eth0", "192.0.2.10/24")
				consul := m.startConsul()
				m.sh(dpkg + "--install " + deb)
				m.sh(`echo 'proxy { listen = "127.0.0.1:8550" }' >>` + configFile)
				m.start(m.installedService("/usr"))
				h.Eventually(func(t require.TestingT) {
					use(h, consul, proxy(h))
					assert.Contains(t, m.try("readdress status").Stdout, "All is current")
				})

				assert.Contains(h, m.sh(dpkg+"--remove readdress"), "proxy is in use")
			})
		})
	}
}

func TestOnlyAdoptedServicesNeedTheUnitsOneCapability(t *testing.T) {
	deb := release(t).deb()
	lab.Run(t, func(h *lab.Host) {
		m := newMachine(h)
		link := h.AddLink("eth0", "192.0.2.10/24")
		consul := m.startConsul()
		consul.Register(web())
		m.sh(dpkg + "--install " + deb)
		unit := m.installedService("/usr")

		daemon := m.start(unit)
		process := h.ReadFile(fmt.Sprintf("/proc/%d/status", daemon.PID()))
		assert.Contains(h, process, "CapEff:\t0000000000000004", "CAP_DAC_READ_SEARCH alone")
		assert.NotContains(h, process, "Uid:\t0\t")
		require.Zero(h, daemon.Stop())

		delete(unit, "AmbientCapabilities")
		m.sh(`printf 'service { name = "declared" }\nproxy { listen = "127.0.0.1:8550" }' >>` + configFile)
		m.start(unit)
		proxied := web()
		proxied.Name = "proxied"
		require.NoError(h, proxy(h).ServiceRegister(proxied))
		link.Renumber("192.0.2.10/24", "192.0.2.20/24")

		consul.WaitAddress("declared", "192.0.2.20")
		consul.WaitAddress("proxied", "192.0.2.20")
		h.Eventually(func(t require.TestingT) {
			assert.Regexp(t, `(?s)\nweb +adopted +192.0.2.10 +failed.*/opt/consul`, m.try("readdress status").Stdout)
		})
		assert.Equal(h, "192.0.2.10", consul.Service("web").Address)
	})
}

func TestSystemdAcceptsTheUnits(t *testing.T) {
	deb := release(t).deb()
	lab.Run(t, func(h *lab.Host) {
		m := newMachine(h)
		m.sh(dpkg + "--path-include='/usr/share/man/*' --install " + deb)

		// verify exits 0 after a warning, such as one about a misspelt setting.
		assert.NotContains(h, m.sh("systemd-analyze verify /usr/lib/systemd/system/readdress*"), "readdress")
		report := m.sh("systemd-analyze security --offline=true --threshold=20 /usr/lib/systemd/system/readdress.service")
		_, score, _ := strings.Cut(report, "Overall")
		h.Logf("Overall%s", score)
	})
}

// builtClone is a clone after `make install` into its own folder "staged".
func builtClone(t *testing.T) string {
	t.Helper()
	return build(t, "source", clone(t)+`make install DESTDIR="$PWD/staged"`)
}

func TestCloneAndMakeInstall(t *testing.T) {
	checkout := builtClone(t)
	lab.Run(t, func(h *lab.Host) {
		m := newMachine(h)
		link := h.AddLink("eth0", "192.0.2.10/24")
		app := h.ServeHTTP(":8080")
		consul := m.startConsul()
		consul.Register(web())
		assert.FileExists(h, checkout+"/staged/usr/local/bin/readdress")
		assert.FileExists(h, checkout+"/staged"+configFile)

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
