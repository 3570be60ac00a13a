package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/internal/follow"
	"github.com/readdress/readdress/registrar/internal/forward"
)

// A Round is an Input that has been worked through as far as is possible without the probe.
type Round struct {
	in       *Input
	services []*service
	// busy holds the services that are left to their owners for now.
	busy []*service
	// nomadLost says that Nomad was trusted to use the proxy, and no longer is.
	nomadLost bool
	ports     follow.PortUsers
	// forwarding is the zero value until Forwarded.
	forwarding forward.State
}

// Prepare finds each service's definition, and works out where its fields belong.
func Prepare(in *Input) *Round {
	r := &Round{in: in, ports: follow.PortUsers{}}
	for k, seen := range in.observe() {
		s := in.newService(k, seen)
		if in.Busy[k.Family()] {
			r.busy = append(r.busy, s)
		} else {
			in.track(s)
			r.services = append(r.services, s)
		}
	}
	r.nomadLost = in.losesNomad(r.services)
	for _, s := range r.services {
		s.owner = in.judgeOwner(s, in.Nomad.UsesProxy() && !r.nomadLost)
		r.ports.Add(s.key.ID(), s.fields)
	}
	for _, s := range r.services {
		r.ports.MarkConflicts(s.key.ID(), s.fields)
	}
	if in.Resend {
		r.pickToResend()
	}
	return r
}

// pickToResend takes a service that we would write in a move anyway, and whose whole definition the agent has stored.
func (r *Round) pickToResend() {
	fit := slices.DeleteFunc(slices.Clone(r.services), func(s *service) bool {
		return s.key.IsCheck() || len(s.fields) == 0 || s.owner.contests != "" || s.seen.source != fromDataDir
	})
	if len(fit) > 0 {
		slices.MinFunc(fit, func(a, b *service) int { return cmp.Compare(a.key, b.key) }).resend = true
	}
}

// Questions returns what the guard must be asked.
func (r *Round) Questions() map[Key]follow.Question {
	questions := map[Key]follow.Question{}
	for _, s := range r.services {
		if len(s.fields) > 0 {
			q := s.question()
			q.AsksBound = !r.in.Settings.Forwards
			questions[s.key] = q
		}
	}
	return questions
}

// Answers is what the guard said.
type Answers struct {
	Guard map[Key]follow.GuardResult
	// Err is why the probe could not tell, where it could not.
	Err error
	// CutShort says that slow ports were not waited for, so that they hold up no move.
	CutShort bool
}

// A Result is all that a round has decided.
type Result struct {
	// Decisions has those with a write first, in the order in which they are to be written.
	Decisions []Decision
	// Next is when another round is due, if before the next sync. Unfinished holds what it is to complete.
	Next       time.Time
	Unfinished []Key
	// Incomplete says that the round was hurried, and that the next one must look at everything.
	Incomplete bool
	// Settled says that nothing is left to write, now or later.
	Settled bool

	Addresses AddressUse
	NomadLost bool
	Overview  Overview
	Diagnosis Diagnosis
}

// Due returns the decisions that are to be written now.
func (r Result) Due() []Decision {
	if n := slices.IndexFunc(r.Decisions, func(d Decision) bool { return d.Write.IsEmpty() }); n >= 0 {
		return r.Decisions[:n]
	}
	return r.Decisions
}

// Decide completes the round.
func (r *Round) Decide(answers Answers) Result {
	in := r.in
	result := Result{
		Incomplete: answers.CutShort || in.Agent.Hidden.Unchecked, Settled: true,
		Addresses: r.addressUse(), NomadLost: r.nomadLost, Overview: Overview{in.Now, in.Agent.Info.Address, r.ports, r.forwarding.Taken},
	}
	var next nextLook
	lookAgain := func(k Key, look nextLook) {
		next.by(look.at)
		if look.unfinished {
			result.Unfinished = append(result.Unfinished, k)
		}
	}
	present := map[Key]bool{}
	for _, s := range r.services {
		present[s.key] = true
		s.owner = in.judgeReverts(s, answers.Guard[s.key])
		result.Decisions = append(result.Decisions, in.decide(s, answers))
	}
	for k, m := range in.Memory {
		if !present[k] && !in.Busy[k.Family()] {
			result.Decisions = append(result.Decisions, in.decideMissing(k, m))
		}
	}
	slices.SortFunc(result.Decisions, byUrgency)
	for _, d := range result.Decisions {
		lookAgain(d.Key, d.look)
		result.Settled = result.Settled && !d.wantsWrite
	}
	for _, s := range r.busy {
		lookAgain(s.key, in.afterOwner(s))
	}
	if in.Nomad.UsesProxy() && !r.nomadLost {
		next.by(in.Nomad.lapse())
	}
	result.Next, result.Diagnosis = next.at, r.diagnose(result)
	return result
}
