package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/config"
)

func (a *app) statusCommand() *cobra.Command {
	return with(&cobra.Command{
		Use:   "status",
		Short: "Show the agent, the bindings and each service, with the cure for any problem",
		Long: `Have the daemon compare itself with the Consul agent, and show the result.

Exits 0 when all is current, 2 when something needs a look, and 1 on an error,
such as the daemon not running.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := a.findDaemon(cmd.Context()).Status(cmd.Context())
			if err == nil {
				err = a.show(status, func() { a.stdout.Status(status, time.Now()) })
			}
			if err == nil && status.NeedsLook() {
				return errNeedsLook
			}
			return a.withConfigError(err)
		},
	}, a.configFlags, a.jsonFlag)
}

func (a *app) reloadCommand() *cobra.Command {
	return with(&cobra.Command{
		Use:   "reload",
		Short: "Reload the daemon's configuration, and wait for the move",
		Long: `Do what SIGHUP does, and wait until the services have moved.

Exits 1 when the configuration is refused, and 2 when it is taken but a binding
resolves to nothing.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			daemon := a.findDaemon(cmd.Context())
			ours, _ := filepath.Abs(a.flags.Location())
			if theirs, err := daemon.ConfigPath(cmd.Context()); err == nil && theirs != ours && a.flags.Path != "" {
				if _, err := config.Load(a.flags); err != nil {
					return err
				}
				a.stderr.Linef("The daemon runs on %s, so it reloads that and not %s.", theirs, ours)
			}
			status, err := daemon.Reload(cmd.Context(), a.stdout.Progress)
			if err != nil {
				return a.withConfigError(err)
			}
			a.stdout.Reloaded(status)
			if len(status.Unbound()) > 0 {
				return errNeedsLook
			}
			return nil
		},
	}, a.configFlags)
}

// withConfigError adds why the daemon may have been looked for in the wrong place.
func (a *app) withConfigError(err error) error {
	if !errors.Is(err, control.ErrNotRunning) || a.flags.Path == "" || a.flags.StateDir != "" {
		return err
	}
	if _, configErr := config.Load(a.flags); configErr != nil {
		return fmt.Errorf("%w\nThe config is not valid, so its state_dir may be another:\n%w", err, configErr)
	}
	return err
}

// findDaemon needs no valid configuration. If state_dir has been edited since
// the daemon started, it finds one that runs on the same files in the default folder.
func (a *app) findDaemon(ctx context.Context) control.Client {
	named, usual := control.Client{StateDir: config.StateDir(a.flags)}, control.Client{StateDir: config.DefaultStateDir()}
	if named == usual || a.flags.StateDir != "" {
		return named
	}
	if _, err := named.ConfigPath(ctx); !errors.Is(err, control.ErrNotRunning) {
		return named
	}
	ours, _ := filepath.Abs(a.flags.Location())
	if theirs, err := usual.ConfigPath(ctx); err == nil && theirs == ours {
		return usual
	}
	return named
}
