package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/readdress/readdress/registrar/services"
)

func (a *app) unforwardCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "unforward",
		Short: "Remove all forwards from the kernel",
		Long: `Removes the nftables table, routing rules, routes and link that the forward
block has made. Forwarded services then stop answering on the new address.
It needs root, and no config. Stop the daemon first, or it puts them back.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			switch removed, err := services.RemoveForwards(); {
			case err != nil:
				return fmt.Errorf("removing the forwards: %w", err)
			case removed:
				a.stdout.Linef("Removed all forwards.")
			default:
				a.stdout.Linef("There is nothing to remove.")
			}
			return nil
		},
	}
}
