package canremove

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/readdress/readdress/registrar/consul"
)

func (in *inspection) agent() {
	agent := in.self
	for _, at := range agent.Listeners {
		if at.Addr() == in.Address {
			in.explained[at.Port()] = true
		}
	}
	if settings := mainKeys(agent.KeysOf(in.Address)); settings != "" {
		in.agentCure = in.cureAgent(agent, settings)
		in.block(Agent, in.self.Node, fmt.Sprintf("the Consul agent has %s as its %s, and can change that only by a restart", in.Address, settings), in.agentCure)
	}
	if places := in.mentions(nil, agent.Meta); places != "" {
		in.warn(Agent, in.self.Node, fmt.Sprintf("%s is in the node's %s", in.Address, places), "change node_meta in Consul's configuration, and run `consul reload`")
	}
}

// mainKeys leaves out each key that defaults to another in the list.
func mainKeys(keys []consul.Key) string {
	var names []string
	for _, key := range keys {
		if !slices.Contains(keys, key.Default()) {
			names = append(names, string(key))
		}
	}
	return strings.Join(names, ", ")
}

func (in *inspection) cureAgent(agent consul.Info, settings string) string {
	byHand := "put the new address in Consul's configuration (" + settings + "), and restart Consul"
	name, isBound := in.binding(in.Address)
	switch {
	case !in.Config.Agent.Enabled, !isBound && !slices.Contains(in.Status.FormerAddresses, in.Address):
		return byHand
	case agent.HasPeers && !in.Config.Agent.AllowServer:
		return "set agent.allow_server = true, and run `readdress reload` and `readdress move-agent`"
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
		node, err := in.Consul.Node(ctx, in.self.Node)
		if err != nil {
			return fmt.Errorf("can't tell whether clients are still sent to %s, since Consul's catalog can't be read: %w", in.Address, err)
		}
		if blockers := in.inCatalog(node); len(blockers) == 0 || time.Since(began) > catalogLag {
			in.report.Blockers = append(in.report.Blockers, blockers...)
			return nil
		}
	}
}

func (in *inspection) inCatalog(node consul.Node) (blockers []Item) {
	reason := fmt.Sprintf("Consul's catalog still has it on %s, although the agent does not", in.Address)
	const cure = "wait for the agent to sync, or restart it; if that does not help, its log has the cause"
	if node.Address == in.Address {
		blockers = append(blockers, Item{Agent, in.self.Node, reason, cure})
	}
	for _, id := range slices.Sorted(maps.Keys(node.Services)) {
		if addr, _ := netip.ParseAddr(node.Services[id]); addr.Unmap() == in.Address {
			blockers = append(blockers, Item{Service, id, reason, cure})
		}
	}
	return blockers
}
