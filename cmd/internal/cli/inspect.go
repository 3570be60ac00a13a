package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/binder/observe"
	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/cmd/internal/state"
	"github.com/readdress/readdress/cmd/internal/view"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/etcd"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

func (a *app) validateCommand() *cobra.Command {
	return with(&cobra.Command{
		Use:   "validate",
		Short: "Check the configuration",
		Long: `Check the configuration, and exit 1 with the file, line and cause of each error.

Neither the network nor Consul is asked, so the exit status is the same on any
machine. A token or certificate file that is missing here is a warning.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			cfg, err := config.Load(a.flags)
			if err != nil {
				return err
			}
			for _, warning := range slices.Concat(cfg.Warnings, cfg.MissingFiles()) {
				a.stderr.Linef("warning: %s; %s", warning.Message, warning.Cure)
			}
			a.stdout.Linef("The config is valid: %s, %s, %s.", view.Count(len(cfg.Sources), "file"),
				view.Count(len(cfg.Bindings), "binding"), view.Count(len(cfg.Registrar.Declared), "declared service"))
			return nil
		},
	}, a.configFlags, a.interfaceFlag)
}

func (a *app) planCommand() *cobra.Command {
	return with(&cobra.Command{
		Use:   "plan",
		Short: "Show what would change, field by field, and write nothing",
		Long: `Show what a daemon would write if it ran on the configuration as it is now on
disk, and which services would not move. With --interface, show a move from
the configured interface to that one. The daemon need not be running.

Exits 0 when it could plan, and 1 when it could not. With --strict, exits 2 when
anything would not move.`,
		Example: `  readdress plan --interface eth1
  readdress plan --strict --interface static:198.51.100.10   # before the host has that address`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			plan, err := a.plan(cmd.Context())
			if err != nil {
				return err
			}
			if !a.strict {
				a.tryNomad(cmd.Context(), &plan)
			} else if err := a.askNomad(cmd.Context(), &plan, nomadLimit); err != nil {
				return fmt.Errorf("can't tell whether everything would move: %w", err)
			}
			err = a.show(plan, func() { a.stdout.Plan(plan) })
			if err == nil && a.strict && planIsIncomplete(plan) {
				return errNeedsLook
			}
			return err
		},
	}, a.configFlags, a.interfaceFlag, a.jsonFlag, a.strictFlag)
}

func (a *app) plan(ctx context.Context) (control.Status, error) {
	cfg, err := config.Load(a.flags)
	if err != nil {
		return control.Status{}, err
	}
	return a.planFor(ctx, cfg)
}

func (a *app) planFor(ctx context.Context, cfg *config.Config) (control.Status, error) {
	setup, err := services.NewSetup(cfg.Registrar, nil)
	if err != nil {
		return control.Status{}, err
	}
	// The services are on the files' interface, if they name one, and go from there to the flag's.
	steps := [][]binder.Spec{cfg.Bindings}
	if len(a.flags.Interface) > 0 {
		if unflagged, err := config.Parse(cfg.Sources, config.Flags{}); err == nil {
			steps = [][]binder.Spec{unflagged.Bindings, cfg.Bindings}
		}
	}
	seen, err := observe.Look(observe.NeedsOf(slices.Concat(steps...)))
	if err != nil {
		return control.Status{}, err
	}
	stored, err := state.Read(cfg.StateDir)
	if err != nil {
		a.stderr.Linef("Planning without the daemon's state, so former addresses are unknown: %v", err)
	}
	memory, _ := state.ReadAgents(cfg.StateDir) // the agent is asked anyway
	host := binder.Host{History: memory.Recall(stored.History, time.Now())}
	var hosts []binder.Host
	for _, specs := range steps {
		host = seen.Bind(specs, host.History.Hurried(), time.Now())
		host, _ = host.Forget(nil, cfg.Registrar.Follow.ForgetAfter, time.Now())
		host.Cause = "plan"
		hosts = append(hosts, host)
	}

	foreseen := agents.Foresee(ctx, agents.Options{StateDir: cfg.StateDir, Memory: memory},
		agents.Input{Settings: cfg.Agents(), Host: host, Consul: setup.Client()})
	planned, err := services.Plan(ctx, stored.Registrar, setup, foreseen.Launch().Config, foreseen.NomadCalls(), hosts...)
	withoutConsul := cfg.ConsulIsOptional && services.IsAbsent(err)
	if withoutConsul {
		planned = services.New(services.Options{})
	} else if err != nil {
		return control.Status{}, err
	}
	claims, _ := state.ReadEtcd(cfg.StateDir) // as for the rest of the state
	keys := etcd.Plan(ctx, cfg.Etcd, etcd.Options{Memory: claims}, host)

	report := planned.Report()
	report.Problems, report.Warnings = problem.Shown(slices.Concat(foreseen.Problems(planned.HasNomadClient()), planned.Problems(), keys.Problems(), cfg.Warnings))
	status := control.NewStatus(a.version, host.Bindings, report)
	status.Launch, status.Keys, status.WithoutConsul = foreseen.Launch(), keys.Keys(), withoutConsul
	return status, nil
}

func (a *app) resolveCommand() *cobra.Command {
	return with(&cobra.Command{
		Use:   "resolve [SELECTOR...]",
		Short: "Show each interface and address, and why it is picked or passed over",
		Long: `Resolve the selectors, in order of preference, against this host's network.
With none, resolve each binding of the configuration; with no configuration
either, resolve "*". Exits 2 when no address is found.

A selector is a name or label (eth0, eth0:1), a glob (en*), a CIDR (10.0.0.0/8),
default-route, inet, inet6, NAME:inet, NAME:inet6, NAME[INDEX], static:ADDRESS,
or a go-sockaddr template.`,
		Example: `  readdress resolve eth0 eth1
  readdress resolve 10.0.0.0/8
  readdress resolve '{{ GetPrivateIP }}'`,
		RunE: func(_ *cobra.Command, args []string) error {
			specs, history, err := a.specsToResolve(args)
			if err != nil {
				return err
			}
			seen, err := observe.Look(observe.NeedsOf(specs))
			if err != nil {
				return err
			}
			resolutions := make([]view.Resolution, len(specs))
			for i, spec := range specs {
				binding, verdicts := binder.Explain(seen.Network, seen.Evaluated(spec), history[spec.Name], time.Now())
				resolutions[i] = view.Resolution{Binding: control.NewBinding(binding), Candidates: verdicts}
			}
			err = a.show(map[string]any{"bindings": resolutions}, func() { a.stdout.Resolutions(resolutions) })
			if err == nil && slices.ContainsFunc(resolutions, func(r view.Resolution) bool { return len(r.Addresses) == 0 }) {
				return errNeedsLook
			}
			return err
		},
	}, a.configFlags, a.jsonFlag)
}

func (a *app) specsToResolve(args []string) ([]binder.Spec, binder.History, error) {
	if len(args) == 0 {
		cfg, err := config.Load(a.flags)
		if err == nil {
			// The daemon's past decides between equals. Without it, this is what a first start would pick.
			stored, _ := state.Read(cfg.StateDir)
			return cfg.Bindings, stored.History, nil
		}
		if a.flags.Path != "" || !errors.Is(err, fs.ErrNotExist) {
			return nil, nil, err
		}
		args = []string{"*"}
	}
	selectors, err := config.ParseSelectors(args)
	return []binder.Spec{{Name: binder.Default, Selectors: selectors}}, nil, err
}
