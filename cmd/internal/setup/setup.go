// Package setup makes a host ready in one command. It works out a Plan from the agents that run, and carries that out.
//
// It only adds what is missing, to files of its own. So the operator's settings win, and a second run changes nothing.
package setup

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/cmd/internal/node"
	"github.com/readdress/readdress/cmd/internal/node/admin"
	"github.com/readdress/readdress/cmd/internal/observe"
	"github.com/readdress/readdress/cmd/internal/state"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/problem"
)

// askLimit is how long an agent gets for an answer.
const askLimit = 10 * time.Second

// root finds and restarts agents, with what the part that runs as root knows of them.
var root = admin.Admin{StateDir: admin.RootStateDir}

// A survey is a Plan in the making.
type survey struct {
	Plan
	draft *draft
	units units
	// askSecret has the operator type a token.
	askSecret func(question string) (string, error)
	// environment holds the variables that name an agent's address, certificates and token.
	environment map[string]string
}

// Look returns the plan for this host. It changes nothing but its own environment.
func Look(ctx context.Context, flags config.Flags, askSecret func(question string) (string, error)) (*Plan, error) {
	draft, err := readDraft(flags)
	if err != nil {
		return nil, err
	}
	s := &survey{draft: draft, askSecret: askSecret, environment: takeEnvironment()}
	s.units, s.Manual = readUnits(ctx, draft.location)
	if !s.units.service.isActive && s.Manual == "" {
		s.cost("readdress is not running, so the node would drop out of the cluster, and its services would stay on the old address")
	}
	if err := s.lookAtConsul(ctx); err != nil {
		return nil, err
	}
	nomadStage, err := s.lookAtNomad(ctx)
	if err != nil {
		return nil, err
	}

	cfg := draft.config()
	daemonStage, err := s.daemonStage(cfg)
	if err != nil {
		return nil, err
	}
	s.stages = []stage{daemonStage, nomadStage} // the first checks the daemon, even if it changes nothing
	s.Warnings, err = foresee(ctx, cfg)
	return &s.Plan, err
}

func (s *survey) cost(format string, args ...any) {
	s.Costs = append(s.Costs, fmt.Sprintf(format, args...))
}

func (s *survey) leave(format string, args ...any) {
	s.Steps = append(s.Steps, fmt.Sprintf(format, args...))
}

// foresee returns what a daemon would say of the agents.
func foresee(ctx context.Context, cfg *config.Config) ([]problem.Problem, error) {
	client, err := consul.New(cfg.Registrar.Consul, nil)
	if err != nil {
		return nil, err
	}
	stored, _ := state.Read(cfg.StateDir) // without either, this is what a first start would find
	memory, _ := node.ReadMemory(cfg.StateDir)
	host, err := bind(cfg.Bindings, memory.Recall(stored.History, time.Now()))
	if err != nil {
		return nil, err
	}
	harm, warnings := problem.Shown(node.Foresee(ctx, node.Input{Config: cfg, Host: host, Consul: client}, memory).Problems())
	return slices.Concat(harm, warnings), nil
}

func bind(specs []binder.Spec, history binder.History) (binder.Host, error) {
	seen, err := observe.Look(observe.NeedsOf(specs))
	if err != nil {
		return binder.Host{}, err
	}
	return seen.Bind(specs, history.Hurried(), time.Now()), nil
}
