package e2e

import (
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestATaggedAddressThatIsAURLMoves(t *testing.T) {
	run(t, func(s *site) {
		tagged := func(address string) map[string]api.ServiceAddress {
			return map[string]api.ServiceAddress{
				"grpc": {Address: "grpc://" + address + ":8080?isSecure=false", Port: 8080},
				"tcp":  {Address: address + ":8080"},
			}
		}
		s.Consul.Register(&api.AgentServiceRegistration{Name: "greeter", Address: "greeter.example", TaggedAddresses: tagged(onEth0)})
		workload := s.ServeTCP(onEth0 + ":8080")
		d := s.StartDaemon(lab.UseEth0)
		d.WaitHealthy()

		d.Reload(lab.UseEth1)

		d.WaitState("greeter", lab.Held)
		gate := d.CLI("can-remove", onEth0)
		require.Equal(s, 2, gate.Exit)
		require.Contains(s, gate.Stdout, "TaggedAddresses[grpc]")
		workload.Close()
		s.ServeTCP(":8080")
		s.Eventually(func(t require.TestingT) {
			require.Equal(t, tagged(onEth1), s.Consul.Service("greeter").TaggedAddresses)
		})
		require.Zero(s, d.CLI("can-remove", onEth0).Exit)
	})
}

func TestALeaseThatDhcpcdMarksDeprecatedIsKept(t *testing.T) {
	run(t, func(s *site) {
		s.Eth0.Add(onEth0+"/24", lab.Lease(3600))
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0)
		s.Eth0.Add("203.0.113.5/24")

		s.Eth0.Add(onEth0+"/24", lab.Deprecated)
		s.Eth0.Add("2001:db8::10/64") // once this shows, the change before it has been seen

		waitBinding(d, "eth0", onEth0, "2001:db8::10")
		s.requireNoWrite(d)
	})
}
