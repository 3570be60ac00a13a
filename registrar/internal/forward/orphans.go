package forward

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/internal/nft"
	"github.com/readdress/readdress/registrar/services/follow"
)

// orphans stands for the unknown service of the forwards that the kernel has and no record does, as when a
// record was damaged. They stay until the agent has been heard from, and then go to the services that need them.
const orphans = "kernel:(unknown)"

// forwardsOf returns those that a service has had, or may have had.
func forwardsOf(id string, outcomes map[string]Outcome) []follow.Forward {
	return slices.Concat(outcomes[id].Forwards, outcomes[orphans].Forwards)
}

// recoverFromKernel rebuilds what a record would have said. HasServices says that f.services comes from the agent.
func (f *Forwarder) recoverFromKernel(ctx context.Context, host binder.Host, hasServices bool) {
	rules, err := nft.Forwards()
	f.hasRecovered = err == nil

	var m Memory
	known := f.inForce()
	for _, rule := range rules {
		forward := follow.Forward{Protocol: rule.Protocol, From: rule.From, Home: rule.To, To: rule.To}
		f.rewrites = f.rewrites || rule.Rewritten
		if _, isKnown := known[forward.Port()]; isKnown || !f.settings.Enabled {
			continue
		}
		// A crash between a change of the rules and its record leaves new forwards beside known ones to the same workload.
		if home := homeOf(rule, known); home.IsValid() {
			forward.Home = home
		} else if !host.History.Knows(rule.To.Addr()) { // it leads to a container, and the kernel does not say where that was published
			forward.Home = netip.AddrPortFrom(lastLeft(host, rule.From.Addr()), rule.From.Port())
			nft.Answers(ctx, rule.To) // so that the container has been heard from
			f.targets[follow.Port{Protocol: rule.Protocol, At: forward.Home}], _ = containerAt(host.Network, rule.To)
		}
		m.Forwards = append(m.Forwards, forward)
	}
	if m.IsZero() {
		return
	}
	f.outcomes[orphans] = Outcome{Memory: m}
	if !hasServices {
		f.services = append(f.services, m.service(orphans))
		slices.SortFunc(f.services, func(a, b Service) int { return cmp.Compare(a.ID, b.ID) })
	}
}

// homeOf returns that of a known forward which leads where the rule does, or zero.
func homeOf(rule nft.Rule, known map[follow.Port]follow.Forward) netip.AddrPort {
	for _, forward := range known {
		if forward.Protocol == rule.Protocol && forward.To == rule.To {
			return forward.Home
		}
	}
	return netip.AddrPort{}
}

// lastLeft returns the former address of like's family that was taken last.
func lastLeft(host binder.Host, like netip.Addr) (last netip.Addr) {
	for _, addr := range host.Former() {
		if addr.Is4() == like.Is4() && addr != like && !host.Entry(addr).TakenAt.Before(host.Entry(last).TakenAt) {
			last = addr
		}
	}
	return last
}
