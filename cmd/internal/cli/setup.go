package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/readdress/readdress/cmd/internal/setup"
)

func (a *app) setupCommand() *cobra.Command {
	var yes, dryRun bool
	cmd := &cobra.Command{
		Use:   "setup",
		Short: "Make this host ready for a change of address",
		Long: `Look at the Consul and Nomad agents that run here, say what a change of address
would cost, show each file and unit that would change, ask, and do it.

It picks the interface, shows Consul's folders to the sandbox, and asks for a
token if ACLs need one. Where Nomad runs, it turns on the proxy, nomad.move and
forwarding, points Nomad at the proxy, and restarts it if that is safe. It first
names each task which that would restart; --yes agrees to those too.

It only adds what is missing, to files of its own, so a second run changes
nothing. A failure leaves the host as it was. Without systemd it prints the
files and steps, and changes nothing.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			operator := operator{bufio.NewReader(os.Stdin)}
			plan, err := setup.Look(cmd.Context(), a.flags, operator.askSecret)
			if err != nil {
				return err
			}
			foreseen, err := a.planFor(cmd.Context(), plan.Config)
			if err != nil {
				return err
			}
			plan.Show(a.stdout, slices.Concat(foreseen.Problems, foreseen.Warnings))
			switch {
			case plan.IsEmpty():
				a.stdout.Linef("There is nothing to change.")
				return nil
			case plan.Manual != "":
				a.stdout.Linef("Nothing was changed, since %s. Take these steps yourself.", plan.Manual)
				return nil
			case dryRun:
				a.stdout.Linef("Nothing was changed, since this is a dry run.")
				return nil
			case os.Geteuid() != 0:
				return errors.New("nothing was changed, since that takes root; run setup with sudo")
			case !yes && !operator.agrees():
				return errors.New("nothing was changed; answer y, or pass --yes")
			}

			// A session that ends must not leave the work half done.
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			if err := plan.Apply(ctx); err != nil {
				return err
			}
			a.stdout.Linef("Done. `readdress status` shows how things stand.")
			return nil
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only show what would change")
	return with(cmd, a.configFlags)
}

// An operator answers on standard input.
type operator struct{ in *bufio.Reader }

func (o operator) ask(question string) string {
	fmt.Fprint(os.Stderr, question, " ")
	answer, _ := o.in.ReadString('\n') // the end of the input is no answer
	if !term.IsTerminal(syscall.Stdin) {
		fmt.Fprintln(os.Stderr)
	}
	return strings.TrimSpace(strings.TrimPrefix(answer, "\ufeff"))
}

func (o operator) agrees() bool {
	answer := strings.ToLower(o.ask("Make these changes? [y/N]"))
	return answer == "y" || answer == "yes"
}

func (o operator) askSecret(question string) (secret string, err error) {
	if term.IsTerminal(syscall.Stdin) {
		fmt.Fprint(os.Stderr, question, " ")
		var typed []byte
		typed, err = term.ReadPassword(syscall.Stdin)
		fmt.Fprintln(os.Stderr)
		secret = strings.TrimSpace(string(typed))
	} else {
		secret = o.ask(question)
	}
	if secret == "" {
		return "", cmp.Or(err, errors.New("no token was given"))
	}
	return secret, nil
}
