package e2e

import (
	"net"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/test/internal/lab"
)

const (
	old6   = "2001:db8:a::10"
	fresh6 = "2001:db8:b::10"
)

func TestAnIPv6OnlyHost(t *testing.T) {
	run(t, func(s *site) {
		const oddlySpelled = "2001:0DB8:000A:0:0:0:0:0010"
		link := s.AddLink("eth6", old6+"/64")
		declared, adopted := s.ServeHTTP(":8080"), s.ServeTCP(":9090")
		s.Consul.Register(service("adopted", oddlySpelled, &api.AgentServiceCheck{TCP: "[2001:db8:a:0::10]:9090", Interval: "1s"}))
		d := s.StartDaemon(use("eth6") + declaredWeb)
		s.Consul.WaitDNS("web", old6)
		s.requireWritten(d, "web")

		link.Renumber(old6+"/64", fresh6+"/64")

		declared.WaitRequestOn(fresh6)
		adopted.WaitRequestOn(fresh6)
		s.Consul.WaitDNS("web", fresh6)
		s.Consul.WaitDNS("adopted", fresh6)
		require.Equal(s, fresh6, s.Consul.Service("adopted").TaggedAddresses["lan_ipv6"].Address)
	})
}

func TestEachFamilyMovesOnItsOwn(t *testing.T) {
	run(t, func(s *site) {
		s.Eth0.Add(old6 + "/64")
		dual := service("dual", onEth0)
		dual.TaggedAddresses = map[string]api.ServiceAddress{"lan_ipv6": {Address: old6, Port: 8080}}
		s.Consul.Register(service("four", onEth0), service("six", old6), dual)
		d := s.StartDaemon(lab.UseEth0)

		s.Eth0.Renumber(old6+"/64", fresh6+"/64")
		s.Consul.WaitAddress("six", fresh6)
		s.requireWritten(d, "six", "dual")
		require.Equal(s, onEth0, s.Consul.Service("dual").Address)
		s.Front.Reset()

		d.Reload(lab.UseEth1) // which has no IPv6 address
		s.Consul.WaitAddress("four", onEth1)
		s.requireWritten(d, "four", "dual")
		require.Equal(s, fresh6, s.Consul.Service("dual").TaggedAddresses["lan_ipv6"].Address)
	})
}

// flagged returns the link's IPv6 addresses that have a flag.
func (s *site) flagged(link *lab.Link, flag int) (found []netlink.Addr) {
	addresses, err := s.Netlink.AddrList(link.Device, netlink.FAMILY_V6)
	require.NoError(s, err)
	for _, address := range addresses {
		if address.Flags&flag != 0 {
			found = append(found, address)
		}
	}
	return found
}

func TestAnAddressIsUsedOnlyOnceItIsFoundUnique(t *testing.T) {
	run(t, func(s *site) {
		const taken = "2001:db8:b::99"
		link := s.AddLink("eth6", old6+"/64").Plug("lan")
		s.NewHost("neighbour").AddLink("eth0", taken+"/64").Plug("lan")
		s.Sysctl("net/ipv6/conf/eth6/dad_transmits", "2")
		s.Consul.Register(service("web", old6))
		d := s.StartDaemon(use("eth6") + lab.EventsOnly)

		link.Remove(old6 + "/64")
		link.Add(taken+"/64", lab.DetectDuplicates)
		s.WaitFor("the duplicate to be found", func() bool { return len(s.flagged(link, unix.IFA_F_DADFAILED)) > 0 })
		s.requireNoWrite(d)

		link.Add(fresh6+"/64", lab.DetectDuplicates)
		s.Consul.WaitAddress("web", fresh6)
		for _, tentative := range s.flagged(link, unix.IFA_F_TENTATIVE) {
			require.NotEqual(s, net.ParseIP(fresh6), tentative.IP)
		}
	})
}

