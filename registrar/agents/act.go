package agents

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/event"
	"github.com/readdress/readdress/registrar/problem"
)

const (
	// commandLimit is above the 30 s for which a stranded agent's shutdown hangs, and unitLimit above systemd's 90 s for a stop.
	commandLimit, unitLimit = time.Minute, 110 * time.Second
	// signalTime is how long a restart command gets to send its own signal, before we end an agent that has left.
	signalTime = 100 * time.Millisecond
)

// decide returns what is to be done about an agent, and notes what must be stored before that.
func (l *Loop) decide(a situation) (action restart.Action) {
	if a.Debt != restart.NoDebt {
		a.seen.IsFileCurrent = l.isFileCurrent(a)
	}
	if a.isAdopted && a.isWatched() && !a.mayBeCopy() {
		a.State, action = a.Next(a.seen)
		for _, at := range a.Deadlines(a.seen) {
			l.isTime(at)
		}
	} else {
		a.State = a.Follow(a.seen)
	}

	isConsul := a.name == launch.Consul
	switch {
	case isConsul && action == restart.Prepare && a.place.hasPeers && a.seen.Move.IsPlanned():
		a.consul.mayHoldTurn = true
	case isConsul && action == restart.Cover:
		a.intendCover()
	case action == restart.Leave && a.seen.Move.IsPlanned() && a.requests == 0:
		a.FollowedBackAt = a.now
	}
	jobs := l.jobsOf(a)
	a.noteProgress(jobs.told, action)
	jobs.told = a.State
	return action
}

// noteProgress tells the operator of each turn that a move takes.
func (a situation) noteProgress(before restart.State, action restart.Action) {
	title, move := a.name.Title(), a.Move
	moving := func(kind event.Kind) zap.Field { return event.Event{Kind: kind, From: move.From, To: move.To}.Field() }
	kinds := event.OfAgent(title)

	if a.Failures > before.Failures {
		failed := event.Event{Kind: kinds.NotMoved, From: move.From, To: move.To, Reason: "cause=" + a.Failure.Message}
		a.Log.Error("the "+title+" agent was not moved", failed.Unlogged(),
			zap.Stringer("from", move.From), zap.Stringer("to", move.To), zap.String("cause", a.Failure.Message), zap.String("cure", a.Failure.Cure))
		a.kept = nil // the failure may have been the file's
		a.Failed()
	}
	switch {
	case before.Debt == restart.NoDebt && a.Debt != restart.NoDebt:
		a.Log.Info("restarting the "+title+" agent", moving(kinds.Restarting))
	case before.Debt != restart.NoDebt && a.Debt == restart.NoDebt:
		a.noteNewProcess(before)
	case action == restart.Start && a.IsRolledBack:
		a.Log.Warn("starting the "+title+" agent on its old address again", moving(kinds.RollingBack))
	case action == restart.Start && before.Debt == restart.AwaitsAnswer, action == restart.Start && a.Failure.Exists():
		a.Log.Info("restarting the "+title+" agent", moving(kinds.Restarting))
	case action == restart.Stop:
		held := event.Event{Kind: event.ServerHeld, From: move.From, To: move.To, Reason: whyHeld(a.Goodbye)}
		a.Log.Warn("holding the Consul server stopped", held.Field())
	case action == restart.Reload:
		a.Log.Info("reloading the Nomad agent", moving(event.NomadReloading))
	}
	if a.Moves > before.Moves {
		a.Log.Info(title+" agent moved", moving(kinds.Moved), zap.Duration("took", a.now.Sub(before.Began)))
	}
	if a.Moves > before.Moves && a.Took > 0 {
		slow := event.Event{Kind: event.MoveWasSlow, From: move.From, To: move.To, Reason: whyUnheard(a.Goodbye)}
		a.Log.Warn("the move of the Consul agent was slow", slow.Field())
	}
}

