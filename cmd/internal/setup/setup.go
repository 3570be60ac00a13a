// Package setup makes a host ready in one command. It works out a Plan from the agents that run, and carries that out.
//
// It only adds what is missing, to files of its own. So the operator's settings win, and a second run changes nothing.
package setup

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar/agents/admin"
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
	// grpc holds the addresses on which Consul serves gRPC: without TLS, and with it.
	grpc [][]netip.Addr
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
		s.cost("readdress is not running, so the host's agent and registrations would stay on the old address")
	}
	if err := s.lookAtConsul(ctx); err != nil {
		return nil, err
	}
	nomadStage, err := s.lookAtNomad(ctx)
	if err != nil {
		return nil, err
	}

	cfg := draft.config()
	if etcd := cfg.Etcd; etcd != nil {
		s.units.show(etcd.CAFile, etcd.CertFile, etcd.KeyFile, etcd.PasswordFile)
	}
	daemonStage, err := s.daemonStage(cfg)
	if err != nil {
		return nil, err
	}
	networkdStage, err := s.networkdStage()
	if err != nil {
		return nil, err
	}
	s.stages = []stage{networkdStage, daemonStage, nomadStage} // the daemon's checks it, even if it changes nothing
	s.Config = cfg
	return &s.Plan, nil
}

func (s *survey) cost(format string, args ...any) {
	s.Costs = append(s.Costs, fmt.Sprintf(format, args...))
}

func (s *survey) leave(format string, args ...any) {
	s.Steps = append(s.Steps, fmt.Sprintf(format, args...))
}
