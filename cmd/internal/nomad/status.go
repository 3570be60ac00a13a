package nomad

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/problem"
)

// Annotate names the job of each of Nomad's services in s, and adds the allocations that are fixed on an old address.
func (n Node) Annotate(s *control.Status, network netwatch.Snapshot) {
	for i := range s.Services {
		service := &s.Services[i]
		if a, known := n.Allocation(service.Allocation); known {
			service.Job = a.Job
			service.Reason = strings.Replace(service.Reason, Allocation{ID: a.ID}.StopCommand(), a.StopCommand(), 1)
		}
	}
	for _, a := range n.Allocations {
		for _, addr := range a.fixedAddresses() {
			isOld, isGone := slices.Contains(s.FormerAddresses, addr), !network.Has(addr)
			switch {
			case isGone && (isOld || slices.Contains(a.Addresses, addr)):
				s.Problems = append(s.Problems, problem.AllocationStranded.With(addr, a.Needs(addr), n.Replacement(a, addr)))
			case isOld:
				s.Warnings = append(s.Warnings, problem.AllocationFixed.With(a.Needs(addr), n.Replacement(a, addr)))
			}
		}
	}
}

func (a Allocation) fixedAddresses() (addresses []netip.Addr) {
	for _, use := range a.Fixed {
		if !slices.Contains(addresses, use.Address) {
			addresses = append(addresses, use.Address)
		}
	}
	return addresses
}
