package simulation

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/agents/launch"
)

// A role is what the host's Consul agent is.
type role string

const (
	client     role = "a client"
	loneServer role = "the only server"
	oneOfThree role = "one of three servers"
)

// A setup is how people have set the host up.
type setup struct {
	role role
	// usesTemplate says that bind_addr is eth0's address of the moment, and not the first one spelled out.
	usesTemplate bool
	autoEncrypt  bool
	// hasCommand says that there is no unit, but a restart command.
	hasCommand bool
	// hasNames says that retry_join has the servers' names.
	hasNames bool
	// lacksNetAdmin says that no shadow can be made.
	lacksNetAdmin bool

	hasNomad, nomadReloads bool
	// hasTemplates says that a task would be restarted with Nomad.
	hasTemplates bool
}

// A world is one host, its cluster, and the daemon. One lock guards it all, and is never held while time passes.
type world struct {
	setup
	seed  uint64
	began time.Time
	// requests holds the runs of move-agent.
	requests sync.WaitGroup

	mu sync.Mutex
	network
	consul  *supervisor
	cluster cluster
	catalog catalog
	local   localState
	nomad   nomadModel
	daemon  *daemon
	disk    disk
	judge   judge

	// ids numbers processes and sockets.
	ids    int
	isOver bool
	// story holds the steps and what has come of them, in plain words.
	story    []string
	failures []string
}

func newWorld(seed uint64, s setup) *world {
	w := &world{setup: s, seed: seed, began: time.Now()}
	w.network = network{eth0: addressA, link: "eth0"}
	w.consul = &supervisor{w: w, name: launch.Consul, program: consulProgram{w}}
	w.nomad.supervisor = &supervisor{w: w, name: launch.Nomad, program: nomadProgram{w}}
	w.cluster = newCluster(s.role)
	w.local = localState{webAddress: addressA}
	return w
}

// do makes a change from outside the daemon, and lets the rest of the world react.
func (w *world) do(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	w.react()
}

// after is do, later.
func (w *world) after(d time.Duration, change func()) *time.Timer {
	return time.AfterFunc(d, func() {
		w.do(func() {
			if !w.isOver {
				change()
			}
		})
	})
}

func (w *world) react() {
	w.probeMember()
	w.moveServices()
	w.syncSoon()
	w.judgeCatalog()
}

// call is one call of the daemon's. It takes a few milliseconds, which depend on nothing but the seed and the time, so that a run repeats.
func (w *world) call(ctx context.Context, name string, effect func() error) (err error) {
	hash := fnv.New64a()
	hash.Write(binary.LittleEndian.AppendUint64([]byte(name), w.seed^uint64(time.Since(w.began))))
	if err := wait(ctx, time.Millisecond+time.Duration(hash.Sum64()%uint64(4*time.Millisecond))); err != nil {
		return err
	}
	w.do(func() { err = effect() })
	if err == errHangs { //nolint:errorlint // It is never wrapped.
		return wait(ctx, 30*time.Second, errHangs)
	}
	return err
}

var errHangs = fmt.Errorf("no answer: %w", context.DeadlineExceeded)

// wait returns ctx's error if that ends first, and otherwise the one that it is given, if any.
func wait(ctx context.Context, d time.Duration, then ...error) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-timer.C:
	}
	if ctx.Err() != nil || len(then) == 0 {
		return ctx.Err()
	}
	return then[0]
}

func (w *world) nextID() int {
	w.ids++
	return w.ids
}

func (w *world) tell(format string, args ...any) {
	w.story = append(w.story, fmt.Sprintf("%9.3fs  ", time.Since(w.began).Seconds())+fmt.Sprintf(format, args...))
}

func (w *world) fail(format string, args ...any) {
	if len(w.failures) == 0 {
		w.tell("WRONG: "+format, args...)
	}
	w.failures = append(w.failures, fmt.Sprintf(format, args...))
}

func (w *world) String() string {
	return fmt.Sprintf("seed %d, %+v\n%s", w.seed, w.setup, strings.Join(w.story, "\n"))
}

// system is the world as the loop sees it.
type system struct{ *world }

var _ agents.System = system{}

func port(addr netip.Addr, number uint16) netip.AddrPort { return netip.AddrPortFrom(addr, number) }
