package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/readdress/readdress/cmd/internal/fleet"
	"github.com/readdress/readdress/registrar/consul"
)

func (a *app) fleetCommand() *cobra.Command {
	var datacenter string
	cmd := &cobra.Command{
		Use:   "fleet PREFIX...",
		Short: "List the nodes and services in Consul's catalog that are still in the old networks",
		Long: `List the nodes and services in Consul's catalog whose address is in one of the
prefixes, the agents that have left or failed there, and all that is unhealthy.
It only reads, and works on any machine that can reach a Consul agent: it needs
no daemon or configuration, only the CONSUL_* variables.

Exits 0 when nothing is left in the prefixes, 2 when something is, and 1 when it
can't tell, as with a token that may not read every node and service.`,
		Example: "  readdress fleet 10.1.0.0/16 2001:db8:a::/48",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name the old networks, as in `readdress fleet 10.1.0.0/16`")
			}
			prefixes, err := fleet.ParsePrefixes(args)
			if err != nil {
				return err
			}
			client, err := consul.New(consul.Settings{}, nil)
			if err != nil {
				return err
			}
			report, err := fleet.Survey(cmd.Context(), client.Aside, datacenter, prefixes, a.stderr.FleetProgress)
			if err == nil {
				err = a.show(report, func() { a.stdout.Fleet(report) })
			}
			switch {
			case err != nil:
				return err
			case report.Remains():
				return errNeedsLook
			case len(report.Gaps) > 0:
				return errors.New("can't tell whether anything is left: " + report.Gaps[0])
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&datacenter, "datacenter", "", "`NAME` of the datacenter to read, in place of the agent's own")
	return with(cmd, a.jsonFlag)
}
