package health

import (
	"context"
	"errors"
	"net"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services/internal/diagnose"
	"github.com/readdress/readdress/registrar/services/internal/plan"
)

var (
	agent   = &consul.Snapshot{Info: consul.Info{Version: "1.21.4"}}
	refused = &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
)

func problems(t *testing.T, m *Monitor, bindings ...binder.Binding) []problem.Problem {
	client, err := consul.New(consul.Settings{Address: "127.0.0.1:8500"}, nil) // which is never called
	require.NoError(t, err)
	return m.State().Problems(client, bindings)
}

func TestEachOutageHasItsOwnCure(t *testing.T) {
	for want, err := range map[problem.Kind]error{
		problem.AgentDown:      refused,
		problem.AgentHangs:     context.DeadlineExceeded,
		problem.AgentThrottles: api.StatusError{Code: http.StatusTooManyRequests},
		problem.AgentFails:     api.StatusError{Code: http.StatusBadGateway},
		problem.OutOfFiles:     &net.OpError{Op: "dial", Err: syscall.EMFILE},
		problem.TokenRefused:   api.StatusError{Code: http.StatusForbidden},
	} {
		var m Monitor
		m.Read(nil, err)
		list := problems(t, &m)
		require.Len(t, list, 1)
		require.Equal(t, want.Cure, list[0].Cure, err)

		m.Read(agent, nil)
		require.Empty(t, problems(t, &m))
		require.Equal(t, 1, m.State().Totals.AgentErrors)
	}
}

func TestAnAgentThatTakesNoWritesIsOutUntilOneWorksOrNoneIsLeft(t *testing.T) {
	for name, end := range map[string]func(*Monitor){
		"one works":    func(m *Monitor) { m.Wrote(true, nil) },
		"none is left": func(m *Monitor) { m.Planned(plan.Result{Settled: true}, diagnose.Diagnosis{}) },
	} {
		var m Monitor
		m.Wrote(false, refused)
		m.WritesEnded(refused, nil)
		m.Read(agent, nil)
		m.Planned(plan.Result{}, diagnose.Diagnosis{})
		require.Len(t, problems(t, &m), 1, "a read says nothing about writes")

		end(&m)

		require.Empty(t, problems(t, &m), name)
		require.Equal(t, 1, m.State().Totals.WriteErrors)
	}
}

func TestWhatWasFoundBeforeAnOutageIsNeitherShownNorSolved(t *testing.T) {
	var m Monitor
	harm := problem.CheckCritical.With("beat")
	m.Planned(plan.Result{}, diagnose.Diagnosis{Problems: []problem.Problem{harm}})
	require.Equal(t, []problem.Problem{harm}, problems(t, &m))

	m.Read(nil, refused)

	harm.Unchecked = true
	require.Contains(t, problems(t, &m), harm)
}

func TestABindingWithNoAddressAndAnUnwatchedMoveAreTold(t *testing.T) {
	var m Monitor
	m.WritesEnded(nil, errors.New("no inotify"))

	harm, warnings := problem.Shown(problems(t, &m, binder.Binding{Name: binder.Default, Reason: "eth0 is down"}))

	require.Contains(t, harm[0].Message, "eth0 is down")
	require.Contains(t, warnings[0].Message, "no inotify")
}

func TestOnlyTheFirstReadAfterAChangeSkipsAskingTheAgentAboutItself(t *testing.T) {
	for name, c := range map[string]struct {
		since func(*Monitor)
		skips bool
	}{
		"nothing has happened": {func(*Monitor) {}, true},
		"another read":         {func(m *Monitor) { m.Reading(time.Time{}) }, false},
		"a failed read":        {func(m *Monitor) { m.Read(nil, refused) }, false},
		"a restart":            {(*Monitor).Restarted, false},
		"another agent":        {(*Monitor).Replaced, false},
	} {
		var m Monitor
		m.Read(agent, nil)
		changedAt := time.Now()
		c.since(&m)
		require.Equal(t, c.skips, m.Reading(changedAt).Version != "", name)
	}
}
