package diagnose

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/internal/plan"
	"github.com/readdress/readdress/registrar/problem"
)

// harm finds where a move that Consul has taken has left clients without their service.
func harm(all services) (d Diagnosis) {
	var unserved, critical, notRun, stale []string
	for _, s := range all {
		if s.Unserved.IsValid() {
			unserved = append(unserved, fmt.Sprintf("%s (was on %s)", s.ID, s.Unserved))
			continue // which explains its checks
		}
		for _, c := range s.StaleChecks {
			stale = append(stale, fmt.Sprintf("%s of %s (on %s)", c.ID, s.ID, c.At))
		}
		for _, id := range s.HarmedChecks {
			switch {
			case slices.ContainsFunc(s.StaleChecks, func(c plan.CheckAt) bool { return c.ID == id }):
			case slices.Contains(s.NotRunChecks, id):
				notRun = append(notRun, id+" of "+s.ID)
			default:
				critical = append(critical, id+" of "+s.ID)
			}
		}
	}
	d.addIf(problem.NotServed, unserved)
	d.addIf(problem.CheckCritical, critical)
	d.addIf(problem.CheckNotRun, notRun)
	d.addIf(problem.CheckStale, stale)
	return d
}

// scripts warns of the checks that would draw out a restart of the agent.
func scripts(in *plan.Input, all services) (d Diagnosis) {
	const tolerable = 2 * time.Second // what the restart takes anyway
	var slow []string
	var longest time.Duration
	for _, s := range all {
		for id, interval := range s.Scripts {
			if interval > tolerable {
				slow, longest = append(slow, id), max(longest, interval)
			}
		}
	}
	if len(slow) == 0 || !in.Host.Follows(in.Agent.Info.Address) {
		return d
	}
	return found(problem.SlowCheck.With(longest, problem.Some(slow)))
}

// pace warns if a paced move would let Consul delete services.
func pace(writesPerSecond float64, all services) (d Diagnosis) {
	var deadlines []time.Duration
	for _, s := range all {
		if s.DeletedAfter > 0 && writesPerSecond > 0 {
			deadlines = append(deadlines, s.DeletedAfter)
		}
	}
	slices.Sort(deadlines)

	var late int
	var needed float64
	for ahead, after := range deadlines {
		if float64(ahead)/writesPerSecond >= after.Seconds() {
			late, needed = late+1, max(needed, float64(ahead+1)/after.Seconds())
		}
	}
	if late == 0 {
		return d
	}
	ids := all.ids(func(s plan.Findings) bool { return s.DeletedAfter > 0 })
	return found(problem.TooSlow.With(late, writesPerSecond, problem.Some(ids), fmt.Sprintf("%.2f", needed+0.005)))
}

// addresses finds the services whose address is wrong, or would be after a change.
func addresses(in *plan.Input, all services) (d Diagnosis) {
	var gone, doubted, bound []string
	for _, s := range all {
		on := func(list []string, where fmt.Stringer, isSo bool) []string {
			if isSo {
				return append(list, fmt.Sprintf("%s (on %s)", s.ID, where))
			}
			return list
		}
		gone, doubted, bound = on(gone, s.Gone, s.Gone.IsValid()), on(doubted, s.Doubted, s.Doubted.IsValid()), on(bound, s.Bound, s.Bound.IsValid())
	}
	d.addIf(problem.AddressGone, gone)
	d.addIf(problem.NextHolder, doubted)
	d.addIf(problem.BoundToAddress, bound)
	if heirs := all.ids(func(s plan.Findings) bool { return s.InheritsFormer }); len(heirs) > 0 {
		d.Problems = append(d.Problems, problem.Inherited.With(in.WhereAgentIs(), problem.Some(heirs)))
	}
	return d
}

// owners finds those that have not heard of a move.
func owners(settings plan.Settings, all services) (d Diagnosis) {
	if direct := all.ids(func(s plan.Findings) bool { return plan.IsNomads(s.ID) && s.Contests && s.Follows }); len(direct) > 0 {
		d = found(problem.NomadDirect.With(problem.Some(direct), settings.ProxyCure(true)))
	} else if slices.ContainsFunc(all, func(s plan.Findings) bool { return plan.IsNomads(s.ID) && s.UsesProxy }) {
		d = finding("nomad", "goes through the proxy at %s", settings.ProxyAddress)
	}
	if reverting := all.ids(func(s plan.Findings) bool { return s.Reverts && !s.Contests && s.Follows }); len(reverting) > 0 {
		d.Problems = append(d.Problems, problem.Reverting.With(problem.Some(reverting), settings.ProxyCure(false)))
	}

	var files []string
	for _, s := range all {
		if s.StaleFile != "" && s.Follows && !slices.Contains(files, s.StaleFile) {
			files = append(files, s.StaleFile)
		}
	}
	d.addIf(problem.StaleFile, files)
	return d
}

// duplicates finds the entries that we moved, and whose owner has since registered the same
// service under a new ID. Nomad and Vault make their IDs from their address, and forget the old one.
func duplicates(all services) (d Diagnosis) {
	type instance struct {
		name string
		at   netip.AddrPort
	}
	moved, registered := map[string]instance{}, map[instance]string{}
	for _, s := range all {
		switch i := (instance{s.Name, s.At}); {
		case s.At.Port() == 0 || s.Kind == plan.KindDeclared:
		case !s.Moved:
			registered[i] = min(s.ID, cmp.Or(registered[i], s.ID))
		case s.Kind != plan.KindFile && plan.AllocationOf(s.ID) == "": // those have an owner that still wants them
			moved[s.ID] = i
		}
	}

	var pairs, commands []string
	for id, i := range moved {
		if successor := registered[i]; successor != "" {
			pairs = append(pairs, id+" (now "+successor+")")
			commands = append(commands, "`consul services deregister -id="+problem.ShellWord(id)+"`")
		}
	}
	if len(pairs) == 0 {
		return d
	}
	return found(problem.Duplicate.With(problem.Some(pairs), problem.Some(commands)))
}
