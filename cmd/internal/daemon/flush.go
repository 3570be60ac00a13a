package daemon

import (
	"context"
	"time"

	"github.com/readdress/readdress/cmd/internal/daemon/telemetry"
	"github.com/readdress/readdress/cmd/internal/history"
	"github.com/readdress/readdress/cmd/internal/view"
	"github.com/readdress/readdress/registrar/problem"
)

// flushDelay gathers a burst of rounds, and keeps the flush's disk work away from a move's.
const flushDelay = 50 * time.Millisecond

// flushInterval is how soon a state_dir that somebody has emptied is noticed. A flush with nothing to write only looks.
const flushInterval = 5 * time.Second

// flushSoon tells keepFlushed that the state or the status may have changed.
func (d *daemon) flushSoon() { d.flushWanted.Poke() }

// keepFlushed does what can wait until after a move: it flushes the state, logs the problems, and updates systemd's status line.
func (d *daemon) keepFlushed(ctx context.Context) {
	var due <-chan time.Time
	var shown string
	for flushes := time.Tick(flushInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-d.flushWanted:
			if due == nil {
				due = time.After(flushDelay)
			}
			continue
		case <-flushes:
			d.flush()
			d.problems()
			continue
		case <-due:
		}
		due = nil
		if !d.flush() {
			due = time.After(retryInterval)
		}
		if !d.systemd.Listening() {
			d.problems()
		} else if line := view.Summary(d.Status()); line != shown {
			d.systemd.Status(line)
			shown = line
		}
	}
}

func (d *daemon) flush() (ok bool) {
	if d.unusable != nil {
		return true
	}
	err := d.store.Flush()
	if err != nil {
		d.metrics.Failed(telemetry.StateError)
	}
	d.own.set(problem.StateUnsaved, err)
	if err == nil {
		d.own.set(problem.HistoryUnsaved, d.recorder.Save(func(m history.Memory) error { return d.saveHistory(m) }))
	}
	return err == nil
}
