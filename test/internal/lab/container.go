package lab

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// cniPlugins is where Debian puts them.
const cniPlugins = "/usr/lib/cni"

// A Container is a network namespace behind a bridge of its host, with ports published on one address.
type Container struct {
	*Host

	remove func()
}

// Remove takes away the link and the published ports of a container of [Docker.Run].
func (c *Container) Remove() {
	c.Helper()
	c.remove()
}

// ContainerPort is the one that published ports lead to, by TCP and by UDP.
const ContainerPort = 80

// Root runs a program as the lab's root, and returns its output. It must succeed.
func (h *Host) Root(program string, args ...string) string {
	h.Helper()
	result := h.Exec(h.AsRoot(program, args...))
	require.Zero(h, result.Exit, "%s %q: %s", program, args, result.Output())
	return result.Stdout
}

// A Docker makes the links and iptables rules that Docker does, for IPv4 or for IPv6.
type Docker struct {
	host     *Host
	bridge   *netlink.Bridge
	gateway  netip.Prefix
	iptables string
}

// StartDocker adds a bridge with an address such as "172.17.0.1/16". Like Docker, it
// then routes only what is published, or what a container has asked for.
func (h *Host) StartDocker(gateway string) *Docker {
	h.Helper()
	d := &Docker{host: h, bridge: &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}, gateway: netip.MustParsePrefix(gateway), iptables: "iptables"}
	d.bridge.Name = "docker0"
	// Otherwise a bridge takes the address of a port, and changes it as they come and go.
	d.bridge.HardwareAddr = []byte{2, 0x42, 0, 0, 0, 1}
	loopback, forwarding := "127.0.0.0/8", "net/ipv4/ip_forward"
	if d.gateway.Addr().Is6() {
		d.iptables, loopback, forwarding = "ip6tables", "::1", "net/ipv6/conf/all/forwarding"
	}
	h.Sysctl(forwarding, "1")
	require.NoError(h, h.Netlink.LinkAdd(d.bridge))
	require.NoError(h, h.Netlink.LinkSetUp(d.bridge))
	(&Link{Device: d.bridge, host: h}).Add(gateway)
	d.rules("-t nat -N DOCKER",
		"-t nat -A PREROUTING -m addrtype --dst-type LOCAL -j DOCKER",
		"-t nat -A OUTPUT ! -d "+loopback+" -m addrtype --dst-type LOCAL -j DOCKER",
		"-t nat -A POSTROUTING -s "+d.gateway.Masked().String()+" ! -o docker0 -j MASQUERADE",
		"-P FORWARD DROP",
		"-A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT",
		"-A FORWARD -i docker0 -j ACCEPT")
	return d
}

func (d *Docker) rules(rules ...string) {
	d.host.Helper()
	for _, rule := range rules {
		d.host.Root(d.iptables, strings.Fields(rule)...)
	}
}

// Run starts a container on an address of the bridge's subnet, and publishes
// [ContainerPort] on each of published, such as "192.0.2.10:8080".
func (d *Docker) Run(name, address string, published ...string) *Container {
	h := d.host
	h.Helper()
	c := &Container{Host: h.NewHost(name)}
	pair := netlink.NewVeth(netlink.NewLinkAttrs())
	pair.Name, pair.MasterIndex = fmt.Sprintf("veth%d", linksMade.Add(1)), d.bridge.Index
	pair.PeerName, pair.PeerNamespace = "eth0", netlink.NsFd(c.namespace)
	require.NoError(h, h.Netlink.LinkAdd(pair))
	require.NoError(h, h.Netlink.LinkSetUp(pair))
	inside := &Link{Name: "eth0", Device: c.device("eth0"), host: c.Host}
	inside.SetUp(true)
	inside.Add(fmt.Sprintf("%s/%d", address, d.gateway.Bits()))
	require.NoError(h, c.Netlink.RouteAdd(inside.DefaultRoute(d.gateway.Addr().String(), 0)))
	h.WaitFor("the bridge to come up", func() bool { return h.device(d.bridge.Name).Attrs().OperState == netlink.OperUp })

	publish := func(verb string) {
		target := netip.AddrPortFrom(netip.MustParseAddr(address), ContainerPort)
		for _, text := range published {
			at := netip.MustParseAddrPort(text)
			for _, protocol := range []string{"tcp", "udp"} {
				d.rules(fmt.Sprintf("-t nat %s DOCKER -d %s ! -i docker0 -p %s --dport %d -j DNAT --to-destination %s", verb, at.Addr(), protocol, at.Port(), target),
					fmt.Sprintf("%s FORWARD -d %s ! -i docker0 -o docker0 -p %s --dport %d -j ACCEPT", verb, address, protocol, ContainerPort))
			}
		}
	}
	publish("-A")
	c.remove = func() {
		publish("-D")
		h.forgetFlows(published)
		require.NoError(h, h.Netlink.LinkDel(pair))
	}
	return c
}

