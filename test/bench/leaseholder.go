package main

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/readdress/readdress/test/internal/lab"
)

const (
	// outageLimit is when a host is given up. A refused agent may never come back by itself.
	outageLimit = 2 * time.Minute
	// steady is how long a host must stay back, since one that seems to be can still be found failed.
	steady = 3 * time.Second
	// apart is the least time between two changes, so that readdress does not take the address for one that flaps.
	apart = 11 * time.Second
	// mostWatched keeps the watchers from slowing down what they time.
	mostWatched = 20
)

// A leaseholder is a cluster's host, whose address changes while a client on another host calls its services.
type leaseholder struct {
	*lab.Cluster
	scene
	address  netip.Addr
	services []string
	others   []*lab.Consul
	stops    []func()

	// One of these two follows the change.
	daemon *lab.Daemon
	hook   string
}

// A loss is what one change has cost.
type loss struct {
	// calls is for how long those to the last service failed.
	calls time.Duration
	// watched is for how long a blocking query gave nothing or the lost address, for the service where that was longest.
	watched time.Duration
	// wasEmpty says that a blocking query gave nothing, however briefly.
	wasEmpty bool
}

func (l loss) String() string { return short(l.calls) + "/" + short(l.watched) }

func (b *bench) newLeaseholder(s scene, services int) *leaseholder {
	// Calls pile up at the client's agent while it waits for a server that has gone.
	c := b.nextHost().NewCluster(lab.WithConfig("limits { http_max_conns_per_client = 4000 }"))
	l := &leaseholder{Cluster: c, scene: s, address: netip.MustParseAddr(lab.OnEth0)}
	l.stops = s.start(l.Cluster)
	l.others = l.StartBystanders(s.bystanders)
	for _, bystander := range l.others {
		l.stops = append(l.stops, bystander.Kill)
	}
	l.ServeHTTP(":8080")
	for i := range services {
		service := lab.Web(serviceName(i), lab.OnEth0)
		service.Check.Interval = s.checkInterval()
		l.Agent.Register(service)
		l.services = append(l.services, service.Name)
	}
	l.WaitReached(l.called(), lab.OnEth0)
	return l
}

func serviceName(n int) string { return fmt.Sprintf("web-%04d", n) }

func (l *leaseholder) called() string { return l.services[len(l.services)-1] }

// startReaddress gives it a config of one line, beside the block that stands in for systemd.
func (l *leaseholder) startReaddress() {
	l.daemon = l.NewDaemon(l.config())
	l.daemon.StateDir = l.DiskDir("state")
	l.daemon.Start()
	l.stops = append([]func(){l.daemon.Kill}, l.stops...)
}

func (l *leaseholder) config() string {
	if l.address.String() == lab.OnEth1 {
		return lab.UseEth1 + lab.AllowServer(l.Agent.Block())
	}
	return lab.UseEth0 + lab.AllowServer(l.Agent.Block())
}

// settle waits until nothing is left of the last change.
func (l *leaseholder) settle() {
	l.EventuallyWithin(10*time.Minute, func(t require.TestingT) {
		status := l.daemon.Status()
		require.Empty(t, status.Problems)
		require.Zero(t, status.Warning("agent_move"))
	})
	l.eachUnreachable(func(other *lab.Consul) { // It has missed the goodbye, and may yet do harm with the old address.
		l.EventuallyWithin(10*time.Minute, func(t require.TestingT) {
			members, err := other.API.Agent().Members(false)
			require.NoError(t, err)
			require.True(t, slices.ContainsFunc(members, func(m *api.AgentMember) bool { return m.Addr == l.address.String() }))
		})
	})
	if l.cutsOthers {
		l.WaitAllAlive(len(l.others) + 3)
	}
}

