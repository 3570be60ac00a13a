package mover

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/agents/restart"
)

const (
	// leisure keeps a survey away from a move's disk work.
	leisure = 100 * time.Millisecond
	// surveyPause is the least time between two surveys that nobody waits for. Each may start a process as root.
	surveyPause = 500 * time.Millisecond
)

// surveySoon needs m.mu.
func (m *Mover) surveySoon() {
	if m.surveyAt.IsZero() {
		m.surveyAt = time.Now().Add(max(leisure, time.Until(m.surveyedAt.Add(surveyPause))))
		m.Poke()
	}
}

func (m *Mover) isSurveyDue() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return !m.surveyAt.IsZero() && !time.Now().Before(m.surveyAt)
}

// Refresh finds out afresh how the agent was started, and sees to it that its next start, by whoever, is in the right place.
func (m *Mover) Refresh(ctx context.Context) {
	m.surveying.Lock()
	defer m.surveying.Unlock()
	// Until the agent has been seen, its file may not be found. It must be learned from before it is rewritten.
	isSeen := m.now().agent.port != 0
	var isFirst bool
	m.change(func() { isFirst, m.isSurveyed, m.surveyAt = !m.isSurveyed, isSeen, time.Time{} })
	if s := m.now(); isFirst && (s.isEnabled || s.File != "") {
		if survey, err := m.takeSurvey(ctx, s, admin.Request{Action: admin.Look}); err == nil {
			m.adopt(ctx, s, survey)
		}
	}

	s := m.now()
	if !isSeen && s.File == "" {
		return
	}
	placement, isComplete := s.placement(s.underWay())
	request := admin.Request{Action: admin.Keep, Placement: placement}
	switch {
	case !s.isEnabled || s.agent.hasPeers && (!s.Config.Agent.AllowServer || m.program.name() == launch.Nomad):
		request = admin.Request{Action: admin.Look}
	case !isComplete:
		request.Action = admin.Look
	case s.State.Phase == restart.Preparing: // Prepare's file stands
		return
	case s.agent.raft.IsValid() && (s.State.Phase == restart.Leaving || s.State.Phase == restart.Starting):
		return // so does its peers.json: Nomad exits if that goes while it reads it
	}
	_, _ = m.takeSurvey(ctx, s, request) // a failure is kept, as an obstacle
}

// Survey is Refresh for `plan`. It changes nothing.
func (m *Mover) Survey(ctx context.Context) {
	m.change(func() { m.instance = launch.Listener(m.program.lastSeen(m.input.Host).port) })
	s := m.now()
	placement, _ := s.placement(restart.Move{})
	if s.agent.port != 0 {
		_, _ = m.takeSurvey(ctx, s, admin.Request{Action: admin.Look, Placement: placement}) // as above
	}
}

// A Launch says how an agent was started. What is not known is empty.
type Launch struct {
	Unit string `json:"unit,omitempty"`
	// Config holds the files and folders that it loads.
	Config []string `json:"config,omitempty"`
	// AddressFile is where that is or would be.
	AddressFile string `json:"address_file,omitempty"`
}

// Launch returns what the last survey has found.
func (m *Mover) Launch() Launch {
	survey := cmp.Or(m.now().survey, &admin.Survey{})
	return Launch{survey.Launch.Unit, survey.Launch.Places, survey.AddressFile}
}

// adopt deletes a file of ours that the config no longer wants, and learns from one that we have no memory of.
func (m *Mover) adopt(ctx context.Context, s situation, survey admin.Survey) {
	if s.File != "" && (!s.isEnabled || s.File != survey.AddressFile && survey.AddressFile != "") {
		s.AddressFile = s.File
		if _, err := m.do(ctx, s, admin.Request{Action: admin.Remove}); err != nil {
			m.opts.Log.Warn("address file not removed", zap.String("file", s.File), zap.Error(err))
			return
		}
		m.opts.Log.Info("address file removed", zap.String("file", s.File))
		m.change(func() { m.memory.File, m.memory.Removed = "", s.File })
	}
	if s.File != "" || !s.isEnabled || !survey.HasFile {
		return
	}
	for _, addrs := range survey.Moved {
		binding := binder.Default
		if at := slices.IndexFunc(addrs, s.Host.History.Knows); at >= 0 {
			binding, _ = s.Host.Holder(addrs[at])
		}
		m.opts.Recall(ctx, binding, addrs)
	}
	m.change(func() { m.memory.File = survey.AddressFile })
}

func (m *Mover) takeSurvey(ctx context.Context, s situation, request admin.Request) (admin.Survey, error) {
	answer, err := m.do(ctx, s, request)
	survey := answer.Survey
	if ctx.Err() != nil {
		return survey, ctx.Err()
	}
	if survey.Wrote {
		m.opts.Log.Info("address file written", zap.String("file", survey.AddressFile))
	}
	if survey.HasFile {
		m.files.FollowConfig(append(survey.Files, survey.AddressFile))
	}
	m.change(func() {
		if m.surveyErr, m.surveyedAt = err, time.Now(); err != nil {
			return
		}
		if m.memory.Named = survey.Named; s.agent.port != 0 { // without one, the agent was not looked for
			m.survey = &survey
		}
		if survey.HasFile && request.Action != admin.Look {
			m.memory.File, m.memory.Removed = survey.AddressFile, ""
		}
	})
	m.opts.Stepped()
	return survey, err
}

// do makes a request about the agent.
func (m *Mover) do(ctx context.Context, s situation, request admin.Request) (admin.Answer, error) {
	request.Program, request.Port = m.program.name(), s.agent.port
	a := admin.Admin{StateDir: m.opts.StateDir, AddressFile: s.AddressFile}
	if request.Program == launch.Consul {
		a.ConfigDirs = s.Config.Registrar.Consul.ConfigDirs
	}
	return a.Do(ctx, request)
}
