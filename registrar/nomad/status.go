package nomad

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

// Annotate names the job of each of Nomad's services in r, and adds the node's Problems that r lacks.
func (n Node) Annotate(r *services.Report, network netwatch.Snapshot) {
	for i := range r.Services {
		service := &r.Services[i]
		if a, known := n.Allocation(service.Allocation); known {
			service.Job = a.Job
		}
		service.Reason, service.Cure = n.withNamespaces(service.Reason), n.withNamespaces(service.Cure)
	}
	for _, list := range [][]problem.Problem{r.Problems, r.Warnings} {
		for i := range list {
			list[i].Cure = n.withNamespaces(list[i].Cure)
		}
	}
	for _, p := range n.Problems(network, r.FormerAddresses) {
		list := &r.Warnings
		if p.Severity == problem.Harm {
			list = &r.Problems
		}
		if !slices.ContainsFunc(*list, func(known problem.Problem) bool { return known.Message == p.Message }) {
			*list = append(*list, p)
		}
	}
}

// withNamespaces completes each `nomad alloc stop` in text. The registrar knows an allocation's ID alone.
func (n Node) withNamespaces(text string) string {
	for _, a := range n.Allocations {
		text = strings.ReplaceAll(text, Allocation{ID: a.ID}.StopCommand(), a.StopCommand())
	}
	return text
}

// Problems returns one for each allocation that is fixed on a former address, or on one that has gone.
func (n Node) Problems(network netwatch.Snapshot, former []netip.Addr) (list []problem.Problem) {
	for _, a := range n.Allocations {
		for _, addr := range a.fixedAddresses() {
			isOld, isGone := slices.Contains(former, addr), !network.Has(addr)
			switch {
			case isGone && (isOld || slices.Contains(a.Addresses, addr)):
				list = append(list, problem.AllocationStranded.With(addr, a.Needs(addr), n.Replacement(a, addr)))
			case isOld:
				list = append(list, problem.AllocationFixed.With(a.Needs(addr), n.Replacement(a, addr)))
			}
		}
	}
	return list
}

func (a Allocation) fixedAddresses() (addresses []netip.Addr) {
	for _, use := range a.Fixed {
		if !slices.Contains(addresses, use.Address) {
			addresses = append(addresses, use.Address)
		}
	}
	return addresses
}
