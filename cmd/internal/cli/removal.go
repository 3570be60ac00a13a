package cli

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/cmd/internal/setup"
	"github.com/readdress/readdress/config"
)

// removeAnyway is how the operator goes ahead. A package manager passes its environment on to a script, but no flag.
const removeAnyway = "READDRESS_REMOVE_ANYWAY"

// prepareRemovalCommand is for the package's removal, which stops if it exits 2.
func (a *app) prepareRemovalCommand() *cobra.Command {
	return with(&cobra.Command{
		Use: "prepare-removal", Hidden: true, Args: cobra.NoArgs,
		Short: "Stop a removal that would do harm, or point Nomad back at Consul",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !a.prepareRemoval(cmd.Context(), os.Getenv(removeAnyway) == "1") {
				a.stderr.Linef("readdress was not removed. Apply the cures and remove it again, "+
					"or go ahead with %s=1 in the environment.", removeAnyway)
				return errNeedsLook
			}
			return nil
		},
	}, a.configFlags)
}

func (a *app) prepareRemoval(ctx context.Context, isForced bool) (mayGoOn bool) {
	cfg, _ := config.Load(a.flags) // a broken one must not keep the package installed
	status, err := a.statusOrPlan(ctx)
	if err != nil {
		a.stderr.Linef("warning: readdress can't tell whether a service still needs it: %v", err)
	}
	removal := setup.LookAtRemoval(ctx, cfg, status.Report)
	for _, warning := range removal.Warnings {
		a.stderr.Linef("warning: %s", warning)
	}
	for _, harm := range removal.Harms {
		a.stderr.Linef("! %s", harm.What)
		a.stderr.Linef("  cure: %s", harm.Cure)
	}
	if len(removal.Harms) > 0 && !isForced {
		return false
	}

	deleted, isRestarted, err := removal.ReleaseNomad(ctx)
	if deleted != "" {
		a.stdout.Linef("%s is deleted.", deleted)
	}
	if isRestarted {
		a.stdout.Linef("Nomad was restarted, and no longer calls readdress's proxy.")
	}
	if err != nil {
		a.stderr.Error(err)
	}
	return err == nil || isForced
}

func (a *app) statusOrPlan(ctx context.Context) (control.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, inspectionLimit)
	defer cancel()
	status, err := a.findDaemon(ctx).Status(ctx)
	if errors.Is(err, control.ErrNotRunning) {
		return a.plan(ctx)
	}
	return status, err
}
