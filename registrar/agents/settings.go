package agents

import (
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/nomad"
)

// Input is what the loop works from.
type Input struct {
	// Settings is compared as a pointer: another one is a reload, and gives a failed move a new try.
	Settings *Settings
	Host     binder.Host
	Consul   ConsulAPI
}

// Settings is what the operator decides.
type Settings struct {
	Consul ConsulSettings
	// Nomad is nil without a nomad block.
	Nomad *NomadSettings

	// ClosesConnections is close_dead_connections. NeedsClosing says that the config has a use for it besides the agents.
	ClosesConnections, NeedsClosing bool
	SyncInterval                    time.Duration
	// ConfigDirs stands in for the Consul agent's own, if its process can't be seen.
	ConfigDirs []string
	// ProxyAddress is empty where there is no proxy.
	ProxyAddress string
}

// ConsulSettings says how to give the Consul agent another address.
type ConsulSettings struct {
	// Enabled is false if the agent must never be restarted.
	Enabled bool
	Means
	// AllowPublic lets an agent on a private address go to a public one.
	AllowPublic bool
	// AllowServer lets a server be moved that has peers.
	AllowServer bool
	// Placeholder keeps the node's services in the catalog through a restart.
	Placeholder bool
}

// NomadSettings says how to reach this host's Nomad agent, and whether to move it.
type NomadSettings struct {
	nomad.Settings
	Move bool
	Means
}

// Means says how an agent is moved. What is left empty is found out from how it was started.
type Means struct {
	// AddressFile is a file that the agent loads after all its others.
	AddressFile string
	// Restart returns once the agent has been started again.
	Restart []string
}
