package agents

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/internal/nft"
)

// Refresh asks the servers about the node, and looks at how its agents were started. It changes nothing on the host.
func (l *Loop) Refresh(ctx context.Context) {
	if s := l.Report().s; s.input != nil {
		s.lookAtAll(ctx)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second) // what was found in time is of use
		defer cancel()
		l.change(ctx, s.recorded...)
	}
}

// Foresee returns what a daemon would report after its first look, for a command that runs without one. It changes nothing.
func Foresee(ctx context.Context, opts Options, in Input) Report {
	opts.System, opts.Log = cmp.Or[System](opts.System, linux{}), zap.NewNop()
	opts.Memory.Consul.Restart, opts.Memory.Nomad.Restart, opts.Memory.Cover = restart.Memory{}, restart.Memory{}, CoverMemory{}
	s := newState(&opts, time.Now())
	in.Consul.Follow(in.Host)
	s.take(newInput(in, s.now))
	s.observe()
	s.lookAtAll(ctx)
	return Report{&s}
}

func (s *state) lookAtAll(ctx context.Context) {
	s.isThorough = true
	consul, nomad := s.situations()
	s.together(ctx, lookAtConsul, lookAtNomad, consul.work(situation.lookAtLaunch), nomad.work(situation.lookAtLaunch))
	rest := []work{lookAtPaths, lookAtSessions}
	for _, a := range []situation{consul, nomad} {
		if a.survey == nil || a.surveyedAt.Before(a.instanceAt) { // it has only now been seen
			rest = append(rest, a.work(situation.lookAtLaunch))
		}
	}
	s.together(ctx, rest...)
	if s.mayAskRights() {
		lookAtRights(ctx, s)
	}
}

// Undo is for the removal of the package, and runs as root. It returns a survey of each agent whose address file it has deleted.
func Undo(ctx context.Context, settings Settings) (removed []admin.Survey, err error) {
	files := map[launch.Program]string{
		launch.Consul: settings.Consul.AddressFile, launch.Nomad: cmp.Or(settings.Nomad, &NomadSettings{}).AddressFile,
	}
	errs := []error{nft.EndGoodbye()}
	for program, file := range files {
		root := admin.Admin{StateDir: admin.RootStateDir, AddressFile: file}
		if answer, _ := root.Do(ctx, admin.Request{Action: admin.Look, Program: program}); answer.Survey.HasFile {
			_, err := root.Do(ctx, admin.Request{Action: admin.Remove, Program: program})
			removed, errs = append(removed, answer.Survey), append(errs, err)
		}
	}
	return removed, errors.Join(errs...)
}
