package renumber

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// A member is one host of the fleet, with one service.
type member struct {
	*lab.Host
	agent       *lab.Agent
	daemon      *lab.Daemon
	eth1        *lab.Link
	old, next   string
	serviceName string
}

// addMember starts a host whose agent is on its address in 10.1.0.0/16.
func addMember(c *lab.Cluster, n int) *member {
	c.Helper()
	h := c.NewHost(fmt.Sprint("app-", n))
	m := &member{Host: h, old: fmt.Sprint("10.1.0.", 20+n), next: fmt.Sprint("10.2.0.", 20+n), serviceName: h.Name}
	h.Sysctl("net/ipv4/conf/all/rp_filter", "0")
	h.Sysctl("net/ipv4/conf/default/rp_filter", "0")
	require.NoError(h, h.Netlink.RouteAdd(h.AddLink("eth0", m.old+"/24").Plug(c.Segment(1)).DefaultRoute("10.1.0.1", 100)))
	m.eth1 = h.AddLink("eth1").Plug(c.Segment(2))
	m.agent = h.NewAgent(fmt.Sprintf("retry_join = [%q]\n", lab.ServerAddress), lab.Wildcard(m.old))
	m.agent.Start()
	h.ServeHTTP(":8080")
	return m
}

func (m *member) addNext() {
	m.Helper()
	m.eth1.Add(m.next + "/24")
	require.NoError(m, m.Netlink.RouteAdd(m.eth1.DefaultRoute("10.2.0.1", 200)))
}

// restartAgent moves the agent by hand.
func (m *member) restartAgent(settings string) {
	m.Helper()
	m.agent.Stop()
	m.agent.Configure(settings)
	m.agent.Start()
}

// shell prepares a script as root would run it, with the daemon's config as the default one.
func shell(h *lab.Host, d *lab.Daemon, script string, env ...string) *exec.Cmd {
	h.Helper()
	h.WriteFile("bin/sudo", "#!/bin/sh\nexec \"$@\"\n")
	wrapper := h.WriteFile("bin/readdress", fmt.Sprintf("#!/bin/sh\nexec %q \"$@\" --config %q --state-dir %q\n", h.Readdress(), d.ConfigPath, d.StateDir))
	cmd := h.AsRoot("sh", "-ec", "PATH="+filepath.Dir(wrapper)+":$PATH\n"+script)
	cmd.Env = append(cmd.Env, env...)
	return cmd
}

func TestFleetFollowsThreeHostsThroughTheFleetsRunbook(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		runbook := readStep(h, "A fleet")
		config, script := runbook.block("hcl"), runbook.block("sh")
		c := h.StartCluster()
		members := []*member{addMember(c, 1), addMember(c, 2), addMember(c, 3)}
		left := func(n int) {
			h.Helper()
			h.Eventually(func(t require.TestingT) {
				s := surveyOf(c.FarHost, "", "10.1.0.0/16")
				require.Equal(t, []int{n, n, 2 * min(n, 1)}, []int{len(s.Nodes), len(s.Services), s.Exit}, "%+v", s)
				require.Empty(t, s.Unhealthy)
			})
		}
		for i, m := range members {
			m.agent.Register(service(m.serviceName, []string{m.old, "", m.old}[i], 8080))
			m.daemon = m.NewDaemon(config + []string{m.agent.Block(), m.agent.Block(), "agent { enabled = false }"}[i])
			m.daemon.NetAdmin = true
			m.daemon.Start()
		}
		left(3)

		for i, m := range members {
			m.addNext()
			require.Zero(h, m.daemon.CLI("reload").Exit)
			steps := script
			switch i {
			case 0:
				cure := waitBlockers(m.Host, m.daemon, m.old, "agent "+m.Name)[0]
				require.Equal(h, []string{"readdress move-agent"}, cure.commands())
			case 1: // Its service has no address of its own.
				cure := waitBlockers(m.Host, m.daemon, m.old, "agent "+m.Name, "service "+m.serviceName)[1]
				require.Equal(h, []string{"readdress move-agent"}, cure.commands())
			case 2: // Its agent is not to be restarted.
				cure := waitBlockers(m.Host, m.daemon, m.old, "agent "+m.Name)[0]
				require.Contains(h, cure.Cure, "put the new address in Consul's configuration (advertise_addr), and restart Consul")
				require.Equal(h, 2, surveyOf(c.FarHost, "", "10.1.0.0/16").Exit, "with only an agent left")
				m.restartAgent(lab.Wildcard(m.next))
				c.WaitReached(m.serviceName, m.next) // its check starts critical
				m.daemon.Sync(2)
				m.daemon.WaitHealthy()
				steps = strings.Replace(script, "readdress move-agent\n", "", 1)
			}

			result := m.Exec(shell(m.Host, m.daemon, steps, "OLD_ADDRESS="+m.old, "PREFIX_LENGTH=24", "OLD_INTERFACE=eth0"))

			require.Zero(h, result.Exit, result.Output())
			c.WaitReached(m.serviceName, m.next)
			left(2 - i)
		}
	})
}

