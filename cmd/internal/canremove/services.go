package canremove

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

func (in *inspection) registrations() {
	services, checks := byID(in.Status.Services), byID(in.Status.Checks)
	for _, use := range in.Uses {
		kind, status := Service, services[use.ID]
		if use.IsCheck {
			kind, status = Check, checks[use.ID]
		}
		for _, port := range use.Ports {
			in.explained[port] = true
		}
		switch {
		case len(use.Fields) > 0:
			reason, cure := in.explain(status)
			in.block(kind, use.ID, fmt.Sprintf("%s (%s is in its %s)", reason, in.Address, summary(use.Fields)), cure)
		case use.Inherits:
			in.block(kind, use.ID, fmt.Sprintf("it has no address of its own, so clients get the Consul agent's, %s", in.Address), in.agentCure)
		}
		if len(use.Fixed) > 0 {
			in.block(kind, use.ID, fmt.Sprintf("%s is in its %s, which readdress never rewrites", in.Address, strings.Join(use.Fixed, ", ")),
				"have its owner register it with the new address there, or with one that does not change, such as 127.0.0.1 or 0.0.0.0")
		}
		for _, id := range use.Unreadable {
			in.warn(Check, id, "its definition can't be read, and its output names no address, so its target is unknown",
				"run this as root; if the check is in Consul's own files, see that consul.config_dirs names them")
		}
	}
}

func byID(list []services.Service) map[string]services.Service {
	index := make(map[string]services.Service, len(list))
	for _, s := range list {
		index[s.ID] = s
	}
	return index
}

// summary leaves out the tagged addresses and checks that go with Address.
func summary(fields []string) string {
	if slices.Contains(fields, "Address") {
		return "Address"
	}
	return strings.Join(fields, ", ")
}

// explain says why a service or check has not left the address, and how to make it.
func (in *inspection) explain(s services.Service) (reason, cure string) {
	const byOwner = "have its owner register it on the new address, or remove it"
	why, what := cmp.Or(s.Why, s.Reason), cmp.Or(s.Cure, byOwner)
	name, isBound := in.binding(in.Address)
	switch {
	case s.PinnedTo != "":
		return "it is pinned to " + s.PinnedTo, byOwner
	case s.State == services.Pending && !in.Running:
		return "nothing moves it while readdress is stopped", "start readdress with `systemctl start readdress`"
	case s.State == services.Pending:
		return "it is pending: " + s.Reason, "wait a moment; if that lasts, `readdress status` has the cause"
	case s.State == services.Current && isBound:
		return "readdress has not been told to leave that address", in.bindingCure(name)
	case s.State == services.Ignored:
		return "readdress leaves it alone: " + s.Reason, byOwner + "; or have readdress move it: add the address to follow.from, or stop excluding the service"
	case s.State == services.Current || s.State == "":
		return "readdress has never used that address, so it leaves it alone", byOwner + "; or add the address to follow.from"
	}
	if allocation, known := in.Nomad.Allocation(s.Allocation); known && s.State == services.Held {
		cure = in.Nomad.Replacement(allocation, in.Address)
		if strings.HasSuffix(what, problem.CureAddForward) {
			cure += "; " + problem.CureAddForward
		}
		return fmt.Sprintf("it belongs to the job %s, and is held: %s", allocation.Job, why), cure
	}
	if s.State == services.Failed {
		return "its move has failed: " + why, what
	}
	return fmt.Sprintf("it is %s: %s", s.State, why), what
}

func (in *inspection) tagsAndMeta() {
	for _, id := range slices.Sorted(maps.Keys(in.listing.ByID)) {
		s := in.listing.ByID[id]
		if in.isIn(id) {
			in.warn(Service, id, fmt.Sprintf("%s is in its ID, so its owner may have published that address elsewhere too, as Vault does", in.Address),
				"if so, restart the owner on the new address")
		}
		if places := in.mentions(s.Tags(), s.Meta()); places != "" {
			in.warn(Service, id, fmt.Sprintf("%s is in its %s, which readdress never rewrites", in.Address, places),
				"if a client reads the address from there, have the owner register the service again")
		}
	}
}

// mentions names the places that have the address. It leaves their values out, which may hold a secret.
func (in *inspection) mentions(tags []string, meta map[string]string) string {
	var places []string
	if slices.ContainsFunc(tags, in.isIn) {
		places = append(places, "Tags")
	}
	for _, key := range slices.Sorted(maps.Keys(meta)) {
		if in.isIn(meta[key]) {
			places = append(places, "Meta["+key+"]")
		}
	}
	return strings.Join(places, ", ")
}
