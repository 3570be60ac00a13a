package simulation

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// mostFailures is how many each worker prints before it gives up.
const mostFailures = 10

// TestRandomSteps runs SIMULATIONS of them, from the seed SIMULATION_SEED on.
func TestRandomSteps(t *testing.T) {
	count, err := strconv.ParseUint(cmp.Or(os.Getenv("SIMULATIONS"), "2000"), 10, 64)
	require.NoError(t, err)
	first, err := strconv.ParseUint(cmp.Or(os.Getenv("SIMULATION_SEED"), "1"), 10, 64)
	require.NoError(t, err)

	debug.SetGCPercent(2000) // the heap is tiny, and collecting it would take a third of the time
	workers := uint64(runtime.GOMAXPROCS(0))
	for worker := range workers {
		t.Run(fmt.Sprint(worker), func(t *testing.T) {
			t.Parallel()
			for seed, failed := first+worker, 0; seed < first+count && failed < mostFailures; seed += workers {
				random := dice{rand.New(rand.NewPCG(seed, 0))}
				if w := play(t, seed, random.setup(), random.story); len(w.failures) > 0 {
					failed++
					t.Errorf("%s\nrepeat it with SIMULATION_SEED=%d SIMULATIONS=1\n%s", w.failures[0], seed, w)
				}
			}
		})
	}
}

type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// duration is as often milliseconds, to hit each step of a move, as it is the seconds that gossip takes.
func (d dice) duration() time.Duration {
	most := pick(d, 50*time.Millisecond, 600*time.Millisecond, 1500*time.Millisecond, 5*time.Second, 15*time.Second, time.Minute)
	return time.Duration(d.Int64N(int64(most))).Round(time.Millisecond)
}

func (d dice) setup() setup {
	s := setup{
		role: pick(d, client, client, loneServer, oneOfThree), usesTemplate: d.oneIn(4), hasCommand: d.oneIn(4),
		hasNames: d.oneIn(2), lacksNetAdmin: d.oneIn(8),
	}
	if s.role == client {
		s.autoEncrypt, s.hasNomad = d.oneIn(3), d.oneIn(2)
	}
	if s.hasNomad {
		s.nomadReloads, s.hasTemplates = d.oneIn(2), d.oneIn(4)
	}
	return s
}

func (d dice) story(w *world) {
	if d.oneIn(2) {
		w.setMaintenance(pick(d, nodeMaintenance, ownMaintenance))
		time.Sleep(time.Second)
	}
	w.do(func() { w.cluster.hasDeadMembers = d.oneIn(5) })
	for range 1 + d.IntN(6) {
		d.step(w)
		time.Sleep(d.duration())
		if d.oneIn(3) {
			w.status()
		}
	}
}

func (d dice) address() netip.Addr { return pick(d, addressA, addressB, addressC) }

func (d dice) step(w *world) {
	agent := w.consul
	if w.hasNomad && d.oneIn(2) {
		agent = w.nomad.supervisor
	}
	switch n := d.IntN(32); {
	case n < 8:
		w.lease(d.address())
	case n < 10:
		w.leaseWithRouteAfter(d.address(), d.duration())
	case n < 12:
		w.loseLease()
	case n < 13:
		w.lease(deadEnd)
	case n < 15:
		w.dropPackets(d.duration())
	case n < 18:
		w.spoilStarts(agent, pick(d, []mishap{isSlow}, []mishap{hangs}, []mishap{fails}, []mishap{fails, fails, fails, fails, fails, fails})...)
		w.lease(d.address())
	case n < 19:
		w.operatorStops(agent)
	case n < 20:
		w.operatorStarts(agent)
	case n < 23:
		w.restartDaemon(d.duration(), pick(d, 0, 0, 24*time.Hour, -24*time.Hour))
	case n < 25:
		w.reboot(d.address(), d.duration())
	case n < 27 && w.role != loneServer:
		w.setPeerDown(d.IntN(len(w.cluster.peers)), !d.oneIn(3))
	case n < 28 && w.hasNames && w.role != loneServer:
		w.moveServers(d.duration())
	case n < 29:
		w.setMaintenance(pick(d, "", nodeMaintenance, ownMaintenance))
	case n < 31:
		w.swap(d.oneIn(2))
	case d.oneIn(3):
		w.flap(pick(d, time.Second, 3*time.Second, 6*time.Second), time.Minute)
	}
}
