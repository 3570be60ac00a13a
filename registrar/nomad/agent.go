package nomad

import (
	"context"
	"net/netip"
	"strings"
	"time"
)

// heartbeatGrace is how long a server waits for a heartbeat that is late, unless it is told otherwise.
const heartbeatGrace = 10 * time.Second

// An Agent is what this host's Nomad agent says of itself. It holds no secret, and may be stored.
type Agent struct {
	// NodeID is empty unless it is a client.
	NodeID   string `json:"node_id,omitempty"`
	IsServer bool   `json:"is_server,omitempty"`
	// HasPeers says that it is a server, and has or awaits others.
	HasPeers bool `json:"has_peers,omitempty"`
	// Drains says that it stops its allocations when it is shut down.
	Drains bool `json:"drains,omitempty"`
	// Addresses holds those that it binds and advertises, by the key of its config. A dot leads into a block.
	Addresses map[string][]netip.Addr `json:"addresses,omitempty"`
	HTTPPort  uint16                  `json:"http_port,omitempty"`
	// Raft is where a server is known to Raft.
	Raft netip.AddrPort `json:"raft,omitzero"`

	// Consul is where it calls Consul's API, and ConsulTLS says that it uses HTTPS for that.
	Consul    string `json:"-"`
	ConsulTLS bool   `json:"-"`
	// ConsulGRPC is its grpc_address, if it has one.
	ConsulGRPC string `json:"-"`
	// GivesUpOnConsul says that it kills a task whose template can't reach Consul for some minutes.
	GivesUpOnConsul bool `json:"-"`
	// Files holds the config files that it has loaded.
	Files []string `json:"-"`
	// DownAt is when the servers give a client up, unless they hear from it before. It is zero until they have had it register.
	DownAt time.Time `json:"-"`
}

// self is the answer of /v1/agent/self, as far as it is used.
type self struct {
	Config struct {
		BindAddr                  string
		Addresses, AdvertiseAddrs struct{ HTTP, RPC, Serf string }
		Ports                     struct{ HTTP uint16 }
		LeaveOnInt, LeaveOnTerm   bool
		Files                     []string
		Consul                    consulBlock // up to Nomad 1.6
		Consuls                   []consulBlock
		Client                    struct {
			Drain          *struct{}
			TemplateConfig struct{ ConsulRetry struct{ Attempts int } }
		}
		Server struct {
			Enabled         bool
			BootstrapExpect int
		}
	}
	Stats struct {
		Client struct {
			NodeID        string `json:"node_id"`
			LastHeartbeat string `json:"last_heartbeat"`
			HeartbeatTTL  string `json:"heartbeat_ttl"`
		}
		Raft struct {
			Peers string `json:"num_peers"`
		}
		Serf struct{ Members string }
	}
}

type consulBlock struct {
	Name, Addr, GRPCAddr string
	EnableSSL            bool
}

// ReadAgent asks the agent alone, which answers even while it is cut off from its servers.
func ReadAgent(ctx context.Context, settings Settings) (Agent, error) {
	c, err := newClient(settings)
	if err != nil {
		return Agent{}, err
	}
	defer c.api.Close()
	return c.agent(ctx)
}

func (c client) agent(ctx context.Context) (Agent, error) {
	var s self
	if err := c.get(ctx, "/v1/agent/self", "", &s); err != nil {
		return Agent{}, err
	}
	conf, stats := s.Config, s.Stats
	a := Agent{
		NodeID: stats.Client.NodeID, IsServer: conf.Server.Enabled, Drains: conf.Client.Drain != nil && (conf.LeaveOnInt || conf.LeaveOnTerm),
		Addresses: map[string][]netip.Addr{}, HTTPPort: conf.Ports.HTTP, Files: conf.Files,
	}
	for _, block := range conf.Consuls {
		if block.Name == "default" {
			conf.Consul = block
		}
	}
	a.Consul, a.ConsulTLS = conf.Consul.Addr, conf.Consul.EnableSSL || strings.HasPrefix(conf.Consul.Addr, "https://")
	a.ConsulGRPC, a.GivesUpOnConsul = conf.Consul.GRPCAddr, conf.Client.TemplateConfig.ConsulRetry.Attempts > 0

	words := map[string]string{"bind_addr": conf.BindAddr, "addresses.http": conf.Addresses.HTTP, "advertise.http": conf.AdvertiseAddrs.HTTP}
	if a.IsServer {
		words["addresses.rpc"], words["advertise.rpc"] = conf.Addresses.RPC, conf.AdvertiseAddrs.RPC
		words["addresses.serf"], words["advertise.serf"] = conf.Addresses.Serf, conf.AdvertiseAddrs.Serf
		a.Raft, _ = netip.ParseAddrPort(conf.AdvertiseAddrs.RPC) // a host name needs no move
		a.HasPeers = conf.Server.BootstrapExpect > 1 || stats.Raft.Peers != "0" || stats.Serf.Members != "1"
	}
	for key, text := range words {
		for word := range strings.FieldsSeq(text) {
			if addr := parseAddr(word); addr.IsGlobalUnicast() {
				a.Addresses[key] = append(a.Addresses[key], addr)
			}
		}
	}

	silence, _ := time.ParseDuration(stats.Client.LastHeartbeat)
	if ttl, _ := time.ParseDuration(stats.Client.HeartbeatTTL); ttl > 0 {
		a.DownAt = time.Now().Add(ttl + heartbeatGrace - silence)
	}
	return a, nil
}

// parseAddr takes an address with a port or without. It is zero for a host name.
func parseAddr(text string) netip.Addr {
	if at, err := netip.ParseAddrPort(text); err == nil {
		return at.Addr().Unmap()
	}
	addr, _ := netip.ParseAddr(text)
	return addr.Unmap()
}