// forgetFlows does as Docker does when a port is no longer published. A UDP client that
// happens on a source port again would otherwise be sent to the container that has gone.
func (h *Host) forgetFlows(published []string) {
	h.Helper()
	for _, text := range published {
		at, flows := netip.MustParseAddrPort(text), new(netlink.ConntrackFilter)
		ip := at.Addr().AsSlice()
		require.NoError(h, errors.Join(flows.AddProtocol(unix.IPPROTO_UDP), flows.AddIP(netlink.ConntrackOrigDstIP, ip), flows.AddPort(netlink.ConntrackOrigDstPort, at.Port())))
		require.NoError(h, h.Do(func() error {
			_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, netlink.InetFamily(nl.GetIPFamily(ip)), flows)
			return err
		}))
	}
}

// RunCNI starts a container with CNI's own bridge and portmap plugins, as Nomad's bridge mode does.
// Published is as for [Docker.Run], and its first decides between IPv4 and IPv6.
func (h *Host) RunCNI(name string, published ...string) *Container {
	h.Helper()
	c := &Container{Host: h.NewHost(name)}
	add := func(plugin, settings string) string {
		cmd := h.AsRoot(cniPlugins + "/" + plugin)
		cmd.Env = append(cmd.Env, "CNI_COMMAND=ADD", "CNI_CONTAINERID="+name, "CNI_IFNAME=eth0", "CNI_PATH="+cniPlugins,
			fmt.Sprintf("CNI_NETNS=/proc/%d/fd/%d", os.Getpid(), c.namespace))
		cmd.Stdin = strings.NewReader(fmt.Sprintf(`{"cniVersion": "0.4.0", "name": "nomad", "type": %q, %s}`, plugin, settings))
		result := h.Exec(cmd)
		require.Zero(h, result.Exit, "%s: %s", plugin, result.Output())
		return result.Stdout
	}
	subnet, everywhere, iptables := "172.26.64.0/20", "0.0.0.0/0", "iptables"
	if netip.MustParseAddrPort(published[0]).Addr().Is6() {
		subnet, everywhere, iptables = "fd00:26::/64", "::/0", "ip6tables"
	}
	bridge := fmt.Sprintf(`"bridge": "nomad", "isGateway": true, "ipMasq": true, "hairpinMode": true,
		"ipam": {"type": "host-local", "subnet": %q, "routes": [{"dst": %q}], "dataDir": %q}`, subnet, everywhere, h.Dir("cni"))
	added := add("bridge", bridge)

	var mappings []string
	for _, text := range published {
		at := netip.MustParseAddrPort(text)
		for _, protocol := range []string{"tcp", "udp"} {
			mappings = append(mappings, fmt.Sprintf(`{"hostIP": "%s", "hostPort": %d, "containerPort": %d, "protocol": %q}`, at.Addr(), at.Port(), ContainerPort, protocol))
		}
	}
	portmap := fmt.Sprintf(`"snat": true, "runtimeConfig": {"portMappings": [%s]}, "prevResult": %s`, strings.Join(mappings, ","), added)
	add("portmap", portmap)
	for _, direction := range []string{"-i", "-o"} { // as Nomad does, since Docker drops what it does not know
		h.Root(iptables, "-I", "FORWARD", direction, "nomad", "-j", "ACCEPT")
	}
	return c
}
