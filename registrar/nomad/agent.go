package nomad

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-version"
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

	// Reloads says that a SIGHUP makes it look at its interface afresh.
	Reloads bool `json:"reloads,omitempty"`
	// CIDRs holds the network of each host_network that names one.
	CIDRs map[string]netip.Prefix `json:"cidrs,omitempty"`
	// Servers holds the addresses and names in a client's config, and KnownServers those that it calls now.
	Servers      []string         `json:"-"`
	KnownServers []netip.AddrPort `json:"-"`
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
		Version                   struct{ Version string }
		Client                    struct {
			Drain          *struct{}
			Servers        []string
			ServerJoin     struct{ RetryJoin []string }
			HostNetworks   []struct{ Name, CIDR string }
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
			KnownServers  string `json:"known_servers"`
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
	return API{Settings: settings}.Agent(ctx)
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
	a.readClient(s)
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

// firstToReload is the first version that fingerprints its network again on a SIGHUP.
var firstToReload = version.Must(version.NewVersion("1.11.2"))

func (a *Agent) readClient(s self) {
	client := s.Config.Client
	if v, err := version.NewVersion(s.Config.Version.Version); err == nil {
		a.Reloads = v.GreaterThanOrEqual(firstToReload)
	}
	a.Servers = slices.Concat(client.Servers, client.ServerJoin.RetryJoin)
	for word := range strings.SplitSeq(s.Stats.Client.KnownServers, ",") {
		if server, err := netip.ParseAddrPort(word); err == nil {
			a.KnownServers = append(a.KnownServers, server)
		}
	}
	a.CIDRs = map[string]netip.Prefix{}
	for _, network := range client.HostNetworks {
		if prefix, err := netip.ParsePrefix(network.CIDR); err == nil {
			a.CIDRs[network.Name] = prefix
		}
	}
}

// HeartbeatDue returns when a client that reaches its servers has sent its next heartbeat. It is zero if DownAt is.
func (a Agent) HeartbeatDue() time.Time {
	if a.DownAt.IsZero() {
		return a.DownAt
	}
	return a.DownAt.Add(-heartbeatGrace)
}

// parseAddr takes an address with a port or without. It is zero for a host name.
func parseAddr(text string) netip.Addr {
	if at, err := netip.ParseAddrPort(text); err == nil {
		return at.Addr().Unmap()
	}
	addr, _ := netip.ParseAddr(text)
	return addr.Unmap()
}
