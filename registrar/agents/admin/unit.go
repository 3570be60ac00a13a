package admin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/readdress/readdress/registrar/agents/launch"
)

const poll = 25 * time.Millisecond

var errStaysStopped = errors.New("it is stopped, and stays so")

// restart leaves alone the units that depend on the agent's, and one that the operator has stopped.
func (a *agent) restart(ctx context.Context, grace time.Duration) error {
	unit := a.Launch.Unit
	if unit == "" {
		return fmt.Errorf("%s is not the main process of a system unit", a.program.Title())
	}
	if isBeingStopped(ctx, unit) { // a stranded agent takes 30 s over that
		a.IntendedAt = time.Time{}
	} else {
		a.intend(ctx) // so that a start which fails may be tried again
	}
	a.save()
	if a.IntendedAt.IsZero() {
		return fmt.Errorf("%s: %w", unit, errStaysStopped)
	}
	_, _ = launch.Systemctl(ctx, "reset-failed", "--", unit) // lifts the limit on starts; if it fails, so does the next
	return a.runJob(ctx, "restart", grace)
}

func isBeingStopped(ctx context.Context, unit string) bool {
	job, _ := launch.Systemctl(ctx, "list-jobs", "--no-legend", "--", unit) // if it fails, so does the restart
	return slices.Contains(strings.Fields(job), "stop")
}

// stop ends the agent at once, and keeps systemd from starting it again by itself.
func (a *agent) stop(ctx context.Context) error {
	if a.Launch.Unit == "" || os.Geteuid() != 0 {
		return a.kill()
	}
	if a.IntendedAt.IsZero() {
		return errNotIntended
	}
	err := a.runJob(ctx, "stop", 0)
	_, _ = launch.Systemctl(ctx, "reset-failed", "--", a.Launch.Unit) // it was killed, but has not failed
	return err
}

// runJob returns once the unit has another main process, or the job has ended. An agent that has lost
// its address would take 30 s to shut down, so it is killed after grace.
func (a *agent) runJob(ctx context.Context, job string, grace time.Duration) error {
	oldPID := a.life(ctx).PID
	old, isRunning := a.program.Process(oldPID)
	if _, err := launch.Systemctl(ctx, job, "--no-block", "--job-mode=ignore-dependencies", "--", a.Launch.Unit); err != nil {
		return err
	}
	if isRunning && grace != UnitsOwnTime {
		defer time.AfterFunc(grace, func() { _ = old.Kill() }).Stop() // it may have ended by then
	}
	for {
		now, err := launch.Properties(ctx, a.Launch.Unit, "MainPID", "Job")
		isReplaced := now["MainPID"] != "0" && now["MainPID"] != strconv.Itoa(oldPID)
		if err != nil || isReplaced || now["Job"] == "" {
			return err // the daemon sees for itself whether the agent is back
		}
		time.Sleep(poll)
	}
}

var errNotIntended = errors.New("no move of the agent has been prepared")

func (a *agent) kill() error {
	if a.IntendedAt.IsZero() {
		return errNotIntended
	}
	if old, isRunning := a.program.Process(a.Launch.PID); isRunning {
		return old.Kill()
	}
	return nil
}

func (a *agent) reload() error {
	process, isRunning := a.program.Process(a.Launch.PID)
	if a.program != launch.Nomad || !isRunning || !a.listens { // one that is starting would be ended by the signal
		return errors.New("no process of Nomad's is found")
	}
	return process.Signal(syscall.SIGHUP)
}
