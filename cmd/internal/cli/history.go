package cli

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/cmd/internal/history"
)

func (a *app) historyCommand() *cobra.Command {
	return with(&cobra.Command{
		Use:   "history",
		Short: "Show the last changes of address, each with its outage and its events",
		Long: `Show the last 100 changes of address, oldest first. The daemon need not be running.

An outage runs from the loss of the old address until a Consul server has the
node alive, and each service that was healthy is healthy again. A later restart
of the agent for the same change is added to it. It is unknown, and null in
JSON, if readdress was not running at its start or its end.

An address that is back within 5 s is no change, and is left out.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			daemon := a.findDaemon(cmd.Context())
			changes, err := daemon.History(cmd.Context())
			if errors.Is(err, control.ErrNotRunning) {
				var stored history.Memory
				if stored, err = history.Read(daemon.StateDir); err == nil && stored.Version == 0 {
					a.stderr.Linef("readdress is not running, and has left no history in %s.", daemon.StateDir)
				}
				changes = stored.Changes(time.Now())
			}
			if err != nil {
				return err
			}
			return a.show(map[string][]history.Change{"changes": changes}, func() { a.stdout.History(changes) })
		},
	}, a.configFlags, a.jsonFlag)
}
