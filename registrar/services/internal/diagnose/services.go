package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services/internal/plan"
)

// harm finds where a move that Consul has taken has left clients without their service.
func harm(all services) (d Diagnosis) {
	var vanished, failing, notRun, stale []string
	for _, s := range all {
		if s.Vanished {
			vanished = append(vanished, label(s))
		}
		if s.Unserved.IsValid() {
			continue // which explains its checks
		}
		for _, c := range s.StaleChecks {
			stale = append(stale, fmt.Sprintf("%s (on %s)", checkLabel(s, c.ID), c.At))
		}
		for _, id := range s.HarmedChecks {
			switch {
			case slices.ContainsFunc(s.StaleChecks, func(c plan.CheckAt) bool { return c.ID == id }):
			case slices.Contains(s.NotRunChecks, id):
				notRun = append(notRun, checkLabel(s, id))
			default:
				failing = append(failing, checkLabel(s, id))
			}
		}
	}
	d.addWorkloads(problem.NotServed, problem.AllocationNotServed, all, "%s (was on %s)", func(s plan.Findings) netip.AddrPort { return s.Unserved })
	d.addIf(problem.Vanished, vanished)
	d.addIf(problem.CheckCritical, failing)
	d.addIf(problem.CheckNotRun, notRun)
	d.addIf(problem.CheckStale, stale)
	return d
}

// rivals finds the allocations that have been given one port.
func rivals(all services) (d Diagnosis) {
	for _, s := range all {
		if keeper := s.Keeper; keeper.ID != "" {
			other := plan.ServiceLabel(keeper.ID, keeper.Name)
			d.Problems = append(d.Problems, problem.PortTaken.With(keeper.Port, other, label(s), plan.AllocationOf(s.ID)))
		}
	}
	slices.SortFunc(d.Problems, func(a, b problem.Problem) int { return cmp.Compare(a.Message, b.Message) })
	return d
}

// forwards finds the workloads that live on a forward, and those that can't have one.
func forwards(all services) (d Diagnosis) {
	d.addWorkloads(problem.Forwarded, problem.AllocationForwarded, all, "%s (on %s)", func(s plan.Findings) netip.AddrPort { return s.Forwarded })
	refused := map[string][]string{}
	for _, s := range all {
		if s.Unforwardable != "" {
			refused[s.Unforwardable] = append(refused[s.Unforwardable], label(s))
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(refused)) {
		d.Problems = append(d.Problems, problem.ForwardRefused.With(reason, problem.Some(refused[reason])))
	}
	return d
}

// addWorkloads adds problems for the services that have a port. Nomad's get their own, since a restarted task keeps its old address.
func (d *Diagnosis) addWorkloads(plain, nomads problem.Kind, all services, format string, port func(plan.Findings) netip.AddrPort) {
	var others, tasks, commands []string
	for _, s := range all {
		switch allocation := plan.AllocationOf(s.ID); {
		case !port(s).IsValid():
		case allocation == "":
			others = append(others, fmt.Sprintf(format, label(s), port(s)))
		default:
			tasks, commands = append(tasks, fmt.Sprintf(format, label(s), port(s))), append(commands, "`nomad alloc stop "+allocation+"`")
		}
	}
	d.addIf(plain, others)
	if len(tasks) > 0 {
		slices.Sort(commands)
		d.Problems = append(d.Problems, nomads.With(problem.Some(tasks), problem.Some(slices.Compact(commands))))
	}
}

func label(s plan.Findings) string { return plan.ServiceLabel(s.ID, s.Name) }

func checkLabel(s plan.Findings, id string) string {
	if id == s.ID || strings.HasPrefix(id, "service:"+s.ID) { // it says whose it is
		return id
	}
	return id + " of " + label(s)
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
	ids := all.labels(func(s plan.Findings) bool { return s.DeletedAfter > 0 })
	return found(problem.TooSlow.With(late, writesPerSecond, problem.Some(ids), fmt.Sprintf("%.2f", needed+0.005)))
}

// addresses finds the services whose address is wrong, or would be after a change.
func addresses(in *plan.Input, all services) (d Diagnosis) {
	var gone, doubted, bound, fixed []string
	for _, s := range all {
		for path, addr := range s.Fixed {
			fixed = append(fixed, fmt.Sprintf("%s of %s (%s)", path, label(s), addr))
		}
		on := func(list []string, where fmt.Stringer, isSo bool) []string {
			if isSo {
				return append(list, fmt.Sprintf("%s (on %s)", label(s), where))
			}
			return list
		}
		gone, doubted, bound = on(gone, s.Gone, s.Gone.IsValid()), on(doubted, s.Doubted, s.Doubted.IsValid()), on(bound, s.Bound, s.Bound.IsValid())
	}
	d.addIf(problem.AddressGone, gone)
	d.addIf(problem.NextHolder, doubted)
	d.addIf(problem.BoundToAddress, bound)
	d.addIf(problem.FixedAddress, fixed)
	if heirs := all.labels(func(s plan.Findings) bool { return s.InheritsFormer }); len(heirs) > 0 {
		d.Problems = append(d.Problems, problem.Inherited.With(in.WhereAgentIs(), problem.Some(heirs)))
	}
	return d
}

// owners finds those that have not heard of a move.
func owners(settings plan.Settings, all services) (d Diagnosis) {
	if direct := all.labels(func(s plan.Findings) bool { return plan.IsNomads(s.ID) && s.Contests && s.Follows }); len(direct) > 0 {
		d = found(problem.NomadDirect.With(problem.Some(direct), settings.ProxyCure(true)))
	} else if slices.ContainsFunc(all, func(s plan.Findings) bool { return plan.IsNomads(s.ID) && s.UsesProxy }) {
		d = finding("nomad", "goes through the proxy at %s", settings.ProxyAddress)
	}
	if reverting := all.labels(func(s plan.Findings) bool { return s.Reverts && !s.Contests && s.Follows }); len(reverting) > 0 {
		d.Problems = append(d.Problems, problem.Reverting.With(problem.Some(reverting), settings.ProxyCure(false)))
	}

	var unaware []string
	for _, s := range all {
		hasRestarted := func(other plan.Findings) bool { return other.Name == s.Name && other.At == s.At && !other.Moved }
		if s.Named.IsValid() && !slices.ContainsFunc(all, hasRestarted) {
			unaware = append(unaware, fmt.Sprintf("%s (%s)", label(s), s.Named))
		}
	}
	d.addIf(problem.OwnerUnaware, unaware)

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
