package agents

import (
	"context"
	"net/netip"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/cluster"
	"github.com/readdress/readdress/registrar/agents/cover"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/nomad"
	"github.com/readdress/readdress/registrar/services"
)

// All of the loop's I/O goes through the interfaces in this file. The simulation has a model of each.

// A ConsulAPI is the Consul agent's. *consul.Client is one.
type ConsulAPI interface {
	cluster.API
	cover.API
	Self(context.Context) (consul.Info, error)
	Join(context.Context, netip.AddrPort) error
	JoinWAN(context.Context, netip.AddrPort) error
	Leave(context.Context) error
	RemoveService(context.Context, consul.Removal) error
	IsConsistent(ctx context.Context, node string) bool
	OwnRaft(context.Context) (consul.Raft, error)
	Sessions(ctx context.Context, node string) ([]string, error)
	TakeTurn(context.Context, consul.Turn) (consul.Turn, error)
	EndTurn(ctx context.Context, node string) error

	DeniesLeave(context.Context) bool
	DeniesPlaceholder(ctx context.Context, node string) bool
	TokenLoss(ctx context.Context, agent consul.Info, places []string) consul.TokenLoss

	Host() netip.Addr
	Follow(binder.Host)
	UseShadow(netip.Addr)
}

// A NomadAPI is Nomad's agent's. nomad.API is one.
type NomadAPI interface {
	Agent(context.Context) (nomad.Agent, error)
	Node(ctx context.Context, id string) (nomad.Node, error)
	Allocations(ctx context.Context, id string) ([]nomad.Allocation, error)
	SetServers(context.Context, []netip.AddrPort) error
}

// Services is the registrar. *services.Registrar is one.
type Services interface {
	Pause() (resume func())
	ResetBackoff()
	Restarting(context.Context)
	Sync(context.Context) error
	Listing() (_ services.Listing, known bool)
	Instances(ctx context.Context, node netip.Addr) (consul.Instances, error)
	ForwardedPorts(netip.Addr) []uint16
	FoundConfigDirs([]string)
	NomadCalls(address string)
}

// A Supervisor is the part that runs as root, and the operator's restart commands.
type Supervisor interface {
	Do(context.Context, admin.Admin, admin.Request) (admin.Answer, error)
	// FindCommand returns why a command can't be run, if that is so.
	FindCommand(command []string) error
	// RunCommand kills the command when ctx ends, unless it has started an agent: that may be the command itself.
	RunCommand(ctx context.Context, command []string, stateDir string, hasStarted func() bool) error
	// WatchFiles calls changed, which must not block, when anything changes beside the files that follow was given.
	WatchFiles(changed func()) (follow func(files []string), stop func())
}

// A Kernel is this host's.
type Kernel interface {
	cluster.Network
	// Listener is as launch.Listener.
	Listener(port uint16) uint32
	// Listens reports that an address of this host, or a unix socket, takes a connection.
	Listens(ctx context.Context, address string) bool
	// MayHaveConnections is false if an address has no TCP connection, other than on some ports.
	MayHaveConnections(addr netip.Addr, spare []uint16) bool
	// Dialed is as netwatch.Dialed.
	Dialed() ([]netip.Addr, error)
	// SaysGoodbye and GoodbyeShadow are as in package nft.
	SaysGoodbye() bool
	GoodbyeShadow() netip.Addr
}

// A System is all but the agents. The zero value of Options has the real one.
type System interface {
	Supervisor
	Kernel
	Nomad(nomad.Settings, binder.Host) NomadAPI
}
