// Package registrar keeps a Consul agent's registrations on the addresses of
// a host's bindings.
package registrar

import (
	"cmp"
	"context"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/internal/agent"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// A Host is the network, and the bindings that were resolved from it.
type Host struct {
	Network  netwatch.Snapshot
	Bindings []binder.Binding
	// Cause says in a few words why the host was looked at, such as "reload".
	Cause string
	// At is when that happened. A move is timed from it.
	At time.Time
}

// Options connects a Registrar to the program around it.
type Options struct {
	Log *zap.Logger
	// Memory is what Save was last given, or nil.
	Memory []byte
	// Save stores JSON that holds tokens, durably. Nothing is moved while it fails.
	Save func(memory []byte) error
	// Passed is called after each round that left nothing to write at once. It must not block.
	Passed func(Pass)
}

// A Pass is a finished round of work, whether or not the agent answered.
type Pass struct {
	// Host is the one that the round worked towards.
	Host Host
	// AgentAddressGone says that the agent's own address is no longer on this host.
	AgentAddressGone bool
	// Converged is the time from a change of bindings to the last write that it caused. It is zero for any other round.
	Converged time.Duration
}

// A Registrar works on one agent. Its methods are safe for concurrent use.
type Registrar struct {
	opts Options
	// now and soon each hold at most one request for a round.
	now, soon chan struct{}
	turns     turns
	saving    sync.Mutex // held across Options.Save
	observer  observer   // used by Run alone

	mu    sync.Mutex // guards the rest, and is held across no I/O but logging
	setup *Setup
	host  Host
	// change is the update that has yet to be carried out in full, if any.
	change *change
	// supersede tells the running round to begin no further write.
	supersede context.CancelFunc
	// abort cuts the running round's calls to the agent short, and paused counts the pauses that have not ended.
	abort   context.CancelFunc
	paused  int
	waiters []chan struct{}

	book    follow.Book
	entries map[key]*entry
	// occupants is as of the last round.
	occupants follow.Occupants
	writing   bool
	nomad     nomadWatch
	owners    owners
	// version counts changes to what is stored, and saved is the one on disk.
	// Essential is the last that a write must wait for, and booked the last that changed a binding.
	version, saved, essential, booked uint64
	saveErr                           error

	health health
	moves  []Move
	totals Totals
}

// A change is a new set of bindings or settings, on its way to the agent.
type change struct {
	cause         string
	at, lastWrite time.Time
}

// New returns a Registrar that is idle until its first Update. It fails only on a Memory that is corrupt.
func New(opts Options) (*Registrar, error) {
	opts.Log = cmp.Or(opts.Log, zap.NewNop())
	r := &Registrar{
		opts:      opts,
		now:       make(chan struct{}, 1),
		soon:      make(chan struct{}, 1),
		turns:     newTurns(),
		supersede: func() {},
		abort:     func() {},
		book:      follow.Book{},
		entries:   map[key]*entry{},
		owners:    newOwners(),
	}
	if err := r.restore(opts.Memory); err != nil {
		return nil, err
	}
	return r, nil
}

// Update gives the registrar what to work towards. It does not block.
func (r *Registrar) Update(setup *Setup, host Host) {
	r.mu.Lock()
	defer r.mu.Unlock()
	oldSetup, old := r.setup, r.host
	r.setup, r.host = setup, host
	moved := r.book.Note(host.Bindings, old.Network, time.Now())
	if r.changed(moved); moved {
		r.booked, r.writing = r.version, true
	}
	if setup != oldSetup {
		r.adopt(setup, oldSetup)
	}
	if moved || setup != oldSetup || !slices.EqualFunc(old.Bindings, host.Bindings, sameAddresses) {
		r.change = &change{cause: host.Cause, at: host.At}
		r.supersede()
		for _, e := range r.entries {
			r.startAfresh(e, moved)
		}
	} else if !r.differWhereItMatters(old.Network, host.Network) {
		return
	}
	poke(r.now)
}

func (r *Registrar) adopt(setup, old *Setup) {
	if old != nil {
		old.agent.Retire(setup.agent)
		if old.agent.Address != setup.agent.Address {
			r.health.info = agent.Info{}
		}
	}
	if setup.settings.ProxyAddress == "" {
		r.changed(r.nomad.lose())
	}
}

func sameAddresses(a, b binder.Binding) bool {
	return a.Name == b.Name && a.Interface == b.Interface && a.IPv4 == b.IPv4 && a.IPv6 == b.IPv6
}

// differWhereItMatters compares only the links that we have a use for, so that others may come and go for free.
func (r *Registrar) differWhereItMatters(old, now netwatch.Snapshot) bool {
	addrs := map[netip.Addr]bool{r.health.info.Address: true, r.health.info.Bind: true}
	pins := map[string]bool{}
	for _, addr := range r.setup.settings.Follow.From {
		addrs[addr] = true
	}
	for _, e := range r.entries {
		for _, t := range e.record.Ties {
			addrs[t.At], pins[t.Pin] = true, true
		}
	}
	matters := func(a netwatch.Address) bool { return addrs[a.Prefix.Addr()] || r.book.Knows(a.Prefix.Addr()) }
	relevant := func(network netwatch.Snapshot) (links []netwatch.Link) {
		for _, link := range network.Links {
			if pins[link.Name] || slices.ContainsFunc(link.Addresses, matters) {
				links = append(links, link)
			}
		}
		return links
	}
	return !reflect.DeepEqual(relevant(old), relevant(now))
}

// scene is valid only while the caller holds r.mu.
func (r *Registrar) scene() follow.Scene {
	return follow.Scene{Book: r.book, Bindings: r.host.Bindings, Network: r.host.Network, From: r.setup.settings.Follow.From}
}

// Sync asks for a full comparison with the agent, and waits until that and its writes are done or ctx ends.
func (r *Registrar) Sync(ctx context.Context) error {
	done := make(chan struct{})
	r.mu.Lock()
	r.waiters = append(r.waiters, done)
	r.mu.Unlock()
	poke(r.now)
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Pause is for a restart of the agent. It gives up on the calls in flight, and makes no more until resume is
// called, once. Meanwhile Sync returns at once, and the proxy goes on working. Neither function blocks.
func (r *Registrar) Pause() (resume func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.paused++
	r.abort()
	poke(r.now)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.paused--
		r.health.askedAt = time.Now() // so that the agent is asked about itself again
		for _, e := range r.entries {
			e.forgetAttempts()
		}
		poke(r.now)
	}
}

func poke(requests chan<- struct{}) {
	select {
	case requests <- struct{}{}:
	default:
	}
}

// Plan reports what a Registrar with this memory would do if it went through hosts in turn. It writes nothing.
func Plan(ctx context.Context, memory []byte, setup *Setup, hosts ...Host) (Report, error) {
	r, err := New(Options{Memory: memory})
	if err != nil {
		return Report{}, err
	}
	for id := range setup.declared {
		r.entry(serviceKey(id)).upserted = true // a running daemon has done that
	}
	for _, host := range hosts {
		r.Update(setup, host)
		round := r.begin(ctx, func() {})
		round.dry = true
		if _, err := r.prepare(ctx, round); err != nil {
			return Report{}, unreachable(setup, err)
		}
	}
	return r.Report(), nil
}
