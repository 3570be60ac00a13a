package lab

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
)

// A Machine is a host of a [Network].
type Machine struct {
	*Host
	Eth0    *Link
	Address string
	Agent   *Agent
	Daemon  *Daemon // nil before [Network.StartDaemons]

	network *Network
	dnsName string // of a server
}

func (m *Machine) role() string {
	var names []string
	for _, server := range m.network.Servers {
		names = append(names, server.dnsName)
	}
	role := fmt.Sprintf("retry_join = [\"%s\"]\n", strings.Join(slices.Compact(names), `", "`))
	if m.dnsName != "" {
		role += fmt.Sprintf("server = true\nbootstrap_expect = %d\n", len(names))
	}
	return role
}

func (m *Machine) newDaemon() {
	m.Helper()
	m.Daemon = m.NewDaemon(UseEth0 + AllowServer(m.Agent.Block()))
	m.Daemon.NetAdmin = true
}

// SetAddress does what a new lease does: it replaces the address and the default route, and tells DNS.
func (m *Machine) SetAddress(address string) {
	m.Helper()
	gateway := address[:strings.LastIndex(address, ".")] + ".1"
	m.network.wire.Add(gateway + "/24")
	if m.Address != "" {
		m.Eth0.Remove(m.Address + "/24")
	}
	m.Address = address
	m.Eth0.Add(address+"/24", Lease(3600))
	require.NoError(m, m.Netlink.RouteReplace(m.Eth0.DefaultRoute(gateway, 100)))
	if m.dnsName != "" {
		m.network.Names.set(m.Name, m.dnsName, address)
	}
}

// Renumber moves the machine to the next subnet.
func (m *Machine) Renumber() {
	m.Helper()
	next := netip.MustParseAddr(m.Address).As4()
	next[1]++
	m.SetAddress(netip.AddrFrom4(next).String())
}

// PowerOff ends readdress and the agent, with no goodbye.
func (m *Machine) PowerOff() {
	m.Helper()
	if m.Daemon != nil {
		m.Daemon.Kill()
	}
	m.Agent.Run("/bin/sh", "-c", "kill -9 $(cat consul.pid) 2>/dev/null; $0 1", m.Agent.StopScript)
}

// Boot starts the agent on the files that it has, and then readdress.
func (m *Machine) Boot() {
	m.Helper()
	m.Agent.Run(m.Agent.StartScript)
	m.WaitFor("the agent", func() bool { return m.Agent.Address() != "" })
	m.Daemon.Start()
}

// Copy returns a machine with a copy of this one's disk, on another address and not yet booted. It is none of the
// network's [Network.Machines].
func (m *Machine) Copy(address string) *Machine {
	m.Helper()
	c := m.network.addMachine(m.Name + "-copy")
	c.SetAddress(address)
	c.Agent = c.NewAgent("", "")
	c.newDaemon()
	// Each host of a lab has a folder of its own, so the copy's files must name that.
	m.Root("sh", "-ec", `cd $0; cp -a consul.d consul-data state $1; find $1/state -type s -delete
		grep -rlF $0/ $1/consul.d $1/state | xargs sed -i "s|$0/|$1/|g"`, m.Path(), c.Path())
	return c
}
