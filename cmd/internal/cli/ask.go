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
		Long: `Have the daemon check every registration now, and show the result. A service is:

  current    on the address that it should have
  ignored    left alone, since it is excluded or has some other address
  pending    about to be moved, or waiting for an address or for Consul
  held       not moved, since it answers only on the old address
  contested  not moved, since whatever registered it would undo the move
  failed     not moved, for the reason that is shown

Exits 0 when there is no problem and every service is current or ignored, 2 when
that is not so, and 1 on an error, such as the daemon not running. A warning
does not change the exit status.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := a.findDaemon(cmd.Context()).Status(cmd.Context())
			if err == nil {
				a.tryNomad(cmd.Context(), &status)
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
has no address. With --strict, also exits 2 when anything has not moved, or
"readdress status" would report a problem.`,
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
			if a.strict {
				if status, err = daemon.Status(cmd.Context()); err == nil { // unlike a reload, this asks a server
					err = a.askNomad(cmd.Context(), &status, nomadLimit)
				}
				if err != nil {
					return fmt.Errorf("the config is reloaded, but readdress can't tell whether everything has moved: %w", err)
				}
			} else {
				_ = a.askNomad(cmd.Context(), &status, nomadLimitOfStatus) // it only adds to the words
			}
			a.stdout.Reloaded(status)
			if a.strict && moveIsIncomplete(status) {
				a.stdout.LeftBehind(status)
				return errNeedsLook
			}
			if len(status.Unbound()) > 0 {
				return errNeedsLook
			}
			return nil
		},
	}, a.configFlags, a.strictFlag)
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
