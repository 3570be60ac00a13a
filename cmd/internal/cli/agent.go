package cli

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/readdress/readdress/cmd/internal/addressfile"
	"github.com/readdress/readdress/cmd/internal/cluster"
	"github.com/readdress/readdress/cmd/internal/deadconn"
	"github.com/readdress/readdress/cmd/internal/history"
	"github.com/readdress/readdress/cmd/internal/mover"
	"github.com/readdress/readdress/cmd/internal/observe"
	"github.com/readdress/readdress/cmd/internal/privileged"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar"
)

func (a *app) moveAgentCommand() *cobra.Command {
	return with(&cobra.Command{
		Use:   "move-agent",
		Short: "Restart the Consul agent on the new address, and wait until a server has it there",
		Long: `Have the daemon restart the Consul agent on the address that its services have
moved to, while the old one still works. It needs an agent block in the config.
An agent that is there already is not restarted.

A restart ends the node's sessions and locks, and each check is critical until it
has run again. The command waits up to 15 s for that too.

Exits 0 once a server has the agent on the new address, 2 when it is not back
within 90 s, and 1 when no restart was tried.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			began := time.Now()
			outcome, err := a.findDaemon(cmd.Context()).MoveAgent(cmd.Context())
			switch {
			case err != nil:
				return a.withConfigError(err)
			case outcome.NotBack:
				a.stderr.Error(errors.New(outcome.Error))
				return errNeedsLook
			case outcome.Error != "":
				return errors.New(outcome.Error)
			}
			a.stdout.Linef("A Consul server has the agent on %s, after %s.", outcome.Address, time.Since(began).Round(100*time.Millisecond))
			return nil
		},
	}, a.configFlags)
}

// packageCommands are what the package's units and scripts run, as root.
func (a *app) packageCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use: "serve-agent-request", Short: "Answer one request of the daemon's, on standard input", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return privileged.Serve(cmd.Context(), os.Stdin, os.Stdout)
		},
	}, {
		Use: "remove-address-file", Short: "Delete the file that gives the Consul agent its address", Hidden: true, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return a.removeAddressFile() },
	}}
}

func (a *app) removeAddressFile() error {
	path := config.DefaultAddressFile
	if cfg, err := config.Load(a.flags); err == nil && cfg.Agent != nil {
		path = cfg.Agent.AddressFile
	}
	if f, err := addressfile.Read(path); err != nil || !f.Advertise.IsValid() {
		return err
	}
	network, err := netwatch.Read(netwatch.Options{})
	if stale := addressfile.Stale(path, network); err == nil && stale != "" {
		a.stderr.Linef("warning: %s is being removed, and %s. Correct that before Consul is restarted.", path, stale)
	}
	return addressfile.Remove(path)
}

// planNode adds to a plan what going through hosts in turn would mean for the agent itself, and for Nomad.
func planNode(ctx context.Context, report *registrar.Report, cfg *config.Config, setup *registrar.Setup, pasts observe.Pasts, hosts []registrar.Host) {
	memory := mover.ReadMemory(cfg.StateDir)
	in := mover.Input{Config: cfg, History: memory.History.Seeded(pasts)}
	for _, host := range hosts {
		seen := history.Host{Network: host.Network, Bindings: host.Bindings, From: cfg.Registrar.Follow.From, Keep: report.Agent.NodeAddress}
		in.Network, in.History = host.Network, in.History.Next(seen, time.Now())
		in.Departures = in.History.Departures(seen)
	}
	watcher := cluster.NewWatcher(cluster.Options{Known: memory.Known})
	watcher.Update(cluster.Input{Client: setup.Client(), Network: in.Network, Departures: in.Departures})
	view := watcher.Look(ctx)
	problems, warnings := mover.Plan(in, watcher.Known())
	mover.Merge(report, problems, warnings, view)
	if !cfg.CloseDeadConnections { // whether the daemon could is for `status` to say
		report.Warnings = append(report.Warnings, deadconn.Missed(report.Services)...)
	}
}
