// Package admin does all that may take root: it closes dead connections, makes the shadow for a goodbye,
// and finds an agent's files and unit, to give it an address file and restart it.
//
// In the package, systemd starts it as root for each request of the daemon. It does not trust the
// daemon, and takes from it only addresses and ports: never a path, a unit or a command.
// A daemon that runs without the package does the same work itself, as far as it may.
package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/readdress/readdress/registrar/agents/addressfile"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/internal/nft"
)

const (
	// socket is where readdress-agent.socket listens.
	socket = "/run/readdress-agent.sock"
	// RootStateDir is where the part that runs as root keeps what it has found.
	RootStateDir = "/var/lib/readdress-agent"
	maxRequest   = 1 << 20
)

// An Action is what a Request asks for.
type Action string

// The actions on an agent. The first three answer with a Survey, and with its Life.
const (
	// Look changes nothing.
	Look Action = "look"
	// Keep brings an address file up to date. It makes one only if the agent could not start right without it.
	Keep Action = "keep"
	// Prepare writes the file for a move, unless there is an obstacle, and then does what Intend does.
	Prepare Action = "prepare"
	// Intend notes that a running agent is about to be stopped. Only that permits Restart to start it.
	Intend Action = "intend"
	// Restart returns once the agent's unit has been started again, and Stop once it has stopped.
	Restart Action = "restart"
	Stop    Action = "stop"
	// Reload sends Nomad a SIGHUP.
	Reload Action = "reload"
	// Watch answers with the agent's Life alone, and changes nothing.
	Watch Action = "watch"
	// Ping asks whether a member of Consul's cluster is alive. It is here because the daemon may not read gossip's keys.
	Ping Action = "ping"
	// Kill ends an agent that has said goodbye, whoever supervises it.
	Kill Action = "kill"
	// Remove deletes the address file.
	Remove Action = "remove"
)

// The actions on the kernel.
const (
	// Probe answers with what the kernel lets us do.
	Probe Action = "probe"
	// Close closes the TCP connections of an address that does not work.
	Close        Action = "close"
	BeginGoodbye Action = "begin_goodbye"
	// DropShadow ends that part of a goodbye alone.
	DropShadow Action = "drop_shadow"
	EndGoodbye Action = "end_goodbye"
)

// A Request has the fields that its action needs.
type Request struct {
	Action Action `json:"action"`

	Program launch.Program `json:"program,omitempty"`
	// Port is one that the agent listens on, by which it is found.
	Port      uint16                `json:"port,omitempty"`
	Placement addressfile.Placement `json:"placement,omitzero"`
	// Grace is how long the agent gets to end by itself before it is killed, or UnitsOwnTime.
	Grace time.Duration `json:"grace,omitempty"`

	// Lost has stopped working, OutFor ago.
	Lost   netip.Addr    `json:"lost,omitzero"`
	OutFor time.Duration `json:"out_for,omitempty"`
	// Spare holds the local ports whose connections work all the same.
	Spare []uint16 `json:"spare,omitempty"`

	// Member is pinged from an address of this host.
	Member Member     `json:"member,omitzero"`
	From   netip.Addr `json:"from,omitzero"`

	// Goodbye is for BeginGoodbye. EndGoodbye takes the ports of its Pools alone.
	Goodbye nft.Goodbye `json:"goodbye,omitzero"`
}

// UnitsOwnTime is the Grace of an agent that only its unit's TimeoutStopSec may cut short.
const UnitsOwnTime time.Duration = -1

// An Answer has the fields that its action gives.
type Answer struct {
	Survey    Survey      `json:"survey,omitzero"`
	Abilities Abilities   `json:"abilities,omitzero"`
	Life      launch.Life `json:"life,omitzero"`
	// StaysStopped says that a Restart was refused, since the operator has stopped the agent.
	StaysStopped bool `json:"stays_stopped,omitempty"`
	// IsAlive says that a Ping was answered.
	IsAlive bool   `json:"is_alive,omitempty"`
	Closed  int    `json:"closed,omitempty"`
	Error   string `json:"error,omitempty"`
}

// Abilities says why connections can't be closed, and why no goodbye can be said. Each is empty if it can.
type Abilities struct {
	NoClose   string `json:"no_close,omitempty"`
	NoGoodbye string `json:"no_goodbye,omitempty"`
	// IsUnprivileged says that the cause is a lack of CAP_NET_ADMIN.
	IsUnprivileged bool `json:"is_unprivileged,omitempty"`
}

func ask(ctx context.Context, r Request) (a Answer, err error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return a, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	if err := errors.Join(json.NewEncoder(conn).Encode(r), json.NewDecoder(conn).Decode(&a)); err != nil {
		return a, fmt.Errorf("readdress-agent@.service gave no answer: %w", err)
	}
	if a.Error != "" {
		return a, errors.New(a.Error)
	}
	return a, nil
}

// Serve answers one request, as root.
func Serve(ctx context.Context, in io.Reader, out io.Writer) error {
	var r Request
	var a Answer
	decoder := json.NewDecoder(io.LimitReader(in, maxRequest))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&r)
	if err == nil {
		a, err = worker{stateDir: RootStateDir, isRootPart: true}.do(ctx, r)
	}
	if err != nil {
		a.Error = err.Error()
	}
	return json.NewEncoder(out).Encode(a)
}
