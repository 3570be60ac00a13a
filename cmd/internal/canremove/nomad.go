package canremove

import (
	"fmt"
	"maps"
	"slices"

	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/registrar/nomad"
	"github.com/readdress/readdress/registrar/problem"
)

func (in *inspection) nomad() {
	node := in.Nomad
	if in.Config.Nomad == nil {
		in.warn(Source, "nomad", `Nomad was not asked, so services with provider = "nomad" and transparent proxies are not listed`,
			"if this host runs Nomad jobs, add a nomad block to readdress's configuration")
		return
	}
	if slices.Contains(in.NomadAgent.Addresses["advertise.rpc"], in.Address) || slices.Contains(in.NomadAgent.Addresses["addresses.rpc"], in.Address) {
		in.block(Nomad, "server", fmt.Sprintf("Nomad's server is on %s, and without that would give up its clients and their allocations", in.Address), in.cureNomad())
	}
	for _, name := range slices.Sorted(maps.Keys(node.Networks)) {
		reason := fmt.Sprintf("Nomad still gives %s to new allocations, which can't bind it once it is gone", in.Address)
		switch {
		case node.Networks[name] != in.Address:
		case name != nomad.DefaultNetwork:
			in.warn(Nomad, "host_network "+name, reason, "put the new interface or network in that block of Nomad's config, and restart Nomad")
		case in.Config.Nomad.Move && !in.nomadObstacle().Exists() && in.hasSuccessorOnLink():
			in.warn(Nomad, "network_interface", reason, "nothing: readdress moves Nomad once the address has gone")
		default:
			in.warn(Nomad, "network_interface", reason, in.cureNomad())
		}
	}
	if node.Advertised == in.Address {
		in.warn(Nomad, "advertise", fmt.Sprintf("Nomad's client advertises its API on %s", in.Address), in.cureNomad())
	}
	for _, a := range node.Allocations {
		if reason := a.Needs(in.Address); reason != "" {
			in.block(Allocation, a.ID, reason, node.Replacement(a, in.Address))
		} else if !a.HasServices && slices.Contains(a.Addresses, in.Address) {
			in.warn(Allocation, a.ID, fmt.Sprintf("the job %s has ports on %s, and no service that tells whether they answer elsewhere", a.Job, in.Address),
				node.Replacement(a, in.Address))
		}
	}
}

// nomadObstacle returns what `status` says would keep Nomad from being moved, if anything.
func (in *inspection) nomadObstacle() problem.Problem {
	list := slices.Concat(in.Status.Problems, in.Status.Warnings)
	if at := slices.IndexFunc(list, func(p problem.Problem) bool { return p.HasCodeOf(problem.NomadNotMoved) }); at >= 0 {
		return list[at]
	}
	return problem.Problem{}
}

// hasSuccessorOnLink reports a binding that has moved within the address's link. Nomad takes that link's first address at each start.
func (in *inspection) hasSuccessorOnLink() bool {
	return slices.ContainsFunc(in.Status.Bindings, func(b control.Binding) bool {
		return b.Interface == in.link.Name && !slices.Contains(b.Addresses, in.Address)
	})
}

// cureNomad says how to get Nomad's agent off the address.
func (in *inspection) cureNomad() string {
	name, isBound := in.binding(in.Address)
	switch {
	case !in.Config.Nomad.Move && !in.NomadAgent.HasPeers && !in.NomadAgent.Drains:
		return "set nomad.move = true, and run `readdress reload` and `readdress move-agent`"
	case in.nomadObstacle().Exists():
		return in.nomadObstacle().Cure
	case isBound:
		return in.bindingCure(name) + ", then `readdress move-agent`"
	default:
		return "run `readdress move-agent`"
	}
}
