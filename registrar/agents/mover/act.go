package mover

import (
	"context"
	"maps"
	"os/exec"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/problem"
)

const (
	// restartLimit is above the 30 s for which a stranded agent's shutdown hangs.
	restartLimit = time.Minute
	// shutdownTime is how long an agent gets after SIGTERM. It says goodbye in that time if it is set up to.
	shutdownTime = 2 * time.Second
	// signalTime is how long a restart command gets to send its own signal, before we end an agent that has left.
	signalTime = 100 * time.Millisecond
)

// act carries out an action that has led from the state before to that of s. It returns the outcome, unless that comes later or there is none.
func (m *Mover) act(ctx context.Context, s situation, before restart.State, action restart.Action) *restart.Outcome {
	move, title := s.State.Move, m.program.name().Title()
	log := m.opts.Log.With(zap.Stringer("from", move.From), zap.Stringer("to", move.To))
	switch action {
	case restart.Prepare:
		return new(m.prepare(ctx, s))
	case restart.Leave:
		log.Info("restarting the " + title + " agent")
		if move.OutSince.IsZero() && !move.IsRequested {
			m.change(func() { m.memory.FollowedBackAt = s.now })
		}
		return &restart.Outcome{Goodbye: m.program.act(ctx, s, action)}
	case restart.Stop:
		log.Warn("holding the "+title+" server stopped", zap.String("reason", whyHeld(s.State)))
		if _, err := m.do(ctx, s, admin.Request{Action: admin.Stop}); err != nil {
			log.Warn("the "+title+" server was not stopped", zap.Error(err))
		}
	case restart.RollBack:
		log.Warn("starting the " + title + " agent on its old address again")
		m.Refresh(ctx)
		m.start(ctx, s)
	case restart.Start:
		if before.Phase == restart.Preparing {
			log.Info("restarting the " + title + " agent")
		}
		m.start(ctx, s)
	case restart.Join:
		m.started = nil
		m.change(func() { m.memory.PutOn = slices.Collect(maps.Values(move.Changes)) })
	case restart.ReportMoved:
		log.Info(title+" agent moved", zap.Duration("took", s.now.Sub(s.State.Began)))
	case restart.ReportFailure:
		log.Error("the "+title+" agent was not moved", zap.String("cause", s.State.Failure.Message), zap.String("cure", s.State.Failure.Cure))
		m.opts.Failed()
		m.answer(s.State.Failure, true)
	case restart.Finish:
		m.change(m.surveySoon) // Prepare may have written a file for a move that has not been made
		m.answer(s.State.Failure, !before.Began.IsZero())
	case restart.None, restart.Resend:
	}
	if phase := s.State.Phase; phase == restart.Joining || phase == restart.Refused || phase == restart.Syncing {
		if s.now.Sub(m.program.cluster(s).AskedAt) > time.Second/5 {
			m.program.askCluster(ctx, false)
		}
	}
	m.program.act(ctx, s, action)
	return nil
}

// obstacle returns what would keep any move from being made, as far as is known without asking.
func (m *Mover) obstacle(s situation) problem.Problem {
	if obstacle := m.lacksMeans(s); obstacle.Exists() {
		return obstacle
	}
	if s.surveyErr != nil {
		return problem.RootPartFails.With(s.surveyErr)
	}
	if s.survey != nil && len(s.survey.Obstacles) > 0 {
		return s.survey.Obstacles[0]
	}
	return problem.Problem{}
}

func (m *Mover) lacksMeans(s situation) problem.Problem {
	name := m.program.name()
	if obstacle := m.program.obstacle(s); obstacle.Exists() {
		return obstacle
	}
	if s.Restart == nil && s.survey != nil && !s.survey.CanRestart {
		return problem.NoSupervisor.With(name.Title(), name.Block())
	}
	if s.Restart != nil {
		if _, err := exec.LookPath(s.Restart[0]); err != nil {
			return problem.RestartMissing.With(name.Block(), err)
		}
	}
	return problem.Problem{}
}

func (m *Mover) prepare(ctx context.Context, s situation) restart.Outcome {
	move := s.State.Move
	if s.survey == nil || s.Restart == nil && !s.survey.CanRestart {
		m.Refresh(ctx)
		s = m.now()
	}
	if obstacle := m.lacksMeans(s); obstacle.Exists() {
		return restart.Outcome{Failure: obstacle}
	}
	if addr := s.exposed(move); addr.IsValid() {
		return restart.Outcome{Failure: problem.WouldBePublic.With(addr, move.Changes[addr])}
	}
	if outcome := m.program.clear(ctx, s); outcome.Failure.Exists() {
		return outcome
	}

	placement, _ := m.now().placement(move)
	m.surveying.Lock()
	defer m.surveying.Unlock()
	switch survey, err := m.takeSurvey(ctx, s, admin.Request{Action: admin.Prepare, Placement: placement}); {
	case err != nil:
		return restart.Outcome{Failure: problem.RootPartFails.With(err), IsPassing: !move.IsRequested}
	case len(survey.Obstacles) > 0:
		return restart.Outcome{Failure: survey.Obstacles[0]}
	}
	return restart.Outcome{}
}

// start begins the restart. Cut short, that would leave the agent stopped, so only its own limit ends it.
func (m *Mover) start(ctx context.Context, s situation) {
	m.opts.Restarted()
	ended := make(chan restart.Outcome, 1)
	m.started = ended
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), restartLimit)
		defer cancel()
		switch err := m.restart(ctx, s); {
		case err == nil:
			ended <- restart.Outcome{}
		case ctx.Err() != nil:
			ended <- restart.Outcome{Failure: problem.RestartHung.With(restartLimit)}
		default:
			ended <- restart.Outcome{Failure: problem.RestartFailed.With(err)}
		}
	}()
}

func (m *Mover) restart(ctx context.Context, s situation) error {
	hasLeft := s.State.Goodbye.IsSaid && s.instance == s.State.Instance
	if s.Restart == nil {
		grace := shutdownTime
		if hasLeft {
			grace = 0
		}
		_, err := m.do(ctx, s, admin.Request{Action: admin.Restart, Grace: grace})
		return err
	}
	if hasLeft { // the rest of its shutdown only takes time; if it can't be killed, the command waits for that
		time.AfterFunc(signalTime, func() { _, _ = m.do(ctx, s, admin.Request{Action: admin.Kill}) })
	}
	return runCommand(ctx, s.Restart, m.opts.StateDir, func() bool {
		instance := launch.Listener(s.agent.port)
		return instance != 0 && instance != s.instance
	})
}
