package canremove

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/consul"
)

func (in *inspection) clients(ctx context.Context) error {
	in.dns(time.Now(), func() time.Time { return agentStart(ctx, in.self) })
	return nil
}

// dns blocks while a resolver may still have the address from before a move. This agent's TTLs stand for those of all agents.
// A move that a service's owner has made itself has no known time, and is not waited for.
func (in *inspection) dns(now time.Time, agentStart func() time.Time) {
	if len(in.report.Blockers) > 0 || in.link.Index == 0 || !slices.Contains(in.Status.FormerAddresses, in.Address) {
		return
	}
	// A service with no address of its own moves with the agent.
	servicesTTL, agentTTL, agentSetting := time.Duration(0), in.self.NodeTTL, "node_ttl"
	for _, s := range in.listing.ByID {
		switch ttl := in.self.ServiceTTLs.Of(s.Name()); {
		case !s.InheritsAddress():
			servicesTTL = max(servicesTTL, ttl)
		case ttl > agentTTL:
			agentTTL, agentSetting = ttl, "service_ttl"
		}
	}

	var until time.Time
	var setting string
	for _, move := range in.Status.RecentMoves {
		if move.From == in.Address.String() {
			until, setting = move.Time.Add(servicesTTL), "service_ttl"
		}
	}
	if _, followsBinding := in.binding(in.self.Address); followsBinding && agentTTL > 0 {
		if expiry := agentStart().Add(agentTTL); expiry.After(until) {
			until, setting = expiry, agentSetting
		}
	}
	if left := until.Sub(now); left > 0 {
		in.block(DNS, setting, fmt.Sprintf("clients may still have %s from Consul's DNS, since dns_config.%s has not run out since the move", in.Address, setting),
			fmt.Sprintf("wait %s", (left+time.Second).Truncate(time.Second)))
	}
}

// agentStart returns when the agent took its present address, whoever restarted it. It is zero if its process can't be seen.
func agentStart(ctx context.Context, agent consul.Info) time.Time {
	found, _ := launch.Find(ctx, launch.Consul, agent.GossipPort, launch.Launch{})
	process, err := procfs.NewProc(found.PID)
	if err != nil {
		return time.Time{}
	}
	stat, err := process.Stat()
	if err != nil {
		return time.Time{}
	}
	seconds, _ := stat.StartTime()
	return time.Unix(int64(seconds), 0).Add(catalogLag)
}
