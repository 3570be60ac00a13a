package removal

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
)

// agentSelf is the part of /v1/agent/self that has the agent's addresses.
type agentSelf struct {
	Config struct {
		NodeName string
		Server   bool
	}
	Member      struct{ Addr string }
	Meta        map[string]string
	DebugConfig struct {
		AdvertiseAddrWAN, BindAddr, SerfBindAddrLAN, SerfBindAddrWAN, RPCBindAddr string
		HTTPAddrs, HTTPSAddrs, DNSAddrs, GRPCAddrs, GRPCTLSAddrs                  []string
		TaggedAddresses                                                           map[string]string
	}
}

func (in *inspection) agent(ctx context.Context) error {
	var self agentSelf
	if _, err := in.Consul.Raw().Query("/v1/agent/self", &self, new(api.QueryOptions).WithContext(ctx)); err != nil {
		return fmt.Errorf("asking the Consul agent for its addresses: %w", err)
	}
	c := self.DebugConfig
	in.nodeName = self.Config.NodeName
	var settings []string
	for _, setting := range []struct {
		name   string
		values []string
	}{
		{"advertise_addr", []string{self.Member.Addr}},
		{"advertise_addr_wan", []string{c.AdvertiseAddrWAN}},
		{"advertise_addr_ipv4", []string{c.TaggedAddresses["lan_ipv4"], c.TaggedAddresses["wan_ipv4"]}},
		{"advertise_addr_ipv6", []string{c.TaggedAddresses["lan_ipv6"], c.TaggedAddresses["wan_ipv6"]}},
		{"bind_addr", []string{c.BindAddr, c.SerfBindAddrLAN, c.SerfBindAddrWAN, c.RPCBindAddr}},
		{"client_addr", slices.Concat(c.HTTPAddrs, c.HTTPSAddrs, c.DNSAddrs, c.GRPCAddrs, c.GRPCTLSAddrs)},
	} {
		isCopy := strings.HasPrefix(setting.name, "advertise_addr_") && slices.Contains(settings, "advertise_addr") // its default
		if !isCopy && slices.ContainsFunc(setting.values, in.isIn) {
			settings = append(settings, setting.name)
		}
		for _, value := range setting.values {
			_, socket, _ := strings.Cut(value, "://")
			if at, err := netip.ParseAddrPort(socket); err == nil && at.Addr() == in.Address {
				in.explained[at.Port()] = true
			}
		}
	}
	if len(settings) > 0 {
		list := strings.Join(settings, ", ")
		in.agentCure = in.cureAgent(self, list)
		in.block(Agent, in.nodeName, fmt.Sprintf("the Consul agent has %s as its %s, and can change that only by a restart", in.Address, list), in.agentCure)
	}
	if places := in.mentions(nil, self.Meta); places != "" {
		in.warn(Agent, in.nodeName, fmt.Sprintf("%s is in the node's %s", in.Address, places), "change node_meta in Consul's configuration, and run `consul reload`")
	}
	return nil
}

func (in *inspection) cureAgent(self agentSelf, settings string) string {
	byHand := "put the new address in Consul's configuration (" + settings + "), and restart Consul"
	name, isBound := in.binding()
	switch {
	case self.Config.Server:
		return byHand + "; it is a server, so do one server at a time"
	case !in.isIn(self.Member.Addr):
		return byHand
	case in.Config.Agent == nil:
		return byHand + "; or add an agent block to readdress's configuration, reload, and run `readdress move-agent`"
	case isBound:
		return in.bindingCure(name) + ", then `readdress move-agent`"
	default:
		return "run `readdress move-agent`"
	}
}

// catalogLag is how long the catalog may take to hear of what the agent has.
const catalogLag = 3 * time.Second

// catalog has the last word, since clients go by it and not by the agent. With a blocker in hand it is not asked:
// the agent may be cut off from the servers, and that blocker is the answer.
func (in *inspection) catalog(ctx context.Context) error {
	if len(in.report.Blockers) > 0 {
		return nil
	}
	for began := time.Now(); ; time.Sleep(catalogLag / 30) {
		node, _, err := in.Consul.Catalog().Node(in.nodeName, (&api.QueryOptions{AllowStale: true}).WithContext(ctx))
		if err != nil {
			return fmt.Errorf("can't tell whether clients are still sent to %s, since Consul's catalog can't be read: %w", in.Address, err)
		}
		if blockers := in.inCatalog(node); len(blockers) == 0 || time.Since(began) > catalogLag {
			in.report.Blockers = append(in.report.Blockers, blockers...)
			return nil
		}
	}
}

func (in *inspection) inCatalog(node *api.CatalogNode) (blockers []Item) {
	if node == nil || node.Node == nil {
		return nil
	}
	reason := fmt.Sprintf("Consul's catalog still has it on %s, although the agent does not", in.Address)
	const cure = "wait for the agent to sync, or restart it; if that does not help, its log has the cause"
	if in.isIn(node.Node.Address) {
		blockers = append(blockers, Item{Agent, in.nodeName, reason, cure})
	}
	for _, id := range slices.Sorted(maps.Keys(node.Services)) {
		if addr, _ := netip.ParseAddr(node.Services[id].Address); addr.Unmap() == in.Address {
			blockers = append(blockers, Item{Service, id, reason, cure})
		}
	}
	return blockers
}