func (a situation) noteNewProcess(before restart.State) {
	if a.instance == 0 || a.instance == before.Replaces {
		return
	}
	if !before.IsRolledBack && a.Move.Exists() {
		a.PutOn = slices.Collect(maps.Values(a.Move.Changes))
	}
	a.ProvenCommand = hashOf(a.Restart)
	if a.name == launch.Consul {
		a.Services.ResetBackoff() // it may have been backing off from the stopped agent
	}
}

// act starts the work for an action.
func (l *Loop) act(ctx context.Context, a situation, action restart.Action) {
	jobs := l.jobsOf(a)
	// Only one work at a time may write the address file, or the placeholder.
	awaitSurvey, awaitCover := jobs.survey.await(), l.jobs.cover.await()
	run := func(w func(situation, context.Context)) { l.start(ctx, &jobs.action, a.work(w)) }
	switch action {
	case restart.None:
	case restart.Prepare:
		run(func(a situation, ctx context.Context) {
			awaitSurvey()
			a.prepare(ctx)
		})
	case restart.Cover:
		awaitGoodbye, awaitClosing := l.jobs.goodbye.await(), l.jobs.connections.await()
		if a.name == launch.Consul {
			l.jobs.cover.cancel()
		}
		run(func(a situation, ctx context.Context) {
			awaitCover()
			awaitGoodbye()
			awaitClosing()
			a.program.cover(ctx, a)
		})
	case restart.Leave:
		run(func(a situation, ctx context.Context) { a.program.leave(ctx, a) })
	case restart.Stop:
		run(situation.stop)
	case restart.Start:
		run(situation.startAnew)
	case restart.Reload:
		run(situation.reload)
	}
}

// obstacle returns what would keep any restart from being made, as far as is known without asking.
func (a situation) obstacle() problem.Problem {
	switch obstacle := a.lacksMeans(); {
	case obstacle.Exists():
		return obstacle
	case a.surveyErr != nil:
		return problem.RootPartFails.With(a.surveyErr)
	case a.survey != nil && len(a.survey.Obstacles) > 0:
		return a.survey.Obstacles[0]
	}
	return problem.Problem{}
}

func (a situation) lacksMeans() problem.Problem {
	switch obstacle := a.program.obstacle(a); {
	case obstacle.Exists():
		return obstacle
	case a.lacksSupervisor():
		return problem.NoSupervisor.With(a.name.Title(), a.name.Block())
	case a.Restart != nil && a.commandErr != nil:
		return problem.RestartMissing.With(a.name.Block(), a.commandErr)
	}
	return problem.Problem{}
}

func (a situation) lacksSupervisor() bool {
	return a.Restart == nil && a.survey != nil && !a.survey.CanRestart
}

// commandMayFail reports a restart command that has never worked, and that may well lack the rights to.
func (a situation) commandMayFail() bool {
	return a.Restart != nil && a.survey != nil && a.survey.IsOutOfReach && a.ProvenCommand != hashOf(a.Restart)
}

func hashOf(command []string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", command)))
}

func (a situation) prepare(ctx context.Context) {
	planned, phase := a.seen.Move.Changes, a.seen.Process.Phase
	isSecondStart := a.name == launch.Consul && phase == restart.Running && a.seen.DueAt.IsZero()
	switch {
	case isSecondStart:
		lookAtConsul(ctx, a.state)
	case phase == restart.Running || phase == restart.Deaf:
		a.askQuickly(ctx)
	}
	// Somebody else may have moved it, or the cluster may have taken it after all.
	if a.state.derive(); !maps.Equal(planned, a.seen.Move.Changes) || isSecondStart && a.seen.Cluster.IsAlive {
		a.note(func(a situation) { a.State = a.CalledOff() })
		return
	}
	v := a.judge(ctx)
	a.note(func(a situation) {
		if v.obstacle.Exists() {
			a.State = a.Blocked(v.obstacle, v.isTransient, a.now)
		} else {
			a.State = a.Prepared(v.method)
		}
	})
}

