package consul

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// Info is what an agent says of itself. It holds no secret, and may be stored.
type Info struct {
	Version string `json:"version"`
	Node    string `json:"node"`
	// Address is the one that the agent advertises to the cluster.
	Address netip.Addr `json:"address"`
	// Addresses holds those that are in effect under each of Consul's keys, wherever they were set.
	Addresses map[Key][]netip.Addr `json:"addresses"`
	// Listeners holds the sockets of its APIs, of gossip, and of a server's RPC.
	Listeners  []netip.AddrPort `json:"listeners"`
	GossipPort uint16           `json:"gossip_port"`
	// WANPort is that of a server's gossip with other datacenters, and RPCPort the one that agents call it on.
	WANPort uint16 `json:"wan_port,omitempty"`
	RPCPort uint16 `json:"rpc_port,omitempty"`
	// RetryJoin holds the addresses, names and cloud queries by which it finds the cluster. Consul hides a query's secrets.
	RetryJoin []string `json:"retry_join,omitempty"`

	IsServer bool `json:"is_server,omitempty"`
	// HasPeers says that Raft has other members, or that bootstrap_expect waits for some.
	HasPeers bool `json:"has_peers,omitempty"`
	// LeavesOnTerm and LeavesOnInt say which signals make it say goodbye to the cluster.
	LeavesOnTerm bool `json:"leaves_on_term,omitempty"`
	LeavesOnInt  bool `json:"leaves_on_int,omitempty"`
	ACLs         bool `json:"acls,omitempty"`
	// StoresTokens says that tokens which are set through the API go into the data_dir, and are loaded from there.
	StoresTokens bool `json:"stores_tokens,omitempty"`
	// StartNeedsServer says that it opens no port before a server has given it a certificate, as with auto_encrypt.
	StartNeedsServer bool `json:"start_needs_server,omitempty"`

	Datacenter            string            `json:"-"`
	Status                MemberStatus      `json:"-"`
	Meta, TaggedAddresses map[string]string `json:"-"`
	// Members and WANMembers count those that gossip knows, itself too.
	Members, WANMembers int `json:"-"`
	// DataDir is empty on an agent that stores nothing.
	DataDir string `json:"data_dir,omitempty"`
	// GRPCPorts are those on which Envoy gets its configuration.
	GRPCPorts []uint16 `json:"-"`
	// NodeTTL and ServiceTTLs say how long its DNS answers may be kept.
	NodeTTL     time.Duration `json:"-"`
	ServiceTTLs ServiceTTLs   `json:"-"`
}

// ServiceTTLs is Consul's dns_config.service_ttl: by a service's name, or by the beginning of one and "*".
type ServiceTTLs map[string]time.Duration

// Of returns the TTL of the name itself, or else of its longest beginning.
func (t ServiceTTLs) Of(name string) time.Duration {
	if ttl, isNamed := t[name]; isNamed {
		return ttl
	}
	for end := len(name); end >= 0; end-- {
		if ttl, matches := t[name[:end]+"*"]; matches {
			return ttl
		}
	}
	return 0
}

// A Key is a setting of Consul's that holds addresses. A dot leads into a block.
type Key string

// The keys.
const (
	AdvertiseAddr        Key = "advertise_addr"
	AdvertiseAddrIPv4    Key = "advertise_addr_ipv4"
	AdvertiseAddrIPv6    Key = "advertise_addr_ipv6"
	AdvertiseAddrWAN     Key = "advertise_addr_wan"
	AdvertiseAddrWANIPv4 Key = "advertise_addr_wan_ipv4"
	AdvertiseAddrWANIPv6 Key = "advertise_addr_wan_ipv6"
	BindAddr             Key = "bind_addr"
	SerfLAN              Key = "serf_lan"
	SerfWAN              Key = "serf_wan"
	ClientAddr           Key = "client_addr"
	AddressesDNS         Key = "addresses.dns"
	AddressesHTTP        Key = "addresses.http"
	AddressesHTTPS       Key = "addresses.https"
	AddressesGRPC        Key = "addresses.grpc"
	AddressesGRPCTLS     Key = "addresses.grpc_tls"
)

