package e2e

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestAFloatingAddressThatReturnsFirstDragsNothing(t *testing.T) {
	run(t, func(s *site) {
		const floating = "192.0.2.200"
		s.Eth0.Add(floating + "/32")
		s.Consul.Register(service("web", onEth0), service("vip", floating))
		d := s.StartDaemon(lab.UseEth0)

		s.Eth0.Remove(floating + "/32")
		s.Eth0.Remove(onEth0 + "/24")
		d.WaitProblem("no_address")
		s.Eth0.Add(floating + "/32")
		d.WaitStatus(func(t require.TestingT, status lab.Status) {
			require.Contains(t, status.Binding("default").Reason, "floating")
		})
		s.Eth0.Add(onEth0 + "/24")

		d.WaitHealthy()
		s.requireNoWrite(d)
	})
}

func TestAPrefixPassesOverTheContainerBridgeAndFailsBack(t *testing.T) {
	run(t, func(s *site) {
		bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
		bridge.Name = "cni0"
		require.NoError(s, s.Netlink.LinkAdd(bridge))
		require.NoError(s, s.Netlink.LinkSetMaster(s.AddLink("veth1").Device, bridge))
		require.NoError(s, s.Netlink.LinkSetUp(bridge))
		address, err := netlink.ParseAddr("10.88.0.1/16")
		require.NoError(s, err)
		require.NoError(s, s.Netlink.AddrAdd(bridge, address))
		uplink := s.AddLink("eth2", "10.128.0.5/24")
		s.Consul.Register(service("web", "10.128.0.5"))
		d := s.StartDaemon(use("10.0.0.0/8") + `failover_delay = "0s"` + "\n" + `failback_delay = "100ms"`)

		uplink.SetCarrier(false)
		d.WaitStatus(func(t require.TestingT, status lab.Status) {
			require.Contains(t, status.Binding("default").Reason, "to use it, select cni0")
		})
		s.requireNoWrite(d)

		s.AddLink("eth3", "10.129.0.5/24")
		s.Consul.WaitAddress("web", "10.129.0.5")
		uplink.SetCarrier(true)
		s.Consul.WaitAddress("web", "10.128.0.5")
	})
}

func TestAnIndexKeepsItsAddressWhenTheKernelReordersThem(t *testing.T) {
	run(t, func(s *site) {
		s.Eth0.Add("192.0.2.11/24")
		s.Consul.Register(service("web", "192.0.2.11"))
		d := s.StartDaemon(use("eth0[1]"))

		s.Eth0.Add("10.7.0.5/32")

		require.Regexp(s, `10\.7\.0\.5.*picked`, d.CLI("resolve", "eth0[1]").Stdout, "a first start would take the newcomer")
		d.Reload(use("eth0[1]"))
		waitBinding(d, "eth0", "192.0.2.11")
		s.requireNoWrite(d)
	})
}

func TestATemplateWithNoAttributeGivesTheAddressThatItFound(t *testing.T) {
	run(t, func(s *site) {
		s.Eth0.Add("192.168.1.5/24")

		d := s.StartDaemon(use(`{{ GetAllInterfaces | include "network" "192.168.0.0/16" }}`))

		waitBinding(d, "eth0", "192.168.1.5")
	})
}

func TestALinkWithAHugeMessageStopsNeitherAStartNorAMove(t *testing.T) {
	run(t, func(s *site) {
		for i := range 495 {
			require.NoError(s, s.Netlink.LinkAddAltName(s.eth1.Device, fmt.Sprintf("%0127d", i)))
		}
		s.Consul.Register(service("web", onEth0))
		s.StartDaemon(lab.UseEth0 + lab.EventsOnly)

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("web", fresh)
	})
}

func TestALastingNetlinkFailureIsAProblem(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0 + lab.EventsOnly + `telemetry { listen = "127.0.0.1:9550" }`)
		// This connection stays open, so it is served when the daemon can open no socket.
		client := s.HTTPClient()
		metrics := func() string { return get(s, client, "http://127.0.0.1:9550/metrics") }
		const problem = `readdress_problems{code="netlink"} 1`
		require.NotContains(s, metrics(), problem)

		var limit unix.Rlimit
		require.NoError(s, unix.Prlimit(d.PID(), unix.RLIMIT_NOFILE, nil, &limit))
		require.NoError(s, unix.Prlimit(d.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}, nil))
		s.Renumber(onEth0, fresh)
		s.Eventually(func(t require.TestingT) { require.Contains(t, metrics(), problem) })

		require.NoError(s, unix.Prlimit(d.PID(), unix.RLIMIT_NOFILE, &limit, nil))
		s.Consul.WaitAddress("web", fresh)
		d.WaitHealthy()
	})
}

func get(t require.TestingT, client *http.Client, url string) string {
	response, err := client.Get(url)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(body)
}

func TestAStaticAddressThatReturnsFirstFromAFlushDragsNothing(t *testing.T) {
	run(t, func(s *site) {
		const static = "192.168.100.5/24"
		s.Eth0.Add(onEth0+"/24", lab.Lease(3600))
		s.Eth0.Add(static)
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0)

		s.Root("ip", "-4", "address", "flush", "dev", "eth0")
		s.Eth0.Add(static)
		s.WaitFor("the daemon to see the loss", func() bool { return d.Status().Exit != 0 || len(s.written()) > 0 })
		s.Eth0.Add(onEth0+"/24", lab.Lease(3600))

		waitBinding(d, "eth0", onEth0)
		d.WaitHealthy()
		s.Consul.WaitAddress("web", onEth0)
	})
}
