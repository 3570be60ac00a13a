package canremove

import (
	"fmt"
	"slices"
	"strings"

	"github.com/readdress/readdress/registrar/services"
)

// forwards lists the workloads that are still on the address, and go on being served without it.
func (in *inspection) forwards() {
	for _, s := range slices.Concat(in.Status.Services, in.Status.Checks) {
		var ports []string
		for _, f := range s.Forwards {
			if f.Replaces.Addr() == in.Address && s.State != services.Pending { // a pending one may be a mere plan
				ports = append(ports, fmt.Sprintf("%s/%s", f.From, f.Protocol))
				in.explained[f.Replaces.Port()], in.forwarded[f.Replaces.Port()] = true, true
			}
		}
		if len(ports) == 0 {
			continue
		}
		cure := "when it suits you, have it listen on the new address or on all"
		if allocation, known := in.Nomad.Allocation(s.Allocation); known {
			cure = "when it suits you, " + in.Nomad.Replacement(allocation, in.Address)
		}
		in.warn(Forward, s.ID, fmt.Sprintf("it is forwarded from %s, and so stays in reach without %s, but can't be started on that again", strings.Join(ports, ", "), in.Address), cure)
	}
}