// Default returns the key whose addresses k takes if it is not set, or "".
func (k Key) Default() Key {
	switch {
	case k == SerfLAN || k == SerfWAN:
		return BindAddr
	case k == AdvertiseAddrWANIPv4 || k == AdvertiseAddrWANIPv6:
		return AdvertiseAddrWAN
	case strings.HasPrefix(string(k), "advertise_addr_"):
		return AdvertiseAddr
	case strings.HasPrefix(string(k), "addresses."):
		return ClientAddr
	}
	return ""
}

// AddressOf returns the address under a key that holds one, or zero.
func (i Info) AddressOf(key Key) netip.Addr {
	if addrs := i.Addresses[key]; len(addrs) > 0 {
		return addrs[0]
	}
	return netip.Addr{}
}

// KeysOf returns the keys that have addr, in order.
func (i Info) KeysOf(addr netip.Addr) []Key {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(i.Addresses)), func(key Key) bool { return !slices.Contains(i.Addresses[key], addr) })
}

// A MemberStatus is how gossip sees an agent.
type MemberStatus int

// These are serf's own numbers.
const (
	Alive MemberStatus = iota + 1
	Leaving
	Left
	Failed
)

func (s MemberStatus) String() string {
	return map[MemberStatus]string{Alive: "alive", Leaving: "leaving", Left: "left", Failed: "failed"}[s]
}

// self is the answer of /v1/agent/self, as far as it is used.
type self struct {
	Config struct {
		Version, NodeName, Datacenter string
		Server                        bool
	}
	Member api.AgentMember
	Meta   map[string]string
	Stats  struct {
		Raft struct {
			Members string `json:"latest_configuration"`
		}
		LAN serfStats `json:"serf_lan"`
		WAN serfStats `json:"serf_wan"`
	}
	DebugConfig struct {
		BootstrapExpect                                                           int
		DataDir                                                                   string
		BindAddr, SerfBindAddrLAN, SerfBindAddrWAN, RPCBindAddr, AdvertiseAddrWAN string
		ClientAddrs, DNSAddrs, HTTPAddrs, HTTPSAddrs, GRPCAddrs, GRPCTLSAddrs     []string
		TaggedAddresses                                                           map[string]string
		RetryJoinLAN                                                              []string
		LeaveOnTerm, SkipLeaveOnInt                                               bool
		GRPCPort, GRPCTLSPort                                                     int
		DNSNodeTTL                                                                string
		DNSServiceTTL                                                             map[string]string
		HTTPMaxConnsPerClient                                                     int64

		AutoEncryptTLS            bool
		AutoConfig                struct{ Enabled bool }
		ACLsEnabled               bool
		ACLEnableTokenPersistence bool // up to Consul 1.8
		ACLTokens                 struct{ EnablePersistence bool }
	}
}

type serfStats struct {
	Members int `json:"members,string"`
}

// Self needs agent:read.
func (c *Client) Self(ctx context.Context) (Info, error) {
	var answer self
	err := c.read(ctx, "/v1/agent/self", "", &answer)
	if err == nil || IsDenied(err) {
		c.shared.limit.Store(answer.DebugConfig.HTTPMaxConnsPerClient)
	}
	if err != nil {
		return Info{}, err
	}
	return answer.info(), nil
}

