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
				stored, readErr := history.Read(daemon.StateDir)
				if stored.Version != 0 || readErr != nil { // or else this may be the wrong folder
					changes, err = stored.Changes(time.Now()), readErr
				}
			}
			if err != nil {
				return a.withConfigError(err)
			}
			return a.show(map[string][]history.Change{"changes": changes}, func() { a.stdout.History(changes) })
		},
	}, a.configFlags, a.jsonFlag)
}
