package simulation

import (
	"bytes"
	"context"
	"encoding/json"
	"net/netip"
	"regexp"
	"slices"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services"
)

// A disk is the state folder.
type disk struct {
	Memory  agents.Memory
	History binder.History
	// clockStep is by how much the clock has been set since that was written.
	clockStep time.Duration
}

var timestamp = regexp.MustCompile(`"\d{4}-\d\d-\d\dT[^"]+"`)

// read goes through JSON, as a daemon that starts does.
func (d disk) read() (read disk) {
	data, _ := json.Marshal(d)
	data = timestamp.ReplaceAllFunc(data, func(text []byte) []byte {
		var stored time.Time
		if stored.UnmarshalJSON(text) == nil && !stored.IsZero() {
			text, _ = stored.Add(-d.clockStep).MarshalJSON()
		}
		return text
	})
	if err := json.Unmarshal(data, &read); err != nil {
		panic(err)
	}
	return read
}

// A daemon is one run of readdress: the real loop, and a model of the registrar.
type daemon struct {
	*world
	loop     *agents.Loop
	ctx      context.Context
	kill     context.CancelFunc
	ended    chan struct{}
	settings *agents.Settings
	host     binder.Host
	pauses   int
}

// startDaemon and the other methods of a daemon are called without the lock.
func (w *world) startDaemon() {
	d := &daemon{world: w, ended: make(chan struct{})}
	d.ctx, d.kill = context.WithCancel(context.Background())
	var stored disk
	w.do(func() {
		stored = w.disk.read()
		w.disk, w.daemon, d.host.History = stored, d, stored.History
		d.pauses++ // until it has the host
	})
	d.loop = agents.New(agents.Options{
		Log: d.log(), Memory: stored.Memory, Services: d, System: system{w},
		Save:      d.save,
		Recall:    func(context.Context, string, []netip.Addr) {},
		Published: func(agents.Report) {}, Restarted: func() {}, Failed: func() {},
	})
	d.reload()
	w.do(func() { d.pauses-- })
	go func() {
		defer close(d.ended)
		d.loop.Run(d.ctx)
	}()
}

func (w *world) killDaemon() {
	if d := w.daemon; d != nil {
		w.do(func() { w.daemon = nil })
		d.kill()
		<-d.ended
	}
}

// log puts the daemon's lines into the story.
func (d *daemon) log() *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "message"})
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(d), zap.InfoLevel))
}

func (d *daemon) Write(line []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tell("  log: %s", bytes.TrimSpace(line))
	return len(line), nil
}

func (d *daemon) save(m agents.Memory) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.daemon == d {
		d.disk.Memory = m
	}
	return nil
}

func (d *daemon) reload() {
	d.settings = &agents.Settings{
		Consul: agents.ConsulSettings{Enabled: true, AllowServer: true, Placeholder: true}, SyncInterval: 30 * time.Second, ClosesConnections: true,
	}
	if d.hasNomad {
		d.settings.Nomad = &agents.NomadSettings{Move: true}
	}
	if d.hasCommand {
		d.settings.Consul.Restart = []string{"consul"}
	}
	if d.hasCommand && d.hasNomad {
		d.settings.Nomad.Restart = []string{"nomad"}
	}
	d.update()
}

// update gives the loop the host as it is now.
func (d *daemon) update() {
	d.mu.Lock()
	selector, _ := binder.ParseSelector(d.link)
	spec := binder.Spec{Name: binder.Default, Selectors: []binder.Selector{selector}}
	host := d.host.History.Hurried().Bind(d.snapshot(), []binder.Spec{spec}, time.Now())
	d.disk.History = host.History
	d.mu.Unlock()
	d.loop.Update(agents.Input{Settings: d.settings, Host: host, Consul: consulAPI{d.world}})
	d.do(func() { d.host = host })
}

// moveServices is the registrar's round.
func (w *world) moveServices() {
	if d, p := w.daemon, w.consul.process; d != nil && d.pauses == 0 && p != nil && p.socket != 0 && !p.isLeaving {
		w.local.webAddress = d.webBelongsOn()
	}
}

func (d *daemon) webBelongsOn() netip.Addr {
	if addr := d.host.Binding(binder.Default).IPv4; addr.IsValid() {
		return addr
	}
	return d.local.webAddress
}

// Pause is also called from within update, which is why the lock is not held there.
func (d *daemon) Pause() (resume func()) {
	d.do(func() { d.pauses++ })
	return func() { d.do(func() { d.pauses-- }) }
}

func (d *daemon) Restarting(context.Context) { d.do(func() { d.local.isRestartNoted = true }) }

func (d *daemon) Listing() (services.Listing, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	l := &d.local
	return services.Listing{
		Addresses: map[string]string{web: l.addressOf(web), db: ""}, Followed: map[string]bool{web: true},
		Healthy: map[string]bool{"http": true, "ttl": true}, IsSettled: l.webAddress == d.webBelongsOn(), IsCutOff: !d.has(l.webAddress),
	}, true
}

func (d *daemon) Instances(ctx context.Context, _ netip.Addr) (consul.Instances, error) {
	return local(ctx, consulAPI{d.world}, "instances", func(p *process) (consul.Instances, error) {
		l, to := &d.local, d.webBelongsOn()
		return consul.Instances{NodeChecks: l.checksOf(""), List: []consul.Instance{{
			Service: definition.Service{ID: web, Body: definition.Body{"Name": web, "Address": to.String()}},
			Checks:  l.checksOf(web), Health: passing, IsMoved: to == l.webAddress, IsOnLostAddress: !d.has(l.webAddress), IsCutOff: !d.has(to),
		}, {
			Service: definition.Service{ID: db, Body: definition.Body{"Name": db}},
			Checks:  l.checksOf(db), Health: passing, IsMoved: true, IsOnLostAddress: !d.has(p.address),
		}}}, nil
	})
}

// registrarHasProblem is what the registrar would report by itself.
func (d *daemon) registrarHasProblem() bool {
	p, l := d.consul.process, &d.local
	isUnreachable := p == nil || p.socket == 0 || p.isLeaving
	return isUnreachable || slices.Contains([]netip.Addr{{}, deadEnd}, d.binding()) || l.webAddress != d.binding() || !l.webPasses && l.isRestartNoted
}

func (*daemon) ResetBackoff()                      {}
func (*daemon) Sync(context.Context) error         { return nil }
func (*daemon) ForwardedPorts(netip.Addr) []uint16 { return nil }
func (*daemon) FoundConfigDirs([]string)           {}
func (*daemon) NomadCalls(string)                  {}
