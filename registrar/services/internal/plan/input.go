// Package plan decides what is to become of each service. It goes from values to
// values, and holds no clock, lock, logger, context or I/O.
//
// Each service goes through these stages, and each stage makes a new value from the one before:
//
//	observe   what the agent has, with the best definition that can be found  -> observed
//	track     which of its fields follow which binding                        -> tracked
//	assess    what its owner would do, and what its checks say                -> service
//	decide    its state and its write, given the forwards and the guard       -> Decision
//
// [Prepare] runs the first three. The caller then has the forwarder answer [Round.Forwardable] and the probe
// [Round.Questions], and [Round.Decide] runs the last. The proxy does the like for one registration, with [PrepareRequest].
package plan

import (
	"fmt"
	"net/netip"
	"path"
	"strings"
	"time"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/follow"
)

// An Input is all that a round's decisions depend on, but for the probe's answers. Nothing in it is changed.
type Input struct {
	Now      time.Time
	Settings Settings
	Agent    *consul.Snapshot
	Past
	// Moving says that there are new bindings or settings, which have yet to be carried out in full.
	Moving bool
	// DryRun is for `readdress plan`, which does not wait to be sure of anything.
	DryRun bool
}

// Past is what the store knows when a round plans.
type Past struct {
	Host   follow.Host
	Memory map[Key]Memory
	// Busy holds, by family, what an owner has been writing through the proxy since before the agent was read.
	Busy    map[Key]bool
	Nomad   Nomad
	Callers Callers
	// Overview is the last round's.
	Overview Overview
	// RestartedAt is when readdress last restarted the agent.
	RestartedAt time.Time
	// Outlived is the last change after which every check has either passed or been found critical.
	Outlived time.Time
}

// ChangedAt returns when something last happened that could make a healthy check fail.
func (p Past) ChangedAt() time.Time { return later(p.Host.History.ChangedAt(), p.RestartedAt) }

// Settings is what the operator has decided.
type Settings struct {
	// Declared holds the services of our own configuration, by ID.
	Declared map[string]Declaration
	// Exclude holds patterns for a service's ID or name.
	Exclude []string
	// ForgetAfter is how long a pin outlives its service.
	ForgetAfter time.Duration
	// Inherited gives an address to a service that inherits a former one from the node.
	Inherited    bool
	SyncInterval time.Duration
	// ProxyAddress is empty where there is no proxy.
	ProxyAddress string
	ConfigDirs   []string
	// ConfigDirsAreFound says that ConfigDirs comes from the agent's command line, and not from our configuration.
	ConfigDirsAreFound bool
	// HasToken says that readdress has an ACL token of its own.
	HasToken bool
	// WritesPerSecond is 0 for no limit.
	WritesPerSecond float64
	// Forwards says that there is a forward block, and ForwardExclude is its Exclude.
	Forwards       bool
	ForwardExclude []string
}

// An Overview is what a round has learned that bears on more than one service. The proxy goes by the latest.
type Overview struct {
	// At is when the round began. It is zero before the first.
	At          time.Time
	NodeAddress netip.Addr
	Ports       follow.PortUsers
	// Forwarded holds each port that leads through a forward.
	Forwarded map[follow.Port]bool
}

// Declares reports a service of our own configuration.
func (s Settings) Declares(k Key) bool {
	_, isDeclared := s.Declared[k.ID()]
	return isDeclared && !k.IsCheck()
}

// plainGlob leaves path.Match only * and ?, and lets those match a slash.
var plainGlob = strings.NewReplacer(`\`, `\\`, `[`, `\[`, "/", "\x00")

// excludes says why the operator wants service left alone, if that is so.
func (s Settings) excludes(k Key, service definition.Service) string {
	if strings.EqualFold(service.Meta()["readdress"], "ignore") {
		return `its meta has readdress = "ignore"`
	}
	if pattern, found := firstMatch(s.Exclude, k.ID(), service.Name()); found {
		return fmt.Sprintf("follow.exclude has %q", pattern)
	}
	return ""
}

// firstMatch returns the first of patterns that matches one of names.
func firstMatch(patterns []string, names ...string) (string, bool) {
	for _, pattern := range patterns {
		for _, name := range names {
			if matches, _ := path.Match(plainGlob.Replace(pattern), strings.ReplaceAll(name, "/", "\x00")); matches && name != "" {
				return pattern, true
			}
		}
	}
	return "", false
}
