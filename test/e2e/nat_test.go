package e2e

import (
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// publish forwards port 8080 of address to a container, as `docker run -p` does.
// No socket of the host shows it.
func (s *site) publish(address, container string) {
	s.Helper()
	nft := s.Command(s.Tool("nft"), fmt.Sprintf(`
		add table ip nat
		add chain ip nat output { type nat hook output priority -100; }
		add rule ip nat output ip daddr %s tcp dport 8080 dnat to %s:80`, address, container))
	nft.SysProcAttr = nil
	result := s.Exec(nft)
	require.Zero(s, result.Exit, result.Output())
}

func TestAPortPublishedOnTheOldAddressAloneIsHeld(t *testing.T) {
	run(t, func(s *site) {
		container := s.NewHost("container")
		s.AddLink("docker0", "172.17.0.1/16").Plug("bridge")
		require.NoError(s, container.Netlink.RouteAdd(container.AddLink("eth0", "172.17.0.2/16").Plug("bridge").DefaultRoute("172.17.0.1", 0)))
		container.ServeHTTP(":80")
		s.publish(onEth0, "172.17.0.2")
		s.Consul.Register(service("web", onEth0, &api.AgentServiceCheck{HTTP: healthURL(onEth0), Interval: "1s"}))
		s.Consul.WaitDNS("web", onEth0)
		d := s.StartDaemon(lab.UseEth0)

		d.Reload(lab.UseEth1 + lab.EventsOnly)
		d.WaitState("web", lab.Held)
		s.requireNoWrite(d)

		s.publish(onEth1, "172.17.0.2")
		s.Consul.WaitDNS("web", onEth1)
	})
}