// measure makes the scene's change once it has the turn, and waits until the client is served again.
func (l *leaseholder) measure(turn sync.Locker) (result loss) {
	var watchers []*lab.Watcher
	watched := min(len(l.services), mostWatched)
	for i := range watched { // evenly spread, from the last to the first
		w := l.Server.Watch(l.services[len(l.services)-1-i*(len(l.services)-1)/max(1, watched-1)])
		defer w.Close()
		watchers = append(watchers, w)
	}
	lost := ""
	if !l.isPlanned {
		lost = l.address.String()
	}
	if l.lateBy > 0 {
		l.DHCP.Release()
		time.Sleep(l.lateBy)
	}
	turn.Lock()
	endTurn := sync.OnceFunc(turn.Unlock)
	defer endTurn()
	l.eachUnreachable((*lab.Consul).Pause)

	began, stopCalling := l.change()
	l.awaitService(began)
	result.calls = min(stopCalling(), outageLimit)
	l.eachUnreachable((*lab.Consul).Resume)
	endTurn()

	isOut := func(a lab.Answer) bool { return a.IsEmpty() || slices.Contains(a.Healthy(), lost) }
	if l.daemon != nil {
		l.settle()
		time.Sleep(time.Until(began.Add(apart)))
		for _, w := range watchers {
			w.WaitHealthy(l.address.String())
			result.watched = max(result.watched, w.Answers().Lasted(began, isOut))
			result.wasEmpty = result.wasEmpty || w.Answers().Any(lab.Answer.IsEmpty)
		}
	}
	return result
}

func (l *leaseholder) eachUnreachable(do func(*lab.Consul)) {
	if l.cutsOthers {
		for _, bystander := range l.others {
			do(bystander)
		}
	}
}

// change has the client call from the moment at which a planned move begins, or the kernel has the new lease.
func (l *leaseholder) change() (began time.Time, stopCalling func() time.Duration) {
	begin := func() { began, stopCalling = time.Now(), l.Observe(l.called()) }
	if l.isPlanned {
		begin()
		l.swap()
	} else {
		l.lease(begin)
	}
	if l.hook != "" {
		l.Host.Start("hook", l.Command(l.hook, l.address.String()))
	}
	return began, stopCalling
}

func (l *leaseholder) swap() {
	if l.address.String() == lab.OnEth0 {
		l.address = netip.MustParseAddr(lab.OnEth1)
	} else {
		l.address = netip.MustParseAddr(lab.OnEth0)
	}
	if l.daemon != nil {
		l.daemon.Reload(l.config())
		result := l.daemon.CLI("move-agent")
		require.Zero(l, result.Exit, result.Output())
	}
}

func (l *leaseholder) lease(onArrival func()) {
	l.address = l.address.Next()
	updates, done := make(chan netlink.AddrUpdate, 16), make(chan struct{})
	defer close(done)
	require.NoError(l, l.Do(func() error { return netlink.AddrSubscribe(updates, done) }))
	var arrival sync.WaitGroup
	arrival.Go(func() {
		for update := range updates {
			if update.NewAddr && update.LinkAddress.IP.String() == l.address.String() {
				onArrival()
				return
			}
		}
	})
	if l.lateBy > 0 {
		l.DHCP.Lease(l.address.String())
	} else {
		l.DHCP.Renumber(l.address.String())
	}
	arrival.Wait()
}

func (l *leaseholder) awaitService(began time.Time) {
	awaitSteady(began, outageLimit, func() bool {
		reached, _ := l.Reach(l.called())
		return reached == l.address.String() && l.Member() == reached
	})
}

// awaitSteady returns how long after it began an outage was over for good, or the limit.
func awaitSteady(began time.Time, limit time.Duration, isServed func() bool) time.Duration {
	failed := time.Now()
	for ; time.Since(failed) < steady && time.Since(began) < limit; time.Sleep(100 * time.Millisecond) {
		if !isServed() {
			failed = time.Now()
		}
	}
	return min(failed.Sub(began), limit)
}

func (l *leaseholder) close() {
	for _, stop := range l.stops {
		stop()
	}
}
