package nomad

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar"
)

// The codes of what Nomad's API adds to a status.
const (
	// AllocationCode is a warning while the allocation's address is on the host, and a problem once that is gone.
	AllocationCode = "nomad_allocation"
	// APICode is a warning that Nomad could not be asked about everything.
	APICode = "nomad_api"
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
			found := registrar.Problem{Code: AllocationCode, Message: a.Needs(addr), Cure: n.Replacement(a, addr)}
			switch {
			case isGone && (isOld || slices.Contains(a.Addresses, addr)):
				found.Message = fmt.Sprintf("%s has left this host, but %s", addr, found.Message)
				s.Problems = append(s.Problems, found)
			case isOld:
				s.Warnings = append(s.Warnings, found)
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

// Unasked is the warning for a Read that failed.
func Unasked(err error) registrar.Problem {
	return registrar.Problem{Code: APICode, Message: "allocations that need an old address may be missing here: " + err.Error(), Cure: "start Nomad's client, or correct the nomad block or its token"}
}