func TestRollingBackWhileBothAddressesWork(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		script := readStep(h, "A fleet").block("sh")
		c := h.StartCluster()
		m := addMember(c, 1)
		m.agent.Register(service(m.serviceName, m.old, 8080))
		rest := "\n" + m.agent.Block()
		m.daemon = m.NewDaemon(`client_interface = ["10.2.0.0/16", "10.1.0.0/16"]` + rest)
		m.daemon.NetAdmin = true
		m.daemon.Start()
		m.addNext()
		require.Zero(h, m.Exec(shell(m.Host, m.daemon, "readdress reload; readdress move-agent")).Exit)
		c.WaitReached(m.serviceName, m.next)

		m.daemon.WriteConfig(`client_interface = ["10.1.0.0/16", "10.2.0.0/16"]` + rest)
		result := m.Exec(shell(m.Host, m.daemon, script, "OLD_ADDRESS="+m.next, "PREFIX_LENGTH=24", "OLD_INTERFACE=eth1"))

		require.Zero(h, result.Exit, result.Output())
		c.WaitReached(m.serviceName, m.old)
		assert.Zero(h, surveyOf(c.FarHost, "", "10.2.0.0/16").Exit)
	})
}

func TestTheFleetsScriptKeepsTheLastRouteToTheServers(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		runbook := readStep(h, "A fleet")
		c := h.StartCluster()
		m := addMember(c, 1)
		m.agent.Register(service(m.serviceName, m.old, 8080))
		m.daemon = m.NewDaemon(runbook.block("hcl") + m.agent.Block())
		m.daemon.NetAdmin = true
		m.daemon.Start()
		run := func() lab.Result {
			return m.Exec(shell(m.Host, m.daemon, runbook.block("sh"), "OLD_ADDRESS="+m.old, "PREFIX_LENGTH=24", "OLD_INTERFACE=eth0"))
		}
		m.eth1.Add(m.next + "/24") // and no route

		refused := run()

		require.Equal(h, 2, refused.Exit, refused.Output())
		require.Contains(h, refused.Stdout, "this host has no route to that Consul server")
		assert.Contains(h, refused.Stdout, "readdress's address file overrides", "the cure for Consul's own file")
		c.WaitReached(m.serviceName, m.next)

		require.NoError(h, m.Netlink.RouteAdd(m.eth1.DefaultRoute("10.2.0.1", 200)))
		result := run()
		require.Zero(h, result.Exit, result.Output())
		c.WaitReached(m.serviceName, m.next)
	})
}

func TestTheFleetsScriptTakesAServerToo(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		runbook := readStep(h, "A fleet")
		c := h.NewCluster()
		c.Eth1.Remove(lab.OnEth1 + "/24")
		servers := c.StartServers(false)
		d := c.StartDaemon(runbook.block("hcl") + lab.AllowServer(c.Agent.Block()))
		d.WaitMovable()
		for _, command := range readStep(h, "1.").commands() {
			require.Zero(h, h.Exec(shell(h, d, command)).Exit, command)
		}

		result := h.Exec(shell(h, d, runbook.block("sh"), "OLD_ADDRESS="+lab.OnEth0, "PREFIX_LENGTH=24", "OLD_INTERFACE=eth0"))

		require.Zero(h, result.Exit, result.Output())
		c.WaitVoters(lab.OnEth1, servers[1].Bind, servers[2].Bind)
		assert.Zero(h, surveyOf(c.FarHost, "", "10.1.0.0/16").Exit)
	})
}
