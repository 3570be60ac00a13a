package plan

import (
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/internal/forward"
	"github.com/readdress/readdress/registrar/services/follow"
)

// A Round is an Input that has been worked through as far as is possible without the kernel.
type Round struct {
	in       *Input
	services []service
	// busy holds the services that are left to their owners for now.
	busy []observed
	// nomadLost says that Nomad was trusted to use the proxy, and no longer is.
	nomadLost bool
	ports     follow.PortUsers
	// forwarding is the zero value until WithForwards.
	forwarding forward.State
}

// A service is a tracked one whose owner and checks have been assessed.
type service struct {
	tracked
	owner  owner
	checks checkFindings
	// rivalry is as it was before this round's look at the ports.
	rivalry rivalry
	// takenPorts holds those of every service's forwards, and notForwarded says what is in the way of its own.
	takenPorts   map[follow.Port]bool
	notForwarded string
	// unforwardable is as in Findings.
	unforwardable string
}

// Prepare finds each service's definition, and works out where its fields belong.
func Prepare(in *Input) Round {
	r := Round{in: in, ports: follow.PortUsers{}}
	var all []tracked
	records := map[Key]Record{}
	for k, seen := range in.observe() {
		if in.Busy[k.Family()] {
			r.busy = append(r.busy, seen)
			continue
		}
		t := in.track(seen)
		all, records[k] = append(all, t), t.memory.Record
		r.ports.Add(k.ID(), t.fields)
	}

	r.nomadLost = in.losesNomad(all)
	changedAt, claims := in.ChangedAt(), in.claims(records)
	for _, t := range all {
		t.fields = r.ports.WithConflicts(t.key.ID(), t.fields)
		s := service{tracked: t, owner: in.assessOwner(t, in.Nomad.UsesProxy() && !r.nomadLost)}
		s.rivalry = claims.rivalry(t.key, t.memory.Record)
		s.checks, s.memory = in.assessChecks(t, changedAt)
		r.services = append(r.services, s)
	}
	return r
}

// Questions returns what the guard must be asked.
func (r Round) Questions() map[Key]follow.Question {
	questions := map[Key]follow.Question{}
	for _, s := range r.services {
		if len(s.fields) > 0 {
			q := s.question()
			q.AsksBound, q.AsksStillListens = !r.in.Settings.Forwards, r.in.mayNeedKeeping(s)
			questions[s.key] = q
		}
	}
	for k, m := range r.in.Memory {
		if _, isBack := questions[k]; !isBack && m.Record.Claim.LastAt.IsValid() {
			questions[k] = m.Record.Claim.lastQuestion()
		}
	}
	return questions
}

func (s service) question() follow.Question {
	record := s.memory.Record
	return follow.Question{Fields: s.fields, AsksGoal: s.memory.MayBeSilent, Answered: record.Answered, Doubted: record.Doubted, Forwarding: s.forwarding()}
}

// Answers is what the guard said.
type Answers struct {
	Guard map[Key]follow.GuardResult
	// Err is why the probe could not tell, where it could not.
	Err error
	// CutShort says that slow ports were not waited for, so that they hold up no move.
	CutShort bool
	// TimedOut reports a port that has neither taken a connection nor refused it. It may be nil.
	TimedOut func(netip.AddrPort) bool
}

// A Result is all that a round has decided.
type Result struct {
	// Decisions has those with a write first, in the order in which they are to be written.
	Decisions []Decision
	// Barriers are to be written before those.
	Barriers []Barrier
	// Next is when another round is due, if before the next sync. Unfinished holds what it is to complete.
	Next       time.Time
	Unfinished []Key
	// Incomplete says that the round was hurried, and that the next one must look at everything.
	Incomplete bool
	// Settled says that nothing is left to write, now or later.
	Settled bool

	Addresses  AddressUse
	NomadLost  bool
	Overview   Overview
	Forwarding forward.State
	// Outlived is the next round's Past.Outlived.
	Outlived time.Time

	// remembered holds the findings of the services that are busy, that have vanished, or that Nomad has taken away for a restart.
	remembered []Findings
}

// Due returns the decisions that are to be written now.
func (r Result) Due() []Decision {
	if n := slices.IndexFunc(r.Decisions, func(d Decision) bool { return d.Write.IsEmpty() }); n >= 0 {
		return r.Decisions[:n]
	}
	return r.Decisions
}

// Decide completes the round.
func (r Round) Decide(answers Answers) Result {
	in := r.in
	result := Result{
		Incomplete: answers.CutShort || in.Agent.Hidden.Unchecked, Settled: true, Outlived: in.ChangedAt(),
		Addresses: r.addressUse(), NomadLost: r.nomadLost, Forwarding: r.forwarding,
		Overview: Overview{in.Now, in.Agent.Info.Address, r.ports, r.forwarding.Taken},
	}
	if in.mayHideChecks() {
		result.Outlived = in.Outlived
	}
	present := map[Key]bool{}
	proposals := make([]proposal, len(r.services))
	for i, s := range r.services {
		present[s.key], proposals[i] = true, in.propose(s, answers)
		if s.checks.areAwaited {
			result.Outlived = in.Outlived
		}
	}
	turns := in.earlyTurns(proposals)
	for _, p := range proposals {
		result.Decisions = append(result.Decisions, in.decide(p, answers, turns[p.service.key]))
	}
	for k, m := range in.Memory {
		if present[k] {
			continue
		}
		if !in.Busy[k.Family()] {
			var look nextLook
			m.Record.Claim, look = in.afterLastLook(k, m.Record, answers.Guard[k])
			d := in.decideMissing(k, m)
			d.look = d.look.by(look.at)
			result.Decisions = append(result.Decisions, d)
			if d.Memory.HasVanished() {
				result.remembered = append(result.remembered, Findings{ID: k.ID(), Name: d.Memory.Statuses[0].Name, Vanished: true})
			}
		}
		if in.Busy[k.Family()] && m.Record.GoneSince.IsZero() || in.Now.Before(m.Record.restartsBy(k)) {
			result.remembered = append(result.remembered, m.Record.findings(k))
		}
	}
	slices.SortFunc(result.Decisions, byUrgency)

	var next nextLook
	lookAgain := func(k Key, look nextLook) {
		next = next.by(look.at)
		if look.unfinished {
			result.Unfinished = append(result.Unfinished, k)
		}
	}
	for _, d := range result.Decisions {
		lookAgain(d.Key, d.look)
		result.Settled = result.Settled && !d.wantsWrite
	}
	for _, seen := range r.busy {
		lookAgain(seen.key, in.afterOwner(seen.key))
		result.Outlived = in.Outlived
	}
	if !r.nomadLost {
		next = next.by(in.Nomad.lapse())
	}
	result.Next = next.at
	return in.withBarriers(result)
}
