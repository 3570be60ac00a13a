package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/agents/admin"
)

func (a *app) moveAgentCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "move-agent",
		Short: "Restart the Consul agent on the new address, and wait until a server has it there",
		Long: `Have the daemon restart the Consul agent on the address that its services have
moved to, while the old one still works, and then Nomad's if nomad.move is set.
An agent that is there already is not restarted. Servers take turns.

A restart of Consul ends the node's sessions and releases their locks, and one of
Nomad restarts the tasks whose templates would give another text. If there are
any, the command names them and does nothing, unless it is forced.
Exits 0 once a server has the agent on the new address, 2 when it is not back
within 90 s (a server: 10 minutes), and 1 when its restart was not tried.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			began := time.Now()
			outcome, err := a.findDaemon(cmd.Context()).MoveAgent(cmd.Context(), agents.Request{
				IsForced: force,
				Waiting:  func(reason string) { a.stderr.Linef("waiting: %s", reason) },
				Note:     func(note string) { a.stderr.Linef("note: %s", note) },
			})
			switch {
			case err != nil:
				return a.withConfigError(err)
			case outcome.NotBack:
				a.stderr.Error(errors.New(outcome.Error))
				return errNeedsLook
			case outcome.Error != "":
				return errors.New(outcome.Error)
			}
			if outcome.Address.IsValid() {
				a.stdout.Linef("A Consul server has the agent on %s, after %s.", outcome.Address, time.Since(began).Round(100*time.Millisecond))
			}
			if outcome.Nomad.IsValid() {
				a.stdout.Linef("Nomad's agent is on %s.", outcome.Nomad)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "move the agent although that ends sessions or restarts tasks")
	return with(cmd, a.configFlags)
}

// packageCommands are what the package's units and scripts run, as root.
func (a *app) packageCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use: "serve-agent-request", Short: "Answer one request of the daemon's, on standard input", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return admin.Serve(cmd.Context(), os.Stdin, os.Stdout)
		},
	}, {
		Use: "remove-address-file", Short: "Delete the files that give the agents their addresses", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.removeAddressFiles(cmd.Context()) },
	}}
}

func (a *app) removeAddressFiles(ctx context.Context) error {
	cfg, _ := config.Load(a.flags) // without it, the files are looked for where the agents' starts lead
	removed, err := agents.Undo(ctx, *cmp.Or(cfg, new(config.Config)).Agents())
	for _, survey := range removed {
		if survey.Faults != "" {
			a.stderr.Linef("warning: %s is being removed, and %s. Correct that before the agent is restarted.", survey.AddressFile, survey.Faults)
		}
	}
	return err
}
