package services

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/probe"
	"github.com/readdress/readdress/registrar/services/follow"
	"github.com/readdress/readdress/registrar/services/internal/diagnose"
	"github.com/readdress/readdress/registrar/services/internal/plan"
	"github.com/readdress/readdress/registrar/services/internal/schedule"
	"github.com/readdress/readdress/registrar/services/internal/store"
)

// hurriedProbes is how long the first round of a move waits for ports that neither accept nor refuse. The next round waits in full.
const hurriedProbes = 50 * time.Millisecond

// A round is one comparison of the agent with one target, and the writes that follow from it.
type round struct {
	r *Registrar
	// turn has the contexts that end when the round is to stop.
	turn     schedule.Round
	target   target
	settings plan.Settings
	epoch    store.Epoch
	began    time.Time
	// hurried is for the first round of a change: what is slow is left to the next one.
	hurried, dryRun bool

	// These are set by decide.
	agent *consul.Snapshot
	probe *probe.Probe
}

// runRound is what the schedule calls for each round: read, probe, plan, save, write.
func (r *Registrar) runRound(turn schedule.Round) schedule.Outcome {
	rd := r.begin(turn)
	if rd.target.setup == nil {
		return schedule.Outcome{}
	}
	// New addresses must be stored before the first write. That overlaps with reading the agent.
	var early sync.WaitGroup
	early.Go(func() { _ = r.store.SaveAddresses() }) // the next save meets the same failure
	result, err := rd.decide()
	early.Wait()

	if retry := time.Now().Add(barrierRetry); !rd.writeBarriers(result.Barriers) && (result.Next.IsZero() || retry.Before(result.Next)) {
		result.Next = retry
	}
	due := result.Due()
	if len(due) == 0 { // as it is after any error
		return rd.outcome(result, cmp.Or(err, r.store.Save()))
	}
	if err := r.store.SaveForWrites(); err != nil {
		return rd.outcome(result, err)
	}
	return rd.outcome(result, rd.write(due))
}

func (r *Registrar) begin(turn schedule.Round) *round {
	r.mu.Lock()
	defer r.mu.Unlock()
	rd := r.newRound(turn, r.target)
	rd.epoch, rd.hurried = r.store.BeginRound(), r.target.change != nil && !r.target.change.planned.Load()
	return rd
}

func (r *Registrar) newRound(turn schedule.Round, t target) *round {
	rd := &round{r: r, turn: turn, target: t, began: time.Now()}
	if t.setup != nil {
		rd.settings = t.setup.plan
	}
	if len(rd.settings.ConfigDirs) == 0 {
		rd.settings.ConfigDirs, rd.settings.ConfigDirsAreFound = *r.foundDirs.Load(), true
	}
	return rd
}

// decide reads the agent, opens forwards, asks the guard, plans, and remembers the result. That is empty if the round was superseded.
func (rd *round) decide() (result plan.Result, err error) {
	if rd.agent, err = rd.read(); err != nil {
		return result, err
	}
	in := &plan.Input{Now: rd.began, Settings: rd.settings, Agent: rd.agent, Past: rd.r.store.Past(), Moving: rd.target.change != nil, DryRun: rd.dryRun}
	result = rd.plan(in)
	if rd.isSuperseded() || !rd.r.store.Commit(rd.epoch, rd.agent, result) {
		return plan.Result{Incomplete: true}, nil
	}
	rd.r.health.Planned(result, diagnose.Round(in, result))
	if rd.target.change != nil {
		rd.target.change.planned.Store(true)
	}
	return result, nil
}

func (rd *round) plan(in *plan.Input) plan.Result {
	prepared := plan.Prepare(in)
	prepared = prepared.WithForwards(rd.r.forwarder.Sync(rd.turn.Calls, prepared.Forwardable))
	return prepared.Decide(rd.askGuard(in.Host.Network, prepared.Questions()))
}

func (rd *round) isSuperseded() bool { return rd.turn.Current.Err() != nil }

func (rd *round) read() (*consul.Snapshot, error) {
	r, setup, ctx := rd.r, rd.target.setup, rd.turn.Calls
	var changedAt time.Time
	if rd.target.change != nil {
		changedAt = rd.target.change.at
	}
	query := consul.Query{DataDir: setup.settings.Consul.DataDir, ConfigDirs: rd.settings.ConfigDirs, Info: r.health.Reading(changedAt)}
	agent, err := r.reader.Read(ctx, setup.agent, query)
	if err == nil && !rd.hurried {
		err = r.reader.FindHidden(ctx, rd.turn.Current.Done(), setup.agent, agent, r.store.LiveServices())
	}
	if ctx.Err() == nil {
		r.health.Read(agent, err)
	}
	return agent, err
}

func (rd *round) askGuard(network netwatch.Snapshot, questions map[plan.Key]follow.Question) plan.Answers {
	ctx, cutShort := context.WithCancel(rd.turn.Current)
	defer cutShort()
	// A paced move is long, so it must know all of its services from the start.
	if rd.hurried && rd.target.setup.plan.WritesPerSecond == 0 {
		defer time.AfterFunc(hurriedProbes, cutShort).Stop()
	}
	newProbe := probe.New
	if rd.dryRun {
		newProbe = probe.ForRehearsal
	}
	rd.probe = newProbe(ctx, network)
	results := probe.Guard(rd.probe, questions)
	return plan.Answers{Guard: results, Err: rd.probe.Err(), CutShort: ctx.Err() != nil, TimedOut: rd.probe.TimedOut}
}

// outcome tells the program of the round, and says when the next round is due.
func (rd *round) outcome(result plan.Result, err error) schedule.Outcome {
	if rd.r.looked != nil {
		rd.r.looked(result.Addresses.Named)
	}
	outcome := schedule.Outcome{Next: rd.began.Add(schedule.Jittered(rd.settings.SyncInterval)), Failed: err != nil, Passed: rd.pass}
	if err != nil {
		return outcome
	}
	if !result.Next.IsZero() && result.Next.Before(outcome.Next) {
		outcome.Next = result.Next
	}
	outcome.Unfinished = map[string]bool{}
	for _, k := range result.Unfinished {
		outcome.Unfinished[string(k)] = true
	}
	if result.Incomplete {
		outcome.Next = rd.began // at once
		outcome.Unfinished[schedule.Everything] = true
	}
	return outcome
}

// pass ends the change, unless the agent or the disk keeps it from being carried out, and tells the program.
func (rd *round) pass() {
	r, change, state := rd.r, rd.target.change, rd.r.health.State()
	pass := Pass{Host: rd.target.host, Agent: state.Info}
	if change != nil && state.Outage(rd.target.setup.agent) == nil && r.store.SaveErr() == nil {
		pass.Converged = time.Duration(change.took.Load())
		r.mu.Lock()
		if r.target.change == change {
			r.target.change = nil
		}
		r.mu.Unlock()
	}
	if r.passed != nil {
		r.passed(pass)
	}
}
