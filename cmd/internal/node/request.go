package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"

	"go.uber.org/zap"

	"github.com/readdress/readdress/cmd/internal/node/admin"
	"github.com/readdress/readdress/cmd/internal/node/launch"
	"github.com/readdress/readdress/cmd/internal/node/mover"
	"github.com/readdress/readdress/cmd/internal/node/restart"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar"
	"github.com/readdress/readdress/registrar/kernel"
	"github.com/readdress/readdress/registrar/problem"
)

// Move takes the agent to its bindings' addresses while the old ones still work, and returns the one that it then advertises.
// Unless forced, it refuses to end sessions. It tells waiting of each obstacle that is expected to pass.
func (n *Node) Move(ctx context.Context, force bool, waiting func(problem.Problem)) (netip.Addr, error) {
	restarts, err := n.consul.WouldRestart(ctx)
	if err != nil {
		return netip.Addr{}, err
	}
	if sessions := n.sessions(ctx); restarts && !force && len(sessions) > 0 {
		return netip.Addr{}, fmt.Errorf("a restart of the Consul agent would end these sessions, and release their locks: %s\n"+
			"cure: let their owners hand over, or run `readdress move-agent --force`", problem.Some(sessions))
	}
	err = n.consul.Move(ctx, waiting)
	known, _ := n.watcher.Known()
	return known.Agent.Address, err
}

// sessions returns the node's, as far as the token may see them. A node that is cut off has none to lose.
func (n *Node) sessions(ctx context.Context) []string {
	known, view := n.watcher.Known()
	if !view.Asked {
		return nil
	}
	names, _ := n.input.Load().Consul.Sessions(ctx, known.Agent.Node)
	return names
}

// Launch returns how the Consul agent was started, as far as that is known.
func (n *Node) Launch() mover.Launch { return n.consul.Launch() }

// Foresee returns a Node that has looked at the agents once, for a command that is to tell what a daemon would find. It changes nothing.
func Foresee(ctx context.Context, in Input, memory Memory) *Node {
	memory.Consul.State = restart.State{}
	n := New(Options{
		Log: zap.NewNop(), StateDir: in.Config.StateDir, Memory: memory, Registrar: registrar.New(registrar.Options{}),
		Save: func(Memory) error { return nil }, Stepped: func() {},
	})
	n.Update(in)
	n.watcher.Look(ctx)
	n.consul.Survey(ctx)
	return n
}

// Undo is for the removal of the package, and runs as root. Cfg may be nil. It returns a survey of each agent whose address file it has deleted.
func Undo(ctx context.Context, cfg *config.Config) (removed []admin.Survey, err error) {
	files := map[launch.Program]string{launch.Consul: "", launch.Nomad: ""}
	if cfg != nil {
		files[launch.Consul], files[launch.Nomad] = cfg.Agent.AddressFile, cmp.Or(cfg.Nomad, &config.Nomad{}).AddressFile
	}
	errs := []error{kernel.EndGoodbye()}
	for program, file := range files {
		root := admin.Admin{StateDir: admin.RootStateDir, AddressFile: file}
		if answer, _ := root.Do(ctx, admin.Request{Action: admin.Look, Program: program}); answer.Survey.HasFile {
			_, err := root.Do(ctx, admin.Request{Action: admin.Remove, Program: program})
			removed, errs = append(removed, answer.Survey), append(errs, err)
		}
	}
	return removed, errors.Join(errs...)
}
