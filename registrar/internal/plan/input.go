// Package plan decides what is to become of each service. It goes from values to
// values, and holds no clock, lock, logger, context or I/O.
//
// A round calls [Prepare] with an [Input], has the probe answer [Round.Questions],
// and gets a [Decision] for each service from [Round.Decide]. The proxy does the
// like for one registration, with [PrepareRequest].
package plan

import (
	"net/netip"
	"time"

	"github.com/readdress/readdress/registrar/internal/consul"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// An Input is all that a round's decisions depend on, but for the probe's answers. Nothing in it is changed.
type Input struct {
	Now      time.Time
	Settings Settings
	Agent    *consul.Snapshot
	Past
	// Moving says that there are new bindings or settings, which have yet to be carried out in full.
	Moving bool
	// Resend asks for one service to be registered again as it is, which makes the agent sync with the servers.
	Resend bool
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
}

// Settings is what the operator has decided.
type Settings struct {
	// Declared holds the services of our own configuration, by ID.
	Declared map[string]Declaration
	// Exclude holds patterns for a service's ID or name.
	Exclude     []string
	ForgetAfter time.Duration
	// Inherited gives an address to a service that inherits a former one from the node.
	Inherited    bool
	SyncInterval time.Duration
	// ProxyAddress is empty where there is no proxy.
	ProxyAddress string
	ConfigDirs   []string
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