func TestAPrefixIsRenumberedByDeprecation(t *testing.T) {
	run(t, func(s *site) {
		s.Eth0.Add(old6+"/64", lab.Lease(3600))
		s.Consul.Register(service("web", old6))
		d := s.StartDaemon(lab.UseEth0)

		s.Eth0.Add(fresh6+"/64", lab.Lease(3600))
		s.requireNoWrite(d)
		s.Eth0.Add(old6+"/64", lab.Deprecated)

		s.Consul.WaitAddress("web", fresh6)
	})
}

func TestARotatingPrivacyAddressCausesNoWrite(t *testing.T) {
	run(t, func(s *site) {
		// The kernel itself makes and replaces the temporary addresses.
		s.Sysctl("net/ipv6/conf/eth0/use_tempaddr", "2")
		s.Sysctl("net/ipv6/conf/eth0/max_desync_factor", "0")
		s.Sysctl("net/ipv6/conf/eth0/temp_prefered_lft", "6") //nolint:misspell // the kernel's spelling
		s.Eth0.Add(old6+"/64", lab.Lease(3600), func(a *netlink.Addr) { a.Flags |= unix.IFA_F_MANAGETEMPADDR })
		s.Consul.Register(service("web", old6))
		d := s.StartDaemon(lab.UseEth0)

		before := len(s.flagged(s.Eth0, unix.IFA_F_TEMPORARY))
		s.WaitFor("two rotations", func() bool { return len(s.flagged(s.Eth0, unix.IFA_F_TEMPORARY)) >= before+2 })

		waitBinding(d, "eth0", onEth0, old6)
		s.requireNoWrite(d)
	})
}

func TestTheGuardKnowsTheFamilyOfAWildcard(t *testing.T) {
	run(t, func(s *site) {
		s.Eth0.Add(old6 + "/64")
		s.eth1.Add(fresh6 + "/64")
		for id, c := range map[string]struct {
			address  string
			port     int
			listenOn []string
		}{
			"four-beside-six-only": {onEth0, 81, []string{onEth0 + ":81", "[::]:81"}},
			"six-beside-four-only": {old6, 82, []string{"[" + old6 + "]:82", "0.0.0.0:82"}},
			"four-on-dual-stack":   {onEth0, 83, []string{":83"}},
			"six-on-six-only":      {old6, 84, []string{"[::]:84"}},
		} {
			s.Consul.Register(&api.AgentServiceRegistration{Name: id, Address: c.address, Port: c.port})
			for _, address := range c.listenOn {
				s.ServeTCP(address)
			}
		}
		d := s.StartDaemon(lab.UseEth0)

		d.Reload(lab.UseEth1)

		d.WaitState("four-beside-six-only", lab.Held)
		d.WaitState("six-beside-four-only", lab.Held)
		s.requireWritten(d, "four-on-dual-stack", "six-on-six-only")
	})
}

func TestEachIPv6AddressOfALinkHasItsOwnSuccessor(t *testing.T) {
	run(t, func(s *site) {
		for name, address := range map[string]string{"five": "2001:db8:a::5", "six": "2001:db8:a::6"} {
			s.Eth0.Add(address + "/64")
			s.Consul.Register(service(name, address))
		}
		s.Eth0.Add("fd00::5/64")
		s.Consul.Register(service("local", "fd00::5"))
		d := s.StartDaemon(lab.UseEth0)
		s.requireNoWrite(d)

		s.Eth0.Remove("2001:db8:a::5/64")
		s.Eth0.Remove("2001:db8:a::6/64")
		require.Contains(s, d.WaitState("five", lab.Pending).Reason, "global IPv6 address")
		s.Eth0.Add("2001:db8:b::6/64")
		s.Consul.WaitAddress("five", "2001:db8:b::6")
		s.Eth0.Add("2001:db8:b::5/64")
		s.Consul.WaitAddress("five", "2001:db8:b::5")
		s.Consul.WaitAddress("six", "2001:db8:b::6")
		require.NotContains(s, s.written(), "local")

		s.Eth0.Remove("fd00::5/64")
		d.WaitState("local", lab.Pending)
		s.Eth0.Add("fd01::9/64")
		s.Consul.WaitAddress("local", "fd01::9")
		d.WaitHealthy()
	})
}
