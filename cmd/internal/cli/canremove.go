package cli

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/readdress/readdress/cmd/internal/canremove"
	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/cmd/internal/state"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/nomad"
	"github.com/readdress/readdress/registrar/services"
)

// inspectionLimit is how long `can-remove` waits for all its sources together.
const inspectionLimit = 20 * time.Second

func (a *app) canRemoveCommand() *cobra.Command {
	return with(&cobra.Command{
		Use:   "can-remove ADDRESS",
		Short: "List all on this host that still needs an address, each with its cure",
		Long: `List all on this host that still needs the address. It changes nothing.

A blocker would no longer be served without the address: the Consul agent, a
service, a check, a Nomad allocation, a key in etcd, or a client that still has
the address from DNS. A warning is for you to judge, such as an open connection,
a route, or the address in a tag.

Exits 0 when there is no blocker, 2 when there is one, and 1 when it can't tell,
as when Consul, Nomad or etcd does not answer.`,
		Example: "  readdress can-remove 192.0.2.10 && ip address del 192.0.2.10/24 dev eth0",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one address, as in `readdress can-remove 192.0.2.10`")
			}
			addr, err := canremove.ParseAddress(args[0])
			if err != nil {
				return err
			}
			report, err := a.inspect(cmd.Context(), addr)
			if err == nil {
				err = a.show(report, func() { a.stdout.Removal(report) })
			}
			if err == nil && len(report.Blockers) > 0 {
				return errNeedsLook
			}
			return err
		},
	}, a.configFlags, a.jsonFlag)
}

func (a *app) inspect(ctx context.Context, addr netip.Addr) (canremove.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, inspectionLimit)
	defer cancel()
	cfg, err := config.Load(a.flags)
	if err != nil && a.flags.Path == "" { // the daemon may run on --interface alone; it is asked for its bindings anyway
		a.flags.Interface = []string{"*"}
		cfg, err = config.Load(a.flags)
	}
	if err != nil {
		return canremove.Report{}, err
	}
	setup, err := services.NewSetup(cfg.Registrar, nil)
	if err != nil {
		return canremove.Report{}, err
	}
	in := canremove.Input{Address: addr, Config: cfg, Consul: setup.Client(), Running: true}
	in.Status, err = a.findDaemon(ctx).Status(ctx)
	if errors.Is(err, control.ErrNotRunning) {
		in.Running = false
		in.Status, err = a.plan(ctx)
	}
	if err != nil {
		return canremove.Report{}, err
	}
	stored, _ := state.Read(cfg.StateDir) // without it, some checks are reported as unreadable
	if in.ConfigDirs = cfg.Registrar.Consul.ConfigDirs; len(in.ConfigDirs) == 0 {
		in.ConfigDirs = in.Status.Launch.Config
	}
	if in.Network, err = netwatch.Read(netwatch.Options{}); err != nil {
		return canremove.Report{}, err
	}
	in.Host = stored.History.Bind(in.Network, cfg.Bindings, time.Now())
	in.Consul.Follow(in.Host)
	if !in.Status.WithoutConsul {
		if in.Uses, err = services.Uses(ctx, stored.Registrar, setup, in.ConfigDirs, addr); err != nil {
			return canremove.Report{}, err
		}
	}
	if cfg.Nomad != nil {
		if in.NomadAgent, err = nomad.ReadAgent(ctx, cfg.Nomad.Settings); err == nil && in.NomadAgent.NodeID != "" {
			in.Nomad, err = nomad.Read(ctx, cfg.Nomad.Settings)
		}
		if err != nil {
			return canremove.Report{}, fmt.Errorf("can't tell which allocations need %s: %w", addr, err)
		}
	}
	return canremove.Inspect(ctx, in)
}