// judge writes the address file, unless it finds an obstacle.
func (a situation) judge(ctx context.Context) verdict {
	if a.program.mayReload(a) {
		return a.program.checkPreconditions(ctx, a)
	}
	if a.survey == nil || a.lacksSupervisor() || a.commandErr != nil { // that may have been mended since
		a.lookAtLaunch(ctx)
	}
	switch obstacle, exposed := a.lacksMeans(), a.exposed(); {
	case obstacle.Exists():
		return verdict{obstacle: obstacle}
	case exposed.IsValid():
		return verdict{obstacle: problem.WouldBePublic.With(exposed, a.seen.Move.Changes[exposed])}
	case a.answer.isLeaving && a.seen.Process.Phase == restart.Running:
		return verdict{obstacle: problem.ShuttingDown.With(), isTransient: true}
	}
	v := a.program.checkPreconditions(ctx, a)
	if v.obstacle.Exists() {
		return v
	}

	a.state.derive() // there may be other servers to join
	placement, _ := a.placement()
	switch survey, err := a.takeSurvey(ctx, admin.Request{Action: admin.Prepare, Placement: placement}); {
	case err != nil:
		return verdict{obstacle: problem.RootPartFails.With(err), isTransient: a.requests == 0}
	case len(survey.Obstacles) > 0:
		return verdict{obstacle: survey.Obstacles[0]}
	}
	a.note(func(a situation) { a.kept, a.isWithheld = &placement, false })
	return v
}

func (a situation) done() { a.note(func(a situation) { a.State = a.Done() }) }

func (a situation) stop(ctx context.Context) {
	if _, err := a.do(ctx, admin.Request{Action: admin.Stop}); err != nil {
		a.Log.Warn("the "+a.name.Title()+" server was not stopped", zap.Error(err))
	}
	a.done()
}

func (a situation) reload(ctx context.Context) {
	if _, err := a.do(ctx, admin.Request{Action: admin.Reload}); err != nil { // a restart follows
		a.Log.Warn("the "+a.name.Title()+" agent was not reloaded", zap.Error(err))
	}
	a.done()
}

// startAnew has the supervisor replace the agent. Cut short, that would leave it stopped, so only its own limit ends it.
func (a situation) startAnew(ctx context.Context) {
	if a.name == launch.Consul {
		a.Restarted()
		a.noteHealthyChecks(ctx)
	}
	limit := commandLimit
	if a.Restart == nil {
		limit = unitLimit
	}
	ended := make(chan func(situation), 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
		defer cancel()
		var failure problem.Problem
		switch answer, err := a.replace(ctx); {
		case answer.StaysStopped:
			ended <- func(a situation) { a.State = a.StaysStopped() }
			return
		case err != nil && ctx.Err() != nil:
			failure = problem.RestartHung.With(limit)
		case err != nil:
			failure = problem.RestartFailed.With(err)
		}
		ended <- func(a situation) { a.State = a.Started(failure, a.now) }
	}()
	select {
	case outcome := <-ended:
		a.note(outcome)
	case <-ctx.Done():
	}
}

func (a situation) replace(ctx context.Context) (admin.Answer, error) {
	grace := a.program.grace(a)
	if a.Restart == nil {
		return a.do(ctx, admin.Request{Action: admin.Restart, Grace: grace})
	}
	if grace == 0 { // the rest of its shutdown only takes time; if it can't be killed, the command waits for that
		killer := a.copy().of(a.name)
		time.AfterFunc(signalTime, func() { _, _ = killer.do(ctx, admin.Request{Action: admin.Kill}) })
	}
	port, old := a.place.port, a.instance
	return admin.Answer{}, a.System.RunCommand(ctx, a.Restart, a.StateDir, func() bool {
		instance := a.System.Listener(port)
		return instance != 0 && instance != old
	})
}
