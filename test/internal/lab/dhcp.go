package lab

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
)

// DHCP is dnsmasq on a router, and udhcpc on one link of a host.
type DHCP struct {
	link           *Link
	router         *Host
	server, client *Process
}

// clientScript stands in for the distribution's, which would change the machine's files.
const clientScript = `#!/bin/sh
case $1 in
deconfig) ip -4 address flush dev "$interface" ;;
bound | renew)
	ip address replace "$ip/$mask" dev "$interface" valid_lft "$lease" preferred_lft "$lease"
	ip route replace default via "$router" dev "$interface" metric 100
	;;
esac
`

func startDHCP(router *Host, link *Link, address string) *DHCP {
	h := link.host
	h.Helper()
	d := &DHCP{link: link, router: router}
	d.reserve(address)
	d.server = router.Start("dnsmasq", router.AsRoot("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--port=0", "--no-ping",
		"--dhcp-authoritative", "--dhcp-range=10.1.0.0,static,255.255.255.0,1h", "--leasefile-ro", "--dhcp-hostsfile="+router.Path("leases")))
	d.server.WaitReady(func() bool { return d.loads() > 0 })
	d.client = h.Start("udhcpc", h.AsRoot("udhcpc", "-f", "-i", link.Name, "-t", "0", "-T", "1", "-s", h.WriteFile("udhcpc.sh", clientScript)))
	d.waitBound(address)
	return d
}

// AsRoot prepares a program of the system to run as the lab's root.
func (h *Host) AsRoot(program string, args ...string) *exec.Cmd {
	h.Helper()
	const path = "/usr/sbin:/usr/bin:/sbin:/bin"
	cmd := h.Command("/usr/bin/env", append([]string{"PATH=" + path, program}, args...)...)
	cmd.SysProcAttr = nil
	return cmd
}

func (d *DHCP) reserve(address string) {
	d.router.WriteFile("leases", fmt.Sprintf("%s,%s\n", d.link.Device.Attrs().HardwareAddr, address))
}

func (d *DHCP) loads() int { return strings.Count(d.server.Log(), "read "+d.router.Path("leases")) }

// Renumber gives the lease up and gets one for address, in 10.1.0.0/24.
func (d *DHCP) Renumber(address string) {
	d.router.Helper()
	d.offer(address)
	d.Release()
	d.renew(address)
}

// Release gives the lease up. The link has no IPv4 address until [DHCP.Lease].
func (d *DHCP) Release() {
	d.router.Helper()
	d.client.Signal(syscall.SIGUSR2)
	d.router.WaitFor("the lease to end", func() bool { return len(d.addresses()) == 0 })
}

// Lease gets a lease for address, after a [DHCP.Release].
func (d *DHCP) Lease(address string) {
	d.router.Helper()
	d.offer(address)
	d.renew(address)
}

func (d *DHCP) offer(address string) {
	d.router.Helper()
	before := d.loads()
	d.reserve(address)
	d.server.Signal(syscall.SIGHUP)
	d.server.WaitReady(func() bool { return d.loads() > before })
}

func (d *DHCP) renew(address string) {
	d.router.Helper()
	d.client.Signal(syscall.SIGUSR1)
	d.waitBound(address)
}

func (d *DHCP) waitBound(address string) {
	d.router.Helper()
	d.client.WaitReady(func() bool {
		routes, err := d.link.host.Netlink.RouteList(d.link.Device, netlink.FAMILY_V4)
		hasGateway := slices.ContainsFunc(routes, func(r netlink.Route) bool { return r.Gw != nil })
		return err == nil && hasGateway && slices.Contains(d.addresses(), address)
	})
}

func (d *DHCP) addresses() (addresses []string) {
	d.router.Helper()
	d.router.Eventually(func(t require.TestingT) { // A change interrupts the dump.
		list, err := d.link.host.Netlink.AddrList(d.link.Device, netlink.FAMILY_V4)
		require.NoError(t, err)
		for _, a := range list {
			addresses = append(addresses, a.IP.String())
		}
	})
	return addresses
}
