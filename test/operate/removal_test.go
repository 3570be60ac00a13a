package operate

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
	"github.com/readdress/readdress/test/internal/nomadlab"
)

// This runs the command that the package's script does. Package packaging has dpkg and rpm obey it.
func TestRemovalNamesEachHarmAndChangesNothingUnlessItIsForced(t *testing.T) {
	withEachNomad(t, func(h *lab.Host, d *lab.Daemon, config nomadlab.Config) {
		eth1 := h.AddLink("eth1", "198.51.100.10/24")
		config.Interface = "eth1"
		nomad := nomadlab.Start(h, config)
		own := filepath.Join(d.ConfigPath, "nomad.hcl")
		h.WriteFile(own, onEth1+nomad.Block())
		followSetup(h, d, "")
		d.Start()
		nomad.Restart()
		nomad.Run(nomadlab.Job{Name: "web", Stamped: true})
		proxyFile := filepath.Join(nomad.ConfigDir, "zz-readdress-proxy.hcl")

		h.WriteFile(own, onEth0+nomad.Block())
		require.Zero(h, d.CLI("reload").Exit)
		moved := d.CLI("move-agent", "--force")
		require.Zero(h, moved.Exit, moved.Output())
		eth1.Remove("198.51.100.10/24")
		web := nomad.Allocation("web").ID

		stopped := d.CLI("prepare-removal")
		require.Equal(h, 2, stopped.Exit, stopped.Output())
		for _, harm := range []string{
			fmt.Sprintf("web in allocation %.8s of the job web is on 192.0.2.10", web),
			"its owner would put it back on 198.51.100.10",
			"cure: replace the allocation with `nomad alloc stop " + web,
			`network_interface in \S+ is eth1, which has no address`,
			"restarts these tasks.*: web/server",
			"Nomad calls Consul through the proxy",
			"READDRESS_REMOVE_ANYWAY=1",
		} {
			assert.Regexp(h, harm, stopped.Stderr)
		}
		assert.FileExists(h, proxyFile)

		d.Env = []string{"READDRESS_REMOVE_ANYWAY=1"}
		assert.Zero(h, d.CLI("prepare-removal").Exit)
		assert.NoFileExists(h, proxyFile)

		d.Env, nomad.Interface = nil, "eth0"
		nomad.Replace("web")
		nomad.Restart()
		h.Eventually(func(t require.TestingT) {
			cured := d.CLI("prepare-removal")
			require.Zero(t, cured.Exit, cured.Output())
		})
	})
}
