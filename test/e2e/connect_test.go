package e2e

import (
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

const sidecarID = "web-sidecar-proxy"

var withConnect = lab.WithConfig(`
	connect { enabled = true }
	enable_central_service_config = true`)

func withSidecar(address string, sidecar *api.AgentServiceRegistration) *api.AgentServiceRegistration {
	web := service("web", address)
	web.Connect = &api.AgentServiceConnect{SidecarService: sidecar}
	return web
}

// requireSidecarGoesWithItsParent shows that the agent still ties the two.
func (s *site) requireSidecarGoesWithItsParent() {
	s.Helper()
	require.NoError(s, s.Consul.API.Agent().ServiceDeregister("web"))
	require.NotContains(s, s.Consul.Services(), sidecarID)
}

func TestASidecarMovesWithItsParent(t *testing.T) {
	for name, sidecar := range map[string]func(address string) *api.AgentServiceRegistration{
		"all defaults": func(string) *api.AgentServiceRegistration { return &api.AgentServiceRegistration{} },
		"its own port, upstreams and checks": func(address string) *api.AgentServiceRegistration {
			return &api.AgentServiceRegistration{
				Port: 22000, Tags: []string{"mesh"},
				Proxy: &api.AgentServiceConnectProxyConfig{
					LocalServiceAddress: address,
					Config:              map[string]any{"handshake_timeout_ms": 0, "Protocol_X": "tcp"},
					Upstreams:           []api.Upstream{{DestinationName: "db", LocalBindPort: 5432}},
				},
				Checks: api.AgentServiceChecks{
					{Name: "listening", TCP: address + ":22000", Interval: "1h"},
					{Name: "alias", AliasService: "web"},
				},
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *site) {
				s.Consul.Register(withSidecar(fresh, sidecar(fresh)))
				wantServices, wantChecks := s.Consul.Services(), s.definitions()
				require.NoError(s, s.Consul.API.Agent().ServiceDeregister("web"))
				s.Consul.Register(withSidecar(onEth0, sidecar(onEth0)))
				d := s.StartDaemon(lab.UseEth0)

				s.Renumber(onEth0, fresh)

				s.Consul.WaitAddress(sidecarID, fresh)
				s.requireWritten(d, "web")
				require.Equal(s, wantServices, s.Consul.Services())
				require.Equal(s, wantChecks, s.definitions())
				require.Equal(s, lab.Current, d.WaitHealthy().Service(sidecarID).State)
				s.requireSidecarGoesWithItsParent()
			})
		})
	}
}

func TestADeclaredSidecarMovesAndGoesWithItsBlock(t *testing.T) {
	run(t, func(s *site) {
		d := s.StartDaemon(lab.UseEth0 + `service {
		  name = "web"
		  port = 8080
		  connect {
		    sidecar_service {
		      proxy {
		        upstreams {
		          destination_name = "db"
		          local_bind_port  = 5432
		        }
		      }
		    }
		  }
		}`)
		s.Consul.WaitAddress(sidecarID, onEth0)
		before := s.Consul.Service(sidecarID)

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress(sidecarID, fresh)
		s.requireWritten(d, "web", "web")
		require.Equal(s, before.Port, s.Consul.Service(sidecarID).Port)
		require.Equal(s, "db", s.Consul.Service(sidecarID).Proxy.Upstreams[0].DestinationName)
		require.Len(s, s.Consul.Checks(), 2)

		d.Reload(lab.UseEth0)
		s.waitEmpty()
	}, withConnect)
}

func TestCentralDefaultsAreNotFrozenIntoASidecar(t *testing.T) {
	run(t, func(s *site) {
		setDefaults := func(protocol, stats string) {
			s.put("", "/v1/config", map[string]any{"Kind": "service-defaults", "Name": "web", "Protocol": protocol})
			s.put("", "/v1/config", map[string]any{"Kind": "proxy-defaults", "Name": "global", "Config": map[string]any{"stats": stats}})
		}
		waitDefaults := func(protocol, stats string) {
			s.Eventually(func(t require.TestingT) {
				require.Equal(t, map[string]any{"protocol": protocol, "stats": stats}, s.Consul.Service(sidecarID).Proxy.Config)
			})
		}
		setDefaults("http", "on")
		s.Consul.Register(withSidecar(onEth0, &api.AgentServiceRegistration{}))
		waitDefaults("http", "on")
		s.StartDaemon(lab.UseEth0)

		s.Renumber(onEth0, fresh)
		s.Consul.WaitAddress(sidecarID, fresh)

		setDefaults("grpc", "off")
		waitDefaults("grpc", "off")
	}, withConnect)
}

func TestStandAloneProxiesAndGatewaysMove(t *testing.T) {
	run(t, func(s *site) {
		register := func(address string) {
			s.Consul.Register(&api.AgentServiceRegistration{
				Kind: api.ServiceKindConnectProxy, Name: "db-proxy", Address: address, Port: 22000,
				Proxy: &api.AgentServiceConnectProxyConfig{DestinationServiceName: "db", LocalServiceAddress: address, LocalServicePort: 5432},
			}, &api.AgentServiceRegistration{
				Kind: api.ServiceKindMeshGateway, Name: "gateway", Address: address, Port: 8443,
				TaggedAddresses: map[string]api.ServiceAddress{"lan": {Address: address, Port: 8443}, "wan": {Address: "203.0.113.9", Port: 443}},
			})
		}
		register(fresh)
		want := s.Consul.Services()
		register(onEth0)
		d := s.StartDaemon(lab.UseEth0)

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("gateway", fresh)
		s.requireWritten(d, "db-proxy", "gateway")
		require.Equal(s, want, s.Consul.Services())
	}, withConnect)
}

func TestASidecarInMaintenanceMovesAfterAnAgentRestart(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(withSidecar(onEth0, &api.AgentServiceRegistration{}))
		require.NoError(s, s.Consul.API.Agent().EnableServiceMaintenance(sidecarID, "upgrade"))
		s.Consul.Restart()
		d := s.StartDaemon(lab.UseEth0)

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress(sidecarID, fresh)
		s.requireWritten(d, "web")
		require.Len(s, s.Consul.Checks(), 3)
		require.Equal(s, "upgrade", s.Consul.Checks()[api.ServiceMaintPrefix+sidecarID].Notes)
	}, withConnect)
}

func TestASidecarThatInheritsTheNodesAddressGetsOneWithItsParent(t *testing.T) {
	run(t, func(s *site) {
		web := service("web", "")
		web.Connect = &api.AgentServiceConnect{SidecarService: &api.AgentServiceRegistration{}}
		s.Consul.Register(web)
		d := s.StartDaemon(lab.UseEth0)

		d.Reload(lab.UseEth1 + `follow { inherited = true }`)

		s.requireWritten(d, "web")
		require.Equal(s, onEth1, s.Consul.Service(sidecarID).Address)
	}, lab.WithBind(onEth0))
}
