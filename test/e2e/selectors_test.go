package e2e

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func use(selector string) string { return fmt.Sprintf("client_interface = %q\n", selector) }

func TestEverySelectorMovesAService(t *testing.T) {
	run(t, func(s *site) {
		s.Eth0.Add("10.1.0.10/16", lab.Label("eth0:1"))
		s.eth1.Add("2001:db8:1::10/64")
		s.AddLink("eth0.100", "10.100.0.10/24")
		s.AddLink("br-lan", "10.200.0.10/24", "10.201.0.10/24")
		s.AddLink("enp3s0", "172.16.0.10/24")
		require.NoError(s, s.Netlink.RouteAdd(s.eth1.DefaultRoute("198.51.100.1", 100)))
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(use("inet"))
		waitBinding(d, "eth0", onEth0)

		for _, c := range []struct{ selector, address string }{
			{"eth0:1", "10.1.0.10"},
			{"eth0.100", "10.100.0.10"},
			{"br-lan", "10.200.0.10"},
			{"en*", "172.16.0.10"},
			{"10.100.0.0/16", "10.100.0.10"},
			{"default-route", onEth1},
			{"br-lan[1]", "10.201.0.10"},
			{"eth1:inet", onEth1},
			{"static:203.0.113.7", "203.0.113.7"},
			{`{{ GetInterfaceIP "br-lan" }}`, "10.200.0.10"},
			{`{{ GetPrivateInterfaces | include "network" "172.16.0.0/12" | attr "name" }}`, "172.16.0.10"},
		} {
			s.Logf("selector %s", c.selector)
			d.Reload(use(c.selector))
			s.Consul.WaitAddress("web", c.address)
		}

		d.Reload(use("eth1:inet6"))
		waitBinding(d, "eth1", "2001:db8:1::10")
	})
}

func TestATemplateIsEvaluatedAgainWhenTheHostChanges(t *testing.T) {
	run(t, func(s *site) {
		link := s.AddLink("eth2", "10.0.0.10/24")
		s.Consul.Register(service("web", "10.0.0.10"))
		s.StartDaemon(use(`{{ GetInterfaceIP "eth2" }}`))

		link.Renumber("10.0.0.10/24", "10.0.0.77/24")

		s.Consul.WaitAddress("web", "10.0.0.77")
	})
}

func TestTheDefaultRouteIsFollowed(t *testing.T) {
	run(t, func(s *site) {
		require.NoError(s, s.Netlink.RouteAdd(s.Eth0.DefaultRoute("192.0.2.1", 100)))
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0)
		d.Reload(use("default-route") + lab.EventsOnly + `failback_delay = "100ms"`)

		better := s.eth1.DefaultRoute("198.51.100.1", 50)
		require.NoError(s, s.Netlink.RouteAdd(better))
		s.Consul.WaitAddress("web", onEth1)

		require.NoError(s, s.Netlink.RouteDel(better))
		s.Consul.WaitAddress("web", onEth0)
	})
}

func TestResolveSaysWhyEachCandidateWonOrLost(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", onEth0+"/24").SetCarrier(false)
		h.AddLink("eth1", onEth1+"/24", "198.51.100.200/32", "169.254.7.7/16")

		resolve := h.NewDaemon(use("eth*")).CLI("resolve")

		require.Zero(h, resolve.Exit, resolve.Output())
		for address, verdict := range map[string]string{
			onEth0: "carrier", onEth1: "picked", "198.51.100.200": "floating", "169.254.7.7": "link-local",
		} {
			require.Regexp(h, regexp.QuoteMeta(address)+`\b.*`+verdict, resolve.Stdout)
		}
	})
}
