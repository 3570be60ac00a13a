package history

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/event"
)

const a, b, c, backup = "192.0.2.10", "192.0.2.20", "192.0.2.30", "198.51.100.10"

// A world is a Recorder behind the real binder, on the clock of a synctest bubble.
type world struct {
	*testing.T
	*Recorder
	host     binder.Host
	selector string
	log      *zap.Logger
	stop     func()
	isOut    atomic.Bool
	isDenied atomic.Bool
	looks    atomic.Int64
}

func story(t *testing.T, tell func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, selector: "eth0"}
		w.start(Memory{})
		defer func() { w.stop() }()
		w.has(a)
		time.Sleep(time.Hour)
		tell(w)
	})
}

func (w *world) start(stored Memory) {
	w.Recorder = NewRecorder(Options{Changed: func() {}, IsServed: func(binder.Host) (bool, error) {
		if w.looks.Add(1); w.isDenied.Load() {
			return false, errors.New("denied")
		}
		return !w.isOut.Load(), nil
	}})
	w.Restore(stored)
	w.host, w.log = binder.Host{History: w.host.History}, w.Tee(zap.NewNop())
	ctx, cancel := context.WithCancel(w.Context())
	w.stop = cancel
	go w.Recorder.Run(ctx)
}

func (w *world) restartAfter(down time.Duration) {
	var stored Memory
	w.FileLost()
	require.NoError(w, w.Save(func(m Memory) error {
		data, err := json.Marshal(m)
		return errors.Join(err, json.Unmarshal(data, &stored))
	}))
	w.stop()
	time.Sleep(down)
	w.start(stored)
}

// has gives eth0 these addresses. eth1 always has the backup.
func (w *world) has(addresses ...string) {
	link := func(index int, addresses ...string) netwatch.Link {
		l := netwatch.Link{Index: index + 1, Name: fmt.Sprint("eth", index), Up: true, Carrier: true}
		for _, address := range addresses {
			addr := netip.MustParseAddr(address)
			l.Addresses = append(l.Addresses, netwatch.Address{Prefix: netip.PrefixFrom(addr, addr.BitLen()-8), Global: true, Leased: true})
		}
		return l
	}
	selector, err := binder.ParseSelector(w.selector)
	require.NoError(w, err)
	before, network := w.host, netwatch.Snapshot{Links: []netwatch.Link{link(0, addresses...), link(1, backup)}}
	w.host = before.History.Bind(network, []binder.Spec{{Name: binder.Default, Selectors: []binder.Selector{selector}}}, time.Now())
	w.Update(before, w.host, time.Now())
}

// outFor keeps clients unserved from now on, and does something meanwhile.
func (w *world) outFor(length time.Duration, meanwhile func()) {
	end := time.Now().Add(length)
	w.isOut.Store(true)
	meanwhile()
	time.Sleep(time.Until(end))
	w.isOut.Store(false)
	time.Sleep(time.Minute)
}

func (w *world) tell(e event.Event) { w.log.Info("any words", e.Field()) }

func (w *world) requireChanges(want ...string) {
	w.Helper()
	var got []string
	for _, c := range w.Changes(time.Now()) {
		outage := "unknown"
		if c.OutageSeconds != nil {
			outage = fmt.Sprintf("%.0fs", *c.OutageSeconds)
		}
		got = append(got, fmt.Sprint(c.From, " ", c.To, " ", outage))
	}
	require.Equal(w, want, got)
}

func TestTheOutageRunsFromTheLossUntilAllIsServed(t *testing.T) {
	story(t, func(w *world) {
		w.requireChanges()
		require.Zero(w, w.looks.Load())
		lostAt := time.Now()
		w.outFor(36*time.Second, func() {
			w.has()
			time.Sleep(15 * time.Second)
			w.requireChanges(a + " invalid IP 15s")
			require.True(w, w.Last(time.Now()).Ongoing)
			w.has(b)
		})

		w.requireChanges(a + " " + b + " 36s")
		require.Equal(w, lostAt, w.Last(time.Now()).At)
		looks := w.looks.Load()
		time.Sleep(time.Hour)
		require.Equal(w, looks, w.looks.Load(), "looks at an idle host")
	})
}

func TestAnAddressThatComesBackIsAChangeOnlyAfterTheGrace(t *testing.T) {
	story(t, func(w *world) {
		for _, away := range []time.Duration{time.Second, 30 * time.Second, 4 * time.Second} {
			w.outFor(away, func() { w.has(); time.Sleep(away); w.has(a) })
		}
		w.requireChanges(a + " " + a + " 30s")
	})
}

func TestAPlannedSwapCostsWhatFollowsIt(t *testing.T) {
	story(t, func(w *world) {
		w.selector = "eth1"
		w.has(a)
		time.Sleep(time.Hour)
		w.requireChanges(a + " " + backup + " 0s")

		w.outFor(3*time.Second, func() { w.Interrupted(netip.MustParseAddr(a), time.Now()) })
		w.requireChanges(a + " " + backup + " 3s")
		w.outFor(7*time.Second, func() { w.has() })
		w.requireChanges(a + " " + backup + " 10s")
	})
}

