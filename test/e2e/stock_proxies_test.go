package e2e

import (
	"net"
	"net/http"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

var withXDS = lab.WithConfig(`ports { grpc = 8502 }`)

func gateway() *api.AgentServiceRegistration {
	return &api.AgentServiceRegistration{
		Kind: api.ServiceKindMeshGateway, Name: "gateway", Address: onEth0, Port: 22000, Check: &api.AgentServiceCheck{TCP: onEth0 + ":22000", Interval: "1s"},
	}
}

func TestTheBuiltInProxyIsHeldUntilItIsStopped(t *testing.T) {
	run(t, func(s *site) {
		startProxy := func(address string) *lab.Process {
			proxy := s.Start("sidecar", s.Command(s.Tool("consul"), "connect", "proxy", "-sidecar-for", "web"))
			s.WaitFor("the proxy to listen", func() bool {
				conn, err := net.Dial("tcp", address+":22000")
				return err == nil && conn.Close() == nil
			})
			return proxy
		}
		s.Consul.Register(withSidecar(onEth0, &api.AgentServiceRegistration{Port: 22000}))
		proxy, d := startProxy(onEth0), s.StartDaemon(lab.UseEth0)

		d.Reload(lab.UseEth1)
		require.Regexp(s, "bind_address.*stop it", d.WaitState(sidecarID, lab.Held).Reason)
		s.requireNoWrite(d)

		proxy.Kill()
		s.Consul.WaitAddress(sidecarID, onEth1)
		startProxy(onEth1)
		d.WaitHealthy()

		s.eth1.Renumber(onEth1+"/24", "198.51.100.77/24")
		require.Regexp(s, "restart.*bind_address", d.WaitProblem("not_served").Cure)
	}, withConnect, withXDS)
}

// No Envoy is at hand. Like one, the stand-in stays connected to the agent's gRPC port, and listens where its registration says.
func TestAProxyThatFollowsItsRegistrationIsMoved(t *testing.T) {
	for id, registration := range map[string]*api.AgentServiceRegistration{
		"gateway": gateway(), sidecarID: withSidecar(onEth0, &api.AgentServiceRegistration{Port: 22000}),
	} {
		t.Run(id, func(t *testing.T) {
			run(t, func(s *site) {
				s.Consul.Register(registration)
				envoy := s.ServeTCP(onEth0 + ":22000")
				if id == sidecarID {
					xds, err := net.Dial("tcp", "127.0.0.1:8502")
					require.NoError(s, err)
					defer xds.Close()
				}
				d := s.StartDaemon(lab.UseEth0)
				require.Zero(s, d.WaitHealthy().Warning("bound_to_address"))
				s.Front.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
					if agent.ServeHTTP(w, r); r.Method == http.MethodPut {
						envoy.Close()
						envoy = s.ServeTCP(s.Consul.Service(id).Address + ":22000")
					}
				})

				d.Reload(lab.UseEth1)

				require.Equal(s, onEth1, d.WaitHealthy().Service(id).Address)
				require.Len(s, s.written(), 1)
			}, withConnect, withXDS)
		})
	}
}

func TestAGatewayThatDoesNotFollowGoesBackAndIsNotTriedAgain(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(gateway())
		s.ServeTCP(onEth0 + ":22000")
		d := s.StartDaemon(lab.UseEth0)

		d.Reload(lab.UseEth1)

		require.Contains(s, d.WaitState("gateway", lab.Held).Reason, "bind_address")
		d.Stop()
		d.Start()
		s.requireWritten(d, "gateway", "gateway")
		require.Equal(s, onEth0, s.Consul.Service("gateway").Address)
	}, withConnect)
}

func TestADeclaredSidecarIsGuardedOnThePortThatTheAgentChose(t *testing.T) {
	run(t, func(s *site) {
		const block = `service { name = "web", port = 8080, connect { sidecar_service {} } }`
		d := s.StartDaemon(lab.UseEth0 + block)
		s.Consul.WaitAddress(sidecarID, onEth0)
		s.ServeTCP(onEth0 + ":21000")

		d.Reload(lab.UseEth1 + block)

		require.Contains(s, d.WaitState(sidecarID, lab.Held).Reason, "bind_address")
		s.requireWritten(d, "web")
	}, withConnect)
}
