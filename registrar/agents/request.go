package agents

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"go.uber.org/zap"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/agents/mover"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/internal/nft"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

// Move takes Consul's agent and then Nomad's to their bindings' addresses while the old ones still work, and returns where each then is.
// That is zero for one that follows no binding. Unless forced, it refuses to end sessions. It tells waiting of each obstacle that is expected to pass.
func (n *Node) Move(ctx context.Context, force bool, waiting func(problem.Problem)) (consul, nomad netip.Addr, _ error) {
	cfg := n.input.Load().Config
	movesNomad := cfg.Nomad != nil && cfg.Nomad.Move
	if movesNomad {
		_, err := n.nomad.WouldRestart(ctx)
		if movesNomad = err == nil; err != nil && !errors.Is(err, mover.ErrNotFollowed) {
			return consul, nomad, err
		}
	}

	restarts, err := n.consul.WouldRestart(ctx)
	if err == nil {
		if sessions := n.lookAtSessions(ctx); restarts && !force && len(sessions) > 0 {
			return consul, nomad, problem.SessionsWouldEnd.With(problem.Some(sessions)).Err()
		}
		if err := n.consul.Move(ctx, waiting); err != nil {
			return consul, nomad, err
		}
		consul = n.consul.Address()
	} else if !movesNomad || cfg.Agent.Enabled && !errors.Is(err, mover.ErrNotFollowed) {
		return consul, nomad, err
	}
	if !movesNomad {
		return consul, nomad, nil
	}

	err = n.nomad.Move(ctx, waiting)
	if err != nil && restarts {
		err = fmt.Errorf("Consul's agent has moved, but Nomad's has not: %w", err) //nolint:staticcheck // Consul is a name.
	}
	return consul, n.nomad.Address(), err
}

// isLeaving reports that a binding has left one of the Consul agent's addresses for another.
func (n *Node) isLeaving() bool {
	known, _ := n.watcher.Known()
	return slices.ContainsFunc(n.input.Load().Host.Departures(), func(d binder.Departure) bool {
		return d.To.IsValid() && d.Works() && len(known.Agent.KeysOf(d.From)) > 0
	})
}

// lookAtSessions returns those that a move would end, as far as the token may see them. A node that is cut off has none to lose.
func (n *Node) lookAtSessions(ctx context.Context) (names []string) {
	if known, view := n.watcher.Known(); view.Asked && n.isLeaving() {
		names, _ = n.input.Load().Consul.Sessions(ctx, known.Agent.Node)
	}
	n.sessions.Store(&names)
	return names
}

// Launch returns how the Consul agent was started, as far as that is known.
func (n *Node) Launch() mover.Launch { return n.consul.Launch() }

// Foresee returns a Node that has looked at the agents once, for a command that is to tell what a daemon would find. It changes nothing.
func Foresee(ctx context.Context, in Input, memory Memory) *Node {
	memory.Consul.State, memory.Nomad.State = restart.State{}, restart.State{}
	n := New(Options{
		Log: zap.NewNop(), StateDir: in.Config.StateDir, Memory: memory, Registrar: services.New(services.Options{}),
		Save: func(Memory) error { return nil }, Stepped: func() {},
	})
	n.Update(in)
	n.look(ctx)
	n.consul.Survey(ctx)
	n.nomad.Survey(ctx)
	return n
}

// Undo is for the removal of the package, and runs as root. Cfg may be nil. It returns a survey of each agent whose address file it has deleted.
func Undo(ctx context.Context, cfg *config.Config) (removed []admin.Survey, err error) {
	files := map[launch.Program]string{launch.Consul: "", launch.Nomad: ""}
	if cfg != nil {
		files[launch.Consul], files[launch.Nomad] = cfg.Agent.AddressFile, cmp.Or(cfg.Nomad, &config.Nomad{}).AddressFile
	}
	errs := []error{nft.EndGoodbye()}
	for program, file := range files {
		root := admin.Admin{StateDir: admin.RootStateDir, AddressFile: file}
		if answer, _ := root.Do(ctx, admin.Request{Action: admin.Look, Program: program}); answer.Survey.HasFile {
			_, err := root.Do(ctx, admin.Request{Action: admin.Remove, Program: program})
			removed, errs = append(removed, answer.Survey), append(errs, err)
		}
	}
	return removed, errors.Join(errs...)
}
