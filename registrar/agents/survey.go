package agents

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/event"
)

// This file finds out how an agent was started, and sees to it that its next start, by whoever, is in the right place.

// leisure keeps a survey away from a move's disk work.
const leisure = 100 * time.Millisecond

func (a *agent) surveySoon(now time.Time) {
	if a.surveyAt.IsZero() {
		a.surveyAt = latest(now.Add(leisure), a.surveyedAt.Add(rootPause))
	}
}

func (l *Loop) watchFiles() (stop func()) {
	watch := func(name launch.Program, jobs *agentJobs) (stop func()) {
		changed := message{changes: []change{func(s *state) { s.of(name).surveySoon(s.now) }}}
		jobs.followFiles, stop = l.opts.System.WatchFiles(func() { l.post(changed) })
		return stop
	}
	stopConsuls, stopNomads := watch(launch.Consul, &l.jobs.consul), watch(launch.Nomad, &l.jobs.nomad)
	return func() {
		stopConsuls()
		stopNomads()
	}
}

// isFileCurrent reports that the address file has been worked out for where the next start is to be.
func (l *Loop) isFileCurrent(a situation) bool {
	placement, _ := a.placement()
	return a.kept != nil && !l.jobsOf(a).survey.isRunning() && a.kept.Equal(placement) && (!a.isWithheld || a.mayBeCopy())
}

func (l *Loop) keepFile(ctx context.Context, a situation) {
	jobs := l.jobsOf(a)
	isPreparing := a.Doing == restart.Prepare || a.Doing == restart.Cover
	if jobs.survey.isRunning() || isPreparing || a.place.port == 0 && a.File == "" {
		return
	}
	if !a.isAdopted { // the file must be learned from before it is rewritten
		l.start(ctx, &jobs.survey, a.work(situation.adopt))
		return
	}
	isOutdated := (a.isFollowed || a.File != "") && !l.isFileCurrent(a)
	switch {
	case a.Debt != restart.NoDebt && !isOutdated: // Nomad exits if its peers.json is touched while it reads it
		return
	case a.Debt != restart.NoDebt:
		a.surveyAt = a.now
	case isOutdated:
		a.surveySoon(a.now)
	}
	if !a.surveyAt.IsZero() && l.isTime(a.surveyAt) {
		a.surveyAt = time.Time{}
		followFiles := jobs.followFiles
		l.start(ctx, &jobs.survey, a.work(func(a situation, ctx context.Context) {
			if survey := a.keep(ctx); survey.HasFile {
				followFiles(append(survey.Files, survey.AddressFile))
			}
		}))
	}
}

func (a situation) keep(ctx context.Context) admin.Survey {
	placement, isComplete := a.placement()
	request := admin.Request{Action: admin.Keep, Placement: placement}
	// A start that is owed is made whatever the settings are by now.
	isWithheld := a.Debt == restart.NoDebt && a.mayBeCopy()
	if mayWrite := a.Debt != restart.NoDebt || a.mayMove(); !isComplete || !mayWrite || isWithheld {
		request = a.lookRequest()
	}
	survey, _ := a.takeSurvey(ctx, request) // a failure is kept, as an obstacle
	a.note(func(a situation) {
		if a.kept, a.isWithheld = &placement, isWithheld; survey.Wrote {
			a.observe()
			a.State = a.Rewritten(a.seen)
		}
	})
	return survey
}

// mayMove is false for an agent that the settings leave to the operator.
func (a situation) mayMove() bool {
	return a.isEnabled && (!a.place.hasPeers || a.name == launch.Consul && a.Settings.Consul.AllowServer)
}

// lookRequest changes nothing.
func (a situation) lookRequest() admin.Request {
	request := admin.Request{Action: admin.Look}
	if a.mayMove() {
		request.Placement, _ = a.placement()
	}
	return request
}

func (a situation) lookAtLaunch(ctx context.Context) {
	if a.place.port != 0 || a.File != "" {
		_, _ = a.takeSurvey(ctx, a.lookRequest()) // a failure is kept, as an obstacle
	}
}

// adopt deletes a file of ours that the config no longer wants, and learns from one that we have no memory of.
func (a situation) adopt(ctx context.Context) {
	settings := a.Settings
	defer a.note(func(a situation) {
		a.isAdopted = a.Settings == settings
		a.surveySoon(a.now)
	})
	if !a.isEnabled && a.File == "" {
		return
	}
	survey, err := a.takeSurvey(ctx, admin.Request{Action: admin.Look})
	switch isElsewhere := a.File != survey.AddressFile && survey.AddressFile != ""; {
	case err != nil:
	case a.File != "" && (!a.isEnabled || isElsewhere):
		a.removeFile(ctx)
	case a.File == "" && survey.HasFile:
		for _, addrs := range survey.Moved {
			binding := binder.Default
			if at := slices.IndexFunc(addrs, a.Host.History.Knows); at >= 0 {
				binding, _ = a.Host.Holder(addrs[at])
			}
			a.Recall(ctx, binding, addrs)
		}
		a.note(func(a situation) { a.File = survey.AddressFile })
	}
}

func (a situation) removeFile(ctx context.Context) {
	file := a.File
	a.AddressFile = file
	if _, err := a.do(ctx, admin.Request{Action: admin.Remove}); err != nil {
		a.Log.Warn("address file not removed", zap.String("file", file), zap.Error(err))
		return
	}
	a.Log.Info("address file removed", zap.String("file", file))
	a.note(func(a situation) { a.File, a.Removed = "", file })
}

func (a situation) takeSurvey(ctx context.Context, request admin.Request) (admin.Survey, error) {
	began, wasLookedFor := time.Now(), a.place.port != 0
	answer, err := a.do(ctx, request)
	survey := answer.Survey
	if ctx.Err() != nil {
		return survey, ctx.Err()
	}
	if survey.Wrote {
		written := event.Event{Kind: event.AddressFileWritten, Reason: "file=" + survey.AddressFile}
		a.Log.Info("address file written", written.Unlogged(), zap.String("file", survey.AddressFile))
	}
	var commandErr error
	if a.Restart != nil {
		commandErr = a.System.FindCommand(a.Restart)
	}

	a.note(func(a situation) {
		if survey.HasFile && request.Action != admin.Look {
			a.File, a.Removed = survey.AddressFile, ""
		}
		if began.Before(a.surveyedAt) && request.Action == admin.Look {
			return
		}
		if a.surveyErr, a.commandErr, a.surveyedAt = err, commandErr, began; err != nil {
			return
		}
		if a.Named = survey.Named; wasLookedFor {
			a.survey = &survey
			a.noteLife(answer.Life, began)
		}
	})
	return survey, err
}
