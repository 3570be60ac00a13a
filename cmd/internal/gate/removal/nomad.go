package removal

import (
	"fmt"
	"slices"

	"github.com/readdress/readdress/cmd/internal/nomad"
)

func (in *inspection) nomad() {
	node := in.Nomad
	if node == nil {
		in.warn(Source, "nomad", `Nomad was not asked, so services with provider = "nomad" and transparent proxies are not listed`,
			"if this host runs Nomad jobs, add a nomad block to readdress's configuration")
		return
	}
	if node.Gives(in.Address) {
		in.warn(Nomad, "network_interface", fmt.Sprintf("Nomad still gives %s to new allocations, which can't bind it once it is gone", in.Address), nomad.InterfaceCure)
	}
	if node.Advertised == in.Address {
		in.warn(Nomad, "advertise", fmt.Sprintf("Nomad's client advertises its API on %s", in.Address), "put the new address in Nomad's bind_addr and advertise, and restart Nomad")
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
