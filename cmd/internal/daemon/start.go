package daemon

import (
	"github.com/readdress/readdress/binder/observe"
	"github.com/readdress/readdress/cmd/internal/daemon/telemetry"
	"github.com/readdress/readdress/cmd/internal/state"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

// A generation is one configuration, made ready for use.
type generation struct {
	config  *config.Config
	setup   *services.Setup
	agents  *agents.Settings
	watcher observe.Watcher
	// makeshift says that setup lacks a token or certificate which could not be read.
	makeshift bool
}

// firstGeneration returns what to start on. Only a proxy, whose port must never
// be dead, makes it start on less than a configuration that works.
func (d *daemon) firstGeneration() (generation, error) {
	cfg, err := config.Load(d.Flags)
	if err == nil {
		var setup *services.Setup
		if setup, err = services.NewSetup(cfg.Registrar, nil); err == nil {
			return generation{config: cfg, setup: setup}, nil
		}
	}
	d.metrics.Failed(telemetry.ConfigError)
	if cfg == nil || cfg.Proxy.Address == "" {
		if cfg = d.lastGood(); cfg == nil || cfg.Proxy.Address == "" {
			return generation{}, err
		}
		d.own.set(problem.ConfigBrokenAtStart, err)
	}
	setup, err := services.NewSetup(cfg.Registrar, nil)
	if err == nil {
		return generation{config: cfg, setup: setup}, nil
	}
	if setup = makeshiftSetup(cfg.Registrar); setup == nil {
		return generation{}, err
	}
	d.own.set(problem.CredentialsUnreadable, err)
	return generation{config: cfg, setup: setup, makeshift: true}, nil
}

// lastGood returns the last configuration that worked, or nil.
func (d *daemon) lastGood() *config.Config {
	flags := d.Flags
	flags.StateDir = config.StateDir(flags)
	sources, err := state.LastGood(flags.StateDir)
	if err != nil || len(sources) == 0 {
		return nil
	}
	cfg, _ := config.Parse(sources, flags)
	return cfg
}

// makeshiftSetup leaves out as few files as it must. The proxy's callers bring their own tokens.
func makeshiftSetup(settings services.Settings) *services.Setup {
	const token, certificate, authority = 1, 2, 4
	for without := 1; without <= token|certificate|authority; without++ {
		reduced := settings
		if without&token != 0 {
			// This is the secret of Consul's anonymous token. An empty one would bring CONSUL_HTTP_TOKEN_FILE into play.
			reduced.Consul.Token, reduced.Consul.TokenFile = "anonymous", ""
		}
		if without&certificate != 0 {
			reduced.Consul.CertFile, reduced.Consul.KeyFile = "", ""
		}
		if without&authority != 0 {
			reduced.Consul.CAFile = ""
		}
		if setup, err := services.NewSetup(reduced, nil); err == nil {
			return setup
		}
	}
	return nil
}
