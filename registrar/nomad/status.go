package nomad

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

// Annotate completes the words of r with what only Nomad knows, and adds the node's Problems that r lacks.
func (n Node) Annotate(r *services.Report, network netwatch.Snapshot) {
	complete := n.completer(*r).Replace
	for i := range r.Services {
		s := &r.Services[i]
		if a, known := n.Allocation(s.Allocation); known {
			s.Job = a.Job
		}
		s.Reason, s.Why, s.Cure = complete(s.Reason), complete(s.Why), complete(s.Cure)
	}
	for _, list := range [][]problem.Problem{r.Problems, r.Warnings} {
		for i, p := range list {
			list[i].Message, list[i].Cure = complete(p.Message), complete(p.Cure)
		}
	}
	if tasks := n.ConsumersOf(changing(*r)); len(tasks) > 0 {
		r.Warnings = append(r.Warnings, problem.ConsumersWouldRestart.With(strings.Join(tasks, ", ")))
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

// changing returns the names of the services that are about to move. A move of the Consul agent changes the node of them all.
func changing(r services.Report) (names []string) {
	movesAgent := slices.ContainsFunc(r.Warnings, func(w problem.Problem) bool { return w.HasCodeOf(problem.AgentLeaving) })
	for _, s := range r.Services {
		if len(s.Changes) > 0 || movesAgent {
			names = append(names, s.Name)
		}
	}
	return names
}

// Label names a service for a person, with its job if it has one.
func (n Node) Label(s services.Service) string {
	if a, known := n.Allocation(s.Allocation); known {
		return s.Label() + " of the job " + a.Job
	}
	return s.Label()
}

// completer adds jobs and namespaces to the registrar's words, since that knows an allocation's ID alone.
func (n Node) completer(r services.Report) *strings.Replacer {
	var pairs []string
	if len(n.Networks) > 0 && !slices.ContainsFunc(r.FormerAddresses, n.Gives) {
		pairs = append(pairs, problem.OnceNomadHasMoved, "")
	}
	for _, a := range n.Allocations {
		pairs = append(pairs, Allocation{ID: a.ID}.StopCommand(), a.StopCommand())
	}
	for _, s := range slices.Backward(r.Services) { // a sidecar's ID begins with its parent's, and must be tried first
		if s.Label() != s.ID {
			pairs = append(pairs, " "+s.ID, " "+n.Label(s), s.Label(), n.Label(s))
		}
	}
	return strings.NewReplacer(pairs...)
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
