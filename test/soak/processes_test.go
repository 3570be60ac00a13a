package soak

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

const proxyAddress = "127.0.0.1:8550"

func (c *campaign) config() string {
	return fmt.Sprintf(`
		client_interface = ["%s"]
		failover_delay   = "20ms"
		failback_delay   = "40ms"
		sync_interval    = "300ms"
		consul {
			address = %q
			token   = %q
			config_dirs = [%q]
			max_writes_per_second = %d
		}
		follow { exclude = ["excluded-*"] }
		proxy { listen = %q }
		%s`, strings.Join(c.selection, `", "`), lab.FrontAddress, c.daemonToken, c.consul.ConfigDir, c.pace, proxyAddress, declaredBlock)
}

func (c *campaign) reload() {
	c.reloadWith(pick(c, [][]string{{"eth0"}, {"eth1"}, {"eth0", "eth1"}, {"eth1", "eth0"}})...)
}

// changePace makes moves so slow that the next steps fall into them, or quick again.
func (c *campaign) changePace() {
	c.pace = pick(c, []int{0, 0, 20, 60})
	c.trail.note("  max_writes_per_second = %d", c.pace)
	c.sighup(c.config(), "config reloaded")
}

func (c *campaign) reloadWith(selection ...string) {
	c.selection = selection
	c.trail.note("  client_interface = %s", c.selection)
	c.sighup(c.config(), "config reloaded")
}

// reloadBroken offers a config that would select no link if any of it were taken.
func (c *campaign) reloadBroken() {
	flaw := pick(c, []string{"service {", "unknown = 1", `network "wan" {}`, `on_change { timeout = 5 }`})
	c.sighup(strings.ReplaceAll(c.config(), `"eth`, `"none`)+"\n"+flaw, "config refused")
}

// sighup waits for the outcome, or the next file could replace this one unread.
func (c *campaign) sighup(config, outcome string) {
	before := len(c.daemon.Logged(outcome))
	c.daemon.SIGHUP(config)
	c.daemon.WaitLogged(outcome, before+1)
}

func (c *campaign) startDaemon() {
	c.daemon.WriteConfig(c.config())
	c.daemon.Launch()
	c.daemon.WaitReady(func() bool { return len(c.daemon.Logged("started")) > 0 })
	c.daemonDown = false
}

func (c *campaign) killDaemon() {
	c.watcher.expectRepeats()
	require.True(c, c.daemon.Running(), "readdress ended by itself")
	c.daemon.Kill()
	c.daemonDown = true
}

func (c *campaign) stopDaemon() {
	c.watcher.expectRepeats()
	require.Zero(c, c.daemon.Stop(), "the exit status after SIGTERM")
	c.daemonDown = true
}

func (c *campaign) killDuringMove() {
	writes := c.watcher.writes.Load() + 1 + c.random.Int64N(3)
	c.renumber(c.selected())
	// There may be too few services, or readdress may be backing off.
	if awaitBriefly(func() bool { return c.watcher.writes.Load() >= writes }) {
		c.trail.count("kills that met a write")
	}
	c.killDaemon()
}

func (c *campaign) killConsul() {
	c.watcher.expectRepeats()
	c.watcher.blind.Store(true)
	c.consul.Kill()
	c.consulDown = true
	c.removeDrafts()
	for _, s := range c.services {
		s.tied = false // Consul 1.7 forgets the tie.
	}
}

// removeDrafts spares the agent a fault of its own. It would load the draft of
// a check's file as a duplicate, and delete the real one; test/faults shows that.
func (c *campaign) removeDrafts() {
	drafts, err := filepath.Glob(filepath.Join(c.consul.DataDir, "checks", "*.tmp"))
	require.NoError(c, err)
	for _, draft := range drafts {
		c.trail.count("drafts that Consul left")
		require.NoError(c, os.Remove(draft))
	}
}

func (c *campaign) startConsul() {
	c.consul.Start()
	c.WaitFor("tokens to resolve", func() bool {
		_, _, err := c.consul.Client(c.daemonToken).ACL().TokenReadSelf(nil)
		return err == nil
	})
	c.watcher.blind.Store(false)
	c.consulDown = false
}

func (c *campaign) pauseConsul() {
	c.watcher.expectRepeats()
	c.consul.Pause()
	c.consulPaused = true
}

func (c *campaign) resumeConsul() {
	c.consul.Resume()
	c.consulPaused = false
}
