package lab

import (
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Names is the DNS of a [Network]. Between [Process.Pause] and [Process.Resume] it is down: each lookup times out.
type Names struct {
	*Process

	router  *Host
	records map[string]string // from a host's name to its line of a hosts file
	lags    bool
}

// nameServer is the same in each network, since all hosts of a lab share one resolv.conf.
const nameServer = "10.0.0.1"

func startNames(router *Host) *Names {
	router.Helper()
	resolver := router.WriteFile("resolv.conf", "nameserver "+nameServer+"\n")
	require.NoError(router, os.Chmod(resolver, 0o644))
	require.NoError(router, unix.Mount(resolver, "/etc/resolv.conf", "", unix.MS_BIND, "")) // The lab has mounts of its own.

	n := &Names{router: router, records: map[string]string{}}
	n.Process = router.Start("dns", router.AsRoot("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv",
		"--no-hosts", "--local=/#/", "--addn-hosts="+router.WriteFile("names", "")))
	n.WaitReady(func() bool { return n.loads() > 0 })
	return n
}

func (n *Names) loads() int { return strings.Count(n.Log(), "read "+n.router.Path("names")) }

// set gives a host's name an address, as a DHCP server does with each lease.
func (n *Names) set(host, name, address string) {
	n.router.Helper()
	n.records[host] = fmt.Sprintln(address, name)
	if !n.lags {
		n.CatchUp()
	}
}

// Lag makes the names keep their present addresses until [Names.CatchUp].
func (n *Names) Lag() { n.lags = true }

// CatchUp gives each name its host's address, now and from now on.
func (n *Names) CatchUp() {
	n.router.Helper()
	n.lags = false
	var file strings.Builder
	for _, line := range n.records {
		file.WriteString(line)
	}
	before := n.loads()
	n.router.WriteFile("names", file.String())
	n.Signal(syscall.SIGHUP)
	n.WaitReady(func() bool { return n.loads() > before })
}
