// Package cli is the command line.
package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/readdress/readdress/cmd/internal/view"
	"github.com/readdress/readdress/config"
)

// errNeedsLook makes a command exit 2. It has said why already.
var errNeedsLook = errors.New("something needs a look")

// An app is what the commands share.
type app struct {
	version        string
	flags          config.Flags
	json, strict   bool
	stdout, stderr *view.Printer
	// shown says that stdout has its JSON value, and so must not get an error as a second one.
	shown bool
}

// Main runs the command in os.Args, and returns its exit status. An empty version is taken from the build.
func Main(version string) int {
	if info, ok := debug.ReadBuildInfo(); ok {
		version = cmp.Or(version, info.Main.Version)
	}
	a := &app{version: cmp.Or(version, "(devel)"), stdout: view.NewPrinter(os.Stdout), stderr: view.NewPrinter(os.Stderr)}
	err := a.root().Execute()
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errNeedsLook):
		return 2
	case a.json && !a.shown:
		_ = a.stdout.JSON(map[string]string{"error": err.Error()}) // stderr has it too
	}
	a.stderr.Error(err)
	return 1
}

func (a *app) root() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "readdress",
		Short: "Keep a host's Consul services on its current address",
		Long: `readdress watches a network interface. When its address changes, or the
configuration names another interface, it moves the services and checks that
are registered with the local Consul agent to the new address. It changes
nothing else about them, and restarts no workload. When the Consul agent's own
address is lost, it restarts the agent on the new one.

A binding is an interface that readdress watches, with the address that it uses
there. client_interface sets the binding named default.`,
		Example: `  readdress resolve eth0            # which address would be used, and why
  readdress run --interface eth0    # follow eth0
  readdress status                  # how things stand
  readdress history                 # what happened, and how long it cost
  readdress can-remove 192.0.2.10   # what still needs the old address`,
		Version:       a.version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetVersionTemplate("readdress {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddCommand(a.setupCommand(), a.runCommand(), a.statusCommand(), a.historyCommand(), a.planCommand(), a.reloadCommand(), a.moveAgentCommand(),
		a.canRemoveCommand(), a.fleetCommand(), a.unforwardCommand(),
		a.validateCommand(), a.resolveCommand(), a.manCommand(),
		&cobra.Command{
			Use:   "version",
			Short: "Print the version",
			Args:  cobra.NoArgs,
			Run:   func(*cobra.Command, []string) { a.stdout.Linef("readdress %s", a.version) },
		})
	root.AddCommand(append(a.packageCommands(), a.prepareRemovalCommand())...)
	return root
}

// An option adds flags to a command.
type option func(*cobra.Command)

func with(cmd *cobra.Command, options ...option) *cobra.Command {
	for _, add := range options {
		add(cmd)
	}
	return cmd
}

func (a *app) configFlags(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&a.flags.Path, "config", "c", "", "`PATH` of a file, or of a folder of *.hcl and *.json files (default "+config.DefaultPath+")")
	cmd.Flags().StringVar(&a.flags.StateDir, "state-dir", "", "`DIR` to use in place of state_dir")
}

func (a *app) interfaceFlag(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP(&a.flags.Interface, "interface", "i", nil, "`SELECTOR` to use in place of client_interface; repeat it for a failover list")
}

func (a *app) jsonFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&a.json, "json", false, "print JSON")
}

// show prints value as JSON if that was asked for, and else calls text.
func (a *app) show(value any, text func()) error {
	a.shown = true
	if a.json {
		return a.stdout.JSON(value)
	}
	text()
	return nil
}
