package admin

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"slices"

	"github.com/readdress/readdress/binder/observe"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/agents/addressfile"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/consul/stored"
	"github.com/readdress/readdress/registrar/problem"
)

// RestartNomad restarts the agent on port where it is, unless it could not start again, and returns what wait does.
// Raft is a lone server's address, and is otherwise zero. It takes root, and is no request that the daemon can make.
func (a Admin) RestartNomad(ctx context.Context, port uint16, raft netip.AddrPort, wait func() error) error {
	network, err := netwatch.Read(netwatch.Options{})
	if err = errors.Join(err, os.MkdirAll(a.StateDir, 0o700)); err != nil {
		return err
	}
	agent := worker{stateDir: a.StateDir}.findAgent(ctx, launch.Nomad, port)
	var config stored.Config
	if err := agent.asUser(func() error { config = new(stored.ConfigDirs).Read(agent.places, ""); return nil }); err != nil {
		return err
	}
	settings := agent.settings(config)
	obstacles := slices.Concat(agent.launchObstacles(), agent.validate(ctx, config, addressfile.File{Overrides: map[string]string{}}))
	if faults := (addressfile.Host{Network: network, Evaluate: observe.Evaluate}).Faults(settings); faults != "" {
		obstacles = append(obstacles, problem.CannotStart.With(faults))
	}
	if len(obstacles) > 0 {
		return obstacles[0].Err()
	}

	// Without a peers.json, a lone server is without a leader for so long that its client kills tasks.
	// A copy of the agent keeps that file out of the record, since the daemon would have it deleted.
	unrecorded := *agent
	if err := unrecorded.keepPeers(settings, raft); err != nil {
		return err
	}
	if err = agent.restart(ctx, UnitsOwnTime); err == nil {
		err = wait()
	}
	return errors.Join(err, unrecorded.keepPeers(nil, netip.AddrPort{}))
}
