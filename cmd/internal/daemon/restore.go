package daemon

import (
	"errors"
	"net/netip"
	"time"

	"github.com/readdress/readdress/cmd/internal/daemon/telemetry"
	"github.com/readdress/readdress/cmd/internal/history"
	"github.com/readdress/readdress/cmd/internal/state"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/etcd"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

// restore locks state_dir, and makes the actuators from what is there. State
// that can't be used ends the start, unless that would leave a proxy's port dead.
func (d *daemon) restore(cfg *config.Config) (stored state.Contents, err error) {
	if d.store, err = state.Open(cfg.StateDir); err == nil {
		stored, err = d.store.Load()
	}
	if err != nil && (cfg.Proxy.Address == "" || errors.Is(err, state.ErrLocked)) {
		return stored, err
	}
	d.unusable = err
	d.own.set(problem.StateUnusable, err)

	memory, memoryErr := state.ReadAgents(cfg.StateDir)
	saveMemory := d.saver(agents.MemoryFile, memoryErr)
	changes, changesErr := history.Read(cfg.StateDir)
	d.recorder.Restore(changes)
	d.saveHistory = d.saver(history.File, changesErr)
	claims, claimsErr := state.ReadEtcd(cfg.StateDir)
	saveClaims := d.saver(etcd.MemoryFile, claimsErr)
	if err != nil || len(d.store.KeptAside()) > 0 {
		d.metrics.Failed(telemetry.StateError)
	}
	stored.History = memory.Recall(stored.History, time.Now())

	d.registrar = services.New(services.Options{Log: d.Log, Memory: stored.Registrar, Save: d.save, Looked: d.noteNamed, Passed: d.passed})
	d.agents = agents.New(agents.Options{
		Log: d.Log, StateDir: cfg.StateDir, Memory: memory, Services: d.registrar, Recall: d.recall, Published: d.agentsPublished,
		Restarted: d.metrics.AgentRestarted, Failed: func() { d.metrics.Failed(telemetry.RestartError) },
		Save: func(m agents.Memory) error { return saveMemory(m) },
	})
	d.etcd = etcd.New(etcd.Options{
		Log: d.Log, Memory: claims, Save: func(m etcd.Memory) error { return saveClaims(m) }, Moved: d.metrics.KeyMoved, Synced: d.flushSoon,
		IsAnothers: func(addr netip.Addr) bool { return addr == d.agents.Report().Original() },
	})
	return stored, nil
}

// saver returns what writes one file of state_dir, given how reading it went. A file that was corrupt is set aside
// now. Any other that could not be read, such as a newer release's, must stay as it is.
func (d *daemon) saver(file string, readErr error) func(value any) error {
	if errors.Is(readErr, state.ErrCorrupt) && d.unusable == nil {
		readErr = d.store.SetAside(file)
	}
	return func(value any) error {
		if err := errors.Join(d.unusable, readErr); err != nil {
			return err
		}
		return d.store.SaveFile(file, value)
	}
}

func (d *daemon) save(changes services.Memory) error {
	if d.unusable != nil {
		return d.unusable
	}
	err := d.store.Save(changes)
	if err != nil {
		d.metrics.Failed(telemetry.StateError)
	}
	return err
}

// noteNamed is called by the registrar, and must not block it.
func (d *daemon) noteNamed(named map[netip.Addr]bool) {
	d.named.Store(&named)
	d.looked.Poke()
	d.flushSoon()
}