func (s self) info() Info {
	config := s.DebugConfig
	info := Info{
		Version: s.Config.Version, Node: s.Config.NodeName, IsServer: s.Config.Server, Meta: s.Meta, DataDir: config.DataDir,
		Address: definition.ParseAddr(s.Member.Addr), GossipPort: s.Member.Port, Status: MemberStatus(s.Member.Status),
		RetryJoin: config.RetryJoinLAN, LeavesOnTerm: config.LeaveOnTerm, LeavesOnInt: !config.SkipLeaveOnInt,
		ACLs: config.ACLsEnabled, StoresTokens: config.ACLEnableTokenPersistence || config.ACLTokens.EnablePersistence,
		HasPeers: s.Config.Server && (config.BootstrapExpect > 1 || strings.Count(s.Stats.Raft.Members, "Address:") != 1),
		Members:  s.Stats.LAN.Members, WANMembers: s.Stats.WAN.Members,
		Addresses: map[Key][]netip.Addr{}, ServiceTTLs: ServiceTTLs{}, TaggedAddresses: config.TaggedAddresses,
		Datacenter: s.Config.Datacenter, StartNeedsServer: config.AutoEncryptTLS || config.AutoConfig.Enabled,
	}
	info.NodeTTL, _ = time.ParseDuration(config.DNSNodeTTL) // the agent has spelled these itself
	for name, ttl := range config.DNSServiceTTL {
		info.ServiceTTLs[name], _ = time.ParseDuration(ttl)
	}
	for _, port := range []int{config.GRPCPort, config.GRPCTLSPort} {
		if port > 0 {
			info.GRPCPorts = append(info.GRPCPorts, uint16(port))
		}
	}

	tagged := config.TaggedAddresses
	for key, values := range map[Key][]string{
		AdvertiseAddr: {s.Member.Addr}, AdvertiseAddrIPv4: {tagged["lan_ipv4"]}, AdvertiseAddrIPv6: {tagged["lan_ipv6"]},
		AdvertiseAddrWAN: {config.AdvertiseAddrWAN}, AdvertiseAddrWANIPv4: {tagged["wan_ipv4"]}, AdvertiseAddrWANIPv6: {tagged["wan_ipv6"]},
		BindAddr: {config.BindAddr}, SerfLAN: {config.SerfBindAddrLAN}, SerfWAN: {config.SerfBindAddrWAN},
		ClientAddr: config.ClientAddrs, AddressesDNS: config.DNSAddrs, AddressesHTTP: config.HTTPAddrs, AddressesHTTPS: config.HTTPSAddrs,
		AddressesGRPC: config.GRPCAddrs, AddressesGRPCTLS: config.GRPCTLSAddrs,
	} {
		for _, value := range values {
			// DNS is listed for TCP and for UDP.
			if addr := parseEndpoint(value).Addr(); addr.IsValid() && !slices.Contains(info.Addresses[key], addr) {
				info.Addresses[key] = append(info.Addresses[key], addr)
			}
		}
	}

	sockets := slices.Concat(config.DNSAddrs, config.HTTPAddrs, config.HTTPSAddrs, config.GRPCAddrs, config.GRPCTLSAddrs, []string{config.SerfBindAddrLAN})
	if info.IsServer {
		sockets = append(sockets, config.SerfBindAddrWAN, config.RPCBindAddr)
		info.WANPort, info.RPCPort = parseEndpoint(config.SerfBindAddrWAN).Port(), parseEndpoint(config.RPCBindAddr).Port()
	}
	for _, socket := range sockets {
		if at := parseEndpoint(socket); at.IsValid() && !slices.Contains(info.Listeners, at) {
			info.Listeners = append(info.Listeners, at)
		}
	}
	return info
}

// parseEndpoint reads "tcp://10.0.0.1:8500", and "10.0.0.1" as port 0. It gives zero for anything else, such as a unix socket.
func parseEndpoint(text string) netip.AddrPort {
	_, endpoint, isURL := strings.Cut(text, "://")
	if !isURL {
		return netip.AddrPortFrom(definition.ParseAddr(text), 0)
	}
	at, _ := netip.ParseAddrPort(endpoint)
	return netip.AddrPortFrom(at.Addr().Unmap(), at.Port())
}
