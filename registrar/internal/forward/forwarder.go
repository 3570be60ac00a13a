package forward

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/internal/nft"
	"github.com/readdress/readdress/registrar/services/follow"
)

const (
	// lookInterval is how soon a workload that opens or closes a socket is noticed. The kernel has no event for that.
	lookInterval = time.Second
	// repairInterval is how soon rules that somebody else has removed are back.
	repairInterval = 2 * time.Second
	// drainTime is how long a forward outlasts the service's move away from it, for clients that have yet to hear of that.
	drainTime = 5 * time.Second
)

// A Forwarder keeps the kernel's rules in line with the services that it was last told of. It
// needs no agent for that, so it goes on while Consul is down. It is safe for concurrent use.
type Forwarder struct {
	log *zap.Logger
	// dry says to change nothing, and to take each forward for one that answers.
	dry   bool
	input atomic.Pointer[input]
	state atomic.Pointer[State]
	wake  chan struct{}
	// sockets holds where the forwards lead, from before the kernel has them.
	sockets atomic.Pointer[map[netip.AddrPort]bool]

	mu       sync.Mutex // held for a whole look, and guards the rest
	settings Settings
	// services is ordered by ID, and informed says that it comes from the agent or from memory.
	services []Service
	informed bool
	outcomes map[string]Outcome
	targets  map[follow.Port]Target
	// silent holds the ports that could not be traced, and unverified the forwards that do not answer.
	silent     map[netip.AddrPort]retry
	unverified map[follow.Forward]retry
	draining   map[follow.Port]drain
	// applied is what the kernel was last found to have, at appliedAt.
	applied   []nft.Rule
	appliedAt time.Time
	// settled is what the last look went by, if it found nothing to change.
	settled observation
	// inKernel is for a dry run: the ports that the daemon is remembered to forward, whatever is decided here.
	inKernel map[follow.Port]bool
	// These two are as in host, and cannotRewrite says that the kernel has refused to.
	firewall      string
	rewrites      bool
	cannotRewrite bool
	// hasRecovered says that the kernel's forwards have been compared with those that were remembered.
	hasRecovered bool
	// isClean says that there is no forward block, and that nothing is left of one.
	isClean bool
}

type input struct {
	settings Settings
	host     binder.Host
}

// An observation is all that a look goes by, but for the services and for ports that it has yet to try.
type observation struct {
	input     *input
	listeners listeners
	firewall  string
}

type drain struct {
	id      string
	forward follow.Forward
	until   time.Time
}

// New returns a Forwarder that begins with what was remembered of each service.
func New(log *zap.Logger, memories map[string]Memory, dry bool) *Forwarder {
	f := &Forwarder{
		log: log, dry: dry, wake: make(chan struct{}, 1),
		outcomes: map[string]Outcome{}, targets: map[follow.Port]Target{}, draining: map[follow.Port]drain{},
	}
	for _, id := range slices.Sorted(maps.Keys(memories)) {
		m := memories[id]
		f.services, f.informed = append(f.services, m.service(id)), true
		f.outcomes[id] = Outcome{Memory: Memory{Forwards: m.Forwards, Published: m.Published, Keeps: m.Keeps}}
		for _, p := range m.Published {
			f.targets[p.Port] = p.Target
		}
		for _, forward := range m.Draining {
			f.draining[forward.Port()] = drain{id, forward, time.Now().Add(drainTime)}
		}
	}
	unrecovered, _ := nft.Forwards() // until the first look, only the kernel knows of one whose record was damaged
	f.noteSockets(unrecovered...)
	f.publish(State{})
	if dry {
		f.inKernel = f.State().Taken
	}
	return f
}

// PortsOn returns the TCP ports of an address that a forward leads to. It does not block.
func (f *Forwarder) PortsOn(addr netip.Addr) (ports []uint16) {
	for socket := range *f.sockets.Load() {
		if socket.Addr() == addr {
			ports = append(ports, socket.Port())
		}
	}
	return ports
}

// State returns the result of the last look. It does not block.
func (f *Forwarder) State() *State { return f.state.Load() }

// Update tells of a change to the settings or to the host. It does not block.
func (f *Forwarder) Update(settings Settings, host binder.Host) {
	f.input.Store(&input{settings, host})
	f.poke()
}

func (f *Forwarder) poke() {
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

// Sync opens and closes forwards for exactly these services, and tries out the new ones. It must
// follow an Update. It also asks anew where each published port leads.
func (f *Forwarder) Sync(ctx context.Context, list func() []Service) *State {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.isClean && !f.input.Load().settings.Enabled {
		f.services = nil // a host that does not forward pays nothing for it
		return f.State()
	}
	services := list()
	slices.SortFunc(services, func(a, b Service) int { return cmp.Compare(a.ID, b.ID) })
	for i, s := range services {
		if old, known := f.service(s.ID); s.Unseen && known {
			services[i] = old
		}
	}
	f.services, f.informed = services, true
	if f.look(ctx, true) {
		f.poke() // so that Run sets its timer
	}
	return f.State()
}

func (f *Forwarder) service(id string) (s Service, known bool) {
	at, known := slices.BinarySearchFunc(f.services, id, func(s Service, id string) int { return cmp.Compare(s.ID, id) })
	if known {
		s = f.services[at]
	}
	return s, known
}

// Run looks after the forwards between calls of Sync, until ctx ends. It calls changed when it has a new State.
func (f *Forwarder) Run(ctx context.Context, changed func()) {
	var again <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.wake:
		case <-again:
		}
		f.mu.Lock()
		before := f.State()
		again = nil
		if f.informed && f.look(ctx, false) {
			again = time.After(lookInterval)
		}
		after := f.State()
		f.mu.Unlock()
		if !after.equal(before) {
			changed()
		}
	}
}
