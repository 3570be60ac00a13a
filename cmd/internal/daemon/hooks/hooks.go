// Package hooks runs the on_change commands, apart from everything else.
package hooks

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/event"
)

const (
	// queueLength bounds the changes that wait for a slow hook. Past it, the oldest is dropped.
	queueLength = 64
	// keptOutput is how much of a command's output goes to the log.
	keptOutput = 2048
)

// A Runner runs hooks one at a time, in the order of the changes.
type Runner struct {
	log    *zap.Logger
	failed func()
	record func(Told)
	queue  chan job

	mu      sync.Mutex // guards history, and makes Passed the queue's only sender
	history history
}

type job struct {
	change change
	hooks  []config.Hook
}

// Options connects a Runner to the daemon.
type Options struct {
	Log *zap.Logger
	// Told is what Record was last given. Bindings that it lacks start from Stored.
	Told   Told
	Stored binder.History
	// Record is called when no hook is owed. If that is stored, a stop in the middle of a move loses no hook.
	Record func(Told)
	// Failed is called for each hook that fails or is skipped.
	Failed func()
}

// New returns a Runner.
func New(opts Options) *Runner {
	return &Runner{log: opts.Log, failed: opts.Failed, record: opts.Record, queue: make(chan job, queueLength), history: newHistory(opts.Stored, opts.Told)}
}

// Passed queues hooks for each address that pass has changed. It does not block.
func (r *Runner) Passed(pass Pass, hooks []config.Hook) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.history.advance(pass) {
		if len(r.queue) == cap(r.queue) {
			select {
			case oldest := <-r.queue:
				r.failed()
				r.log.Warn("hooks skipped, since too many changes are waiting",
					zap.String("binding", oldest.change.binding), event.Event{Kind: event.HooksSkipped, To: oldest.change.to}.Field())
			default:
			}
		}
		r.queue <- job{e, hooks}
	}
	r.settle(hooks)
}

// Awaits reports that bindings have an address which the hooks have yet to be told of.
func (r *Runner) Awaits(bindings []binder.Binding) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	ahead := r.history
	return len(ahead.advance(Pass{Bindings: bindings})) > 0
}

// settle records what the hooks have been told, once no job waits. The caller holds r.mu.
func (r *Runner) settle(hooks []config.Hook) {
	switch {
	case len(r.queue) > 0:
	case len(hooks) == 0:
		r.record(nil) // so that those who have no hooks pay for no write
	default:
		r.record(r.history.addresses)
	}
}

// begin counts a job as done. Run again, a hook that makes readdress restart would never end.
func (r *Runner) begin(j job) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.settle(j.hooks)
}

// Run works through the queue until ctx ends, which kills a running hook.
func (r *Runner) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case next := <-r.queue:
			r.begin(next)
			for i, hook := range next.hooks {
				began := time.Now()
				output, err := run(ctx, hook, next.change)
				// Arguments are left out of the log, since they can hold a secret. The block's number tells one "sh" from another.
				block := fmt.Sprintf("on_change block %d of %d", i+1, len(next.hooks))
				ran := event.Event{Kind: event.HookRan, Address: next.change.to, Reason: block + " (" + hook.Command[0] + ")"}
				log := r.log.With(zap.String("hook", block), zap.String("command", hook.Command[0]),
					zap.String("binding", next.change.binding), zap.Stringer("new_address", next.change.to), zap.Duration("took", time.Since(began)))
				if err != nil {
					r.failed()
					ran.Kind, ran.Reason = event.HookFailed, ran.Reason+": "+err.Error()
					log.Warn("hook failed", ran.Unlogged(), zap.Error(err), zap.String("output", output))
				} else {
					log.Info("hook ran", ran.Unlogged())
				}
			}
		}
	}
}

func run(ctx context.Context, hook config.Hook, e change) (output string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, hook.Timeout, fmt.Errorf("killed at its timeout of %s", hook.Timeout))
	defer cancel()
	cmd := exec.CommandContext(ctx, hook.Command[0], hook.Command[1:]...)
	cmd.Env = append(launch.Environment(), e.environment()...)
	// A process group of its own lets the timeout reach its children.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	// A child that it leaves in the background may hold the output open.
	cmd.WaitDelay = 200 * time.Millisecond
	var kept tail
	cmd.Stdout, cmd.Stderr = &kept, &kept
	switch err = cmd.Run(); {
	case cmd.ProcessState != nil && cmd.ProcessState.Success():
		err = nil
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	}
	return strings.TrimSpace(string(kept)), err
}

// A tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	*t = slices.Delete(*t, 0, max(0, len(*t)-keptOutput))
	return len(p), nil
}
