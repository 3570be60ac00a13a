package daemon

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/readdress/readdress/cmd/internal/state"
	"github.com/readdress/readdress/cmd/internal/telemetry"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar"
)

// restore locks state_dir, and makes the registrar from what is there. State
// that can't be used ends the start, unless that would leave a proxy's port dead.
func (d *daemon) restore(cfg *config.Config) (state.Contents, error) {
	stored, err := d.openState(cfg.StateDir)
	if err == nil {
		return stored, nil
	}
	if cfg.Proxy.Address == "" || errors.Is(err, state.ErrLocked) {
		return state.Contents{}, err
	}
	d.unusable = err
	d.metrics.Failed(telemetry.StateError)
	d.problems.set(unusable, err)
	return state.Contents{}, d.newRegistrar(nil)
}

func (d *daemon) openState(dir string) (stored state.Contents, err error) {
	if d.store, err = state.Open(dir); err != nil {
		return stored, err
	}
	// Each turn sets something aside: first the records that are corrupt, and if that is not enough, all.
	for {
		if stored, err = d.store.Load(); err == nil {
			if err = d.newRegistrar(stored.Registrar); err == nil {
				return stored, nil
			}
		} else if !errors.Is(err, state.ErrCorrupt) {
			return stored, err
		}
		aside, renameErr := d.store.SetAside(time.Now())
		if renameErr != nil {
			return stored, errors.Join(err, renameErr)
		}
		d.metrics.Failed(telemetry.StateError)
		d.problems.setAside(aside, err)
	}
}

func (d *daemon) newRegistrar(memory []byte) (err error) {
	d.registrar, err = registrar.New(registrar.Options{Log: d.Log, Memory: memory, SaveChanges: d.save, Passed: d.passed})
	return err
}

func (d *daemon) save(common json.RawMessage, records map[string]json.RawMessage) error {
	if d.unusable != nil {
		return d.unusable
	}
	err := d.store.Save(common, records)
	if err != nil {
		d.metrics.Failed(telemetry.StateError)
	}
	return err
}