func TestEachFamilyHasItsOwnChange(t *testing.T) {
	story(t, func(w *world) {
		w.has(a, "2001:db8:1::10")
		w.outFor(2*time.Second, func() { w.has(b, "2001:db8:2::10") })
		w.tell(event.Event{Kind: event.ServiceMoved, ID: "web", From: netip.MustParseAddr("2001:db8:1::10")})

		w.requireChanges("2001:db8:1::10 2001:db8:2::10 2s", a+" "+b+" 2s")
		require.Equal(w, []string{"web"}, w.Changes(time.Now())[0].Events[3].IDs)
	})
}

func TestAnOutageThatWasNotSeenWholeIsUnknown(t *testing.T) {
	for name, tell := range map[string]func(w *world){
		"its start": func(w *world) { w.restartAfter(time.Hour); w.has(b) },
		"its end": func(w *world) {
			w.outFor(time.Second, func() { w.has(b); w.restartAfter(time.Hour); w.isOut.Store(false); w.has(b) })
		},
		"no token": func(w *world) { w.isDenied.Store(true); w.has(b) },
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(w *world) {
				tell(w)
				time.Sleep(time.Minute)
				w.requireChanges(a + " " + b + " unknown")
			})
		})
	}
}

func TestAnOutageGoesOnAcrossARestart(t *testing.T) {
	story(t, func(w *world) {
		w.outFor(20*time.Second, func() { w.has(); w.restartAfter(5 * time.Second); w.has(b) })
		w.restartAfter(time.Hour)
		w.has(b)
		w.requireChanges(a + " " + b + " 20s")
	})
}

func TestTheLastHundredAreKeptAndABlipPushesNoneOut(t *testing.T) {
	story(t, func(w *world) {
		for i := range 130 {
			w.outFor(time.Second, func() { w.has(fmt.Sprint("192.0.2.", 101+i)) })
		}
		w.outFor(time.Second, func() { w.has(); w.has("192.0.2.230") })

		changes := w.Changes(time.Now())
		require.Len(w, changes, 100)
		require.Equal(w, []string{"192.0.2.131", "192.0.2.230"}, []string{changes[0].To.String(), changes[99].To.String()})
	})
}

func TestEventsAreBoundedAndBelongToTheirChange(t *testing.T) {
	story(t, func(w *world) {
		w.tell(event.Event{Kind: event.Problem, Reason: "before"})
		w.has(b)
		time.Sleep(time.Second)
		w.has(c)
		for i := range 1000 {
			id, from := fmt.Sprint("web-", i), netip.MustParseAddr(a)
			w.tell(event.Event{Kind: event.ServiceMoved, ID: id, From: from})
			w.tell(event.Event{Kind: event.ServiceHeld, ID: id, Reason: fmt.Sprint("port ", i)})
			w.tell(event.Event{Kind: event.ServiceMoved, ID: "web-0", From: from})
		}
		time.Sleep(time.Hour)
		w.tell(event.Event{Kind: event.Problem, Reason: "unrelated"})

		counts := func(c Change) (events int, byKind map[string]int) {
			byKind = map[string]int{}
			for _, e := range c.Events {
				byKind[string(e.Event)] += e.Count
				require.LessOrEqual(w, len(e.IDs), maxIDs)
			}
			return len(c.Events), byKind
		}
		events, byKind := counts(w.Changes(time.Now())[0])
		require.Equal(w, 3, events)
		require.Equal(w, map[string]int{"address lost": 1, "new address": 1, "service moved": 1000}, byKind)
		events, byKind = counts(w.Changes(time.Now())[1])
		require.Equal(w, 2+maxAlike, events)
		require.Equal(w, map[string]int{"address lost": 1, "new address": 1, "service held": 1000}, byKind)
	})
}

func TestOnlyTheEventOfALineIsRecorded(t *testing.T) {
	story(t, func(w *world) {
		w.has(b)
		from, to, now := netip.MustParseAddr(a), netip.MustParseAddr(b), time.Now()
		w.log.Info("service moved", zap.String("id", "db"), zap.String("from", a))
		w.log.Info("reworded", event.Event{Kind: event.ServiceMoved, ID: "web", From: from, To: to}.Field(), zap.Int("port", 80))
		w.log.Warn("reworded", event.Event{Kind: event.HookFailed, Address: to, Reason: "exit status 1"}.Unlogged())

		require.Equal(w, []Event{
			{At: now, Event: "service moved", Detail: "from=" + a + " to=" + b, IDs: []string{"web"}, Count: 1},
			{At: now, Event: "hook failed", Detail: "address=" + b + ": exit status 1", Count: 1},
		}, w.Last(now).Events[2:])
	})
}

func TestASaveIsRepeatedOnlyAfterAFailure(t *testing.T) {
	story(t, func(w *world) {
		writes := 0
		for _, err := range []error{errors.New("disk full"), nil, nil} {
			require.Equal(w, err, w.Save(func(Memory) error { writes++; return err }))
			w.has(a)
		}
		require.Equal(w, 2, writes)
	})
}
