package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/follow"
)

// Instances returns the agent's services as they are once a result is written, and the node is on an address.
func (in *Input) Instances(result Result, node netip.Addr, probe follow.Probe) consul.Instances {
	checks := map[string][]consul.Check{}
	for _, c := range in.Agent.AllChecks {
		checks[c.ServiceID] = append(checks[c.ServiceID], c)
	}
	nodeHealth := passing
	for _, c := range in.Agent.Checks[""] {
		nodeHealth = worse(nodeHealth, in.healthOf(CheckKey(c.CheckID), c))
	}

	all := consul.Instances{NodeChecks: checks[""]}
	for _, d := range result.Decisions {
		s, health := d.service, nodeHealth
		if !s.exists || d.Key.IsCheck() {
			continue
		}
		for i, part := range s.live.Parts() { // a sidecar is no healthier than its parent
			for _, c := range in.Agent.Checks[part.ID] {
				health = worse(health, in.healthOf(d.Key, c))
			}
			part.Sidecar, part.Token = nil, s.have.Token
			if i > 0 && s.have.Sidecar != nil {
				part.Token = s.have.Sidecar.Token
			}
			moved := part.MovedLike(s.have, d.action.want)
			isCutOff := d.action.guard.Silent.IsValid() || in.Host.IsLost(addressOf(moved, node))
			all.List = append(all.List, consul.Instance{
				Service: moved, Checks: checks[part.ID], Health: health, IsMoved: moved.Address() == part.Address(),
				IsCutOff:        isCutOff || in.isLeftBehind(moved, node, probe),
				MayFailLate:     i > 0 && d.action.mayWrite && in.mayBeReset(s.tracked),
				IsOnLostAddress: in.Host.IsLost(addressOf(part, in.Agent.Info.Address)),
			})
		}
	}
	return all
}

// healthOf goes by what a check was before the change, until it has run where it belongs.
func (in *Input) healthOf(k Key, live consul.Check) string {
	if before := in.Memory[k].Record.Checks[live.CheckID].Status; live.Type == "alias" && in.mayMislead(live) {
		return cmp.Or(before, live.Status)
	}
	return cmp.Or(in.StatusBefore(k, live), live.Status)
}

// mayMislead reports an alias that may be critical only because the check that it repeats has yet to run.
func (in *Input) mayMislead(alias consul.Check) bool {
	if in.isSidecar(in.Agent.Services[alias.ServiceID]) {
		return true
	}
	for _, c := range in.Agent.AllChecks {
		if !in.hasRun(c) {
			return true
		}
	}
	return false
}

func worse(a, b string) string {
	if a == critical || b == passing {
		return a
	}
	return b
}

func addressOf(s definition.Service, node netip.Addr) netip.Addr {
	if s.InheritsAddress() {
		return node
	}
	return definition.ParseAddr(s.Address())
}

// isLeftBehind reports a service with no address of its own, whose workload does not answer where the node is going.
func (in *Input) isLeftBehind(s definition.Service, node netip.Addr, probe follow.Probe) bool {
	if !s.InheritsAddress() || node == in.Agent.Info.Address {
		return false
	}
	address := s.Fields()[0]
	return slices.ContainsFunc(address.Ports(), func(port uint16) bool {
		return follow.ServesAny(probe, address.Protocols, netip.AddrPortFrom(node, port)) == follow.No
	})
}
