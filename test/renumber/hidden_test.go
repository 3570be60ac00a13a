package renumber

import (
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
	"github.com/readdress/readdress/test/internal/nomadlab"
)

// These need the old address although no registration's Address has it.

func TestAnAddressThatNoMoveRewritesBlocks(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", oldAddress+"/24")
		h.AddLink("eth1", newAddress+"/24")
		consul := h.StartConsul(lab.WithConfig("enable_script_checks = true\nconnect { enabled = true }"))
		d := h.StartDaemon(onEth1)
		register := func(address string) {
			script := api.AgentServiceCheck{Args: []string{"sh", "-c", ": curl -sf http://" + address + ":8082/"}, Interval: "1h"}
			withProxy := func(name string, proxy api.AgentServiceConnectProxyConfig) *api.AgentServiceRegistration {
				sidecar := &api.AgentServiceRegistration{Proxy: &proxy}
				return &api.AgentServiceRegistration{Name: name, Address: newAddress, Port: 80, Connect: &api.AgentServiceConnect{SidecarService: sidecar}}
			}
			consul.Register(
				&api.AgentServiceRegistration{Name: "scripted", Address: newAddress, Check: &script},
				withProxy("bound", api.AgentServiceConnectProxyConfig{Config: map[string]any{"bind_address": address}}),
				withProxy("calling", api.AgentServiceConnectProxyConfig{Upstreams: []api.Upstream{{DestinationName: "db", LocalBindAddress: address, LocalBindPort: 5432}}}),
			)
			require.NoError(h, consul.API.Agent().CheckRegister(&api.AgentCheckRegistration{Name: "node", AgentServiceCheck: script}))
			h.WriteFile(consul.ConfigDir+"/file.hcl", fmt.Sprintf(`check { id = "file" name = "file" args = ["true", %q] interval = "1h" }`, address))
			consul.Reload()
		}

		register(oldAddress)
		blockers := waitBlockers(h, d, oldAddress, "service scripted", "service bound", "service calling", "check node", "check file")
		assert.Contains(h, blockers.named("service scripted").Reason, "in its Check[service:scripted].Args")
		assert.Contains(h, blockers.named("service bound").Reason, "Proxy.Config[bind_address]")
		assert.Contains(h, blockers.named("service calling").Reason, "Proxy.Upstreams[db:5432].LocalBindAddress")

		register(oldAddress + "0")
		waitBlockers(h, d, oldAddress)
	})
}

func TestARouteThatTheAgentWouldNotUseDoesNotCount(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c := h.StartCluster()
		m := addMember(c, 1)
		m.eth1.Add(m.next + "/24")
		m.Root("ip", "route", "add", "default", "via", "10.2.0.1", "table", "100")
		m.Root("ip", "rule", "add", "from", m.next, "table", "100")
		m.restartAgent(lab.Wildcard(m.next))
		m.daemon = m.StartDaemon(onEth1)

		waitBlockers(m.Host, m.daemon, m.old, "route to "+lab.ServerAddress)

		m.Root("ip", "rule", "add", "to", "10.9.0.0/16", "table", "100")
		waitBlockers(m.Host, m.daemon, m.old)
		m.Root("ip", "address", "del", m.old+"/24", "dev", "eth0")
		m.Root("ip", "route", "get", lab.ServerAddress) // the kernel agrees
	})
}

func TestClientsMayHaveTheAddressFromDNSUntilItsTTLRunsOut(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		const ttl = 8 * time.Second
		c := h.StartCluster()
		m := addMember(c, 1)
		m.addNext()
		m.restartAgent(lab.Wildcard(m.next) + fmt.Sprintf(`dns_config { service_ttl { "app*" = %q "*" = "1h" } }`, ttl))
		m.agent.Register(service(m.serviceName, m.old, 8080))
		m.daemon = m.StartDaemon(onEth0)

		began := time.Now()
		m.daemon.Reload(onEth1)

		waitBlockers(m.Host, m.daemon, m.old)
		assert.Greater(h, time.Since(began), ttl)

		m.restartAgent(lab.Wildcard(m.next) + `dns_config { node_ttl = "1h" }`)
		assert.Regexp(h, `^wait (59m|1h)`, waitBlockers(m.Host, m.daemon, m.old, "dns node_ttl")[0].Cure)
	})
}

func TestNomadsServerAndHostNetworksAreSeen(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", oldAddress+"/24")
		h.AddLink("eth1", newAddress+"/24")
		h.StartConsul()
		nomadlab.Start(h, nomadlab.Config{
			Version: nomadlab.V1_6, Interface: "eth1", Consul: lab.ConsulHTTP, OneBox: true,
			HCL: fmt.Sprintf(`client { host_network "old" { interface = "eth0" } }  addresses { rpc = "0.0.0.0" }  advertise { rpc = %q }`, oldAddress),
		})

		v := canRemove(h, h.NewDaemon(onEth1+"nomad {}"), oldAddress)

		assert.Contains(h, v.Warnings.named("nomad host_network old").Reason, "Nomad still gives "+oldAddress)
		assert.Contains(h, v.Blockers.named("nomad server").Cure, "set nomad.move = true")
	})
}
