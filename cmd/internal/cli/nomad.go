package cli

import (
	"context"
	"slices"
	"time"

	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/nomad"
	"github.com/readdress/readdress/registrar/problem"
)

// Nomad's client passes our questions on to its servers, which a change of address can cut off. So `status` waits only briefly.
const (
	nomadLimit         = 10 * time.Second
	nomadLimitOfStatus = 2 * time.Second
)

// tryNomad is askNomad for a command whose exit status does not rest on the answer.
func (a *app) tryNomad(ctx context.Context, s *control.Status) {
	isSaid := slices.ContainsFunc(s.Warnings, func(w problem.Problem) bool { return w.HasCodeOf(problem.NomadUnasked) })
	if err := a.askNomad(ctx, s, nomadLimitOfStatus); err != nil && !isSaid {
		s.Warnings = append(s.Warnings, problem.NomadUnasked.With(err))
	}
}

// askNomad adds what Nomad knows to s, if the configuration has a nomad block. The daemon reads allocations only after a change, and may lack the token.
func (a *app) askNomad(ctx context.Context, s *control.Status, limit time.Duration) error {
	cfg, _ := config.Load(a.flags) // a command that needs a valid one has said so
	if cfg == nil || cfg.Nomad == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	network, err := netwatch.Read(netwatch.Options{})
	if err != nil {
		return err
	}
	node, err := nomad.Read(ctx, cfg.Nomad.Settings)
	node.Annotate(&s.Report, network) // even a part of the answer is of use
	return err
}
