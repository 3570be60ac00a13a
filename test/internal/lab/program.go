package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
)

// Main is [Run] for a plain program, which keeps its arguments, working folder
// and output. It does not return: the exit status is 1 if story failed.
func Main(story func(h *Host)) {
	if inside() {
		os.Exit(new(program).run(story))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := launch(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err == nil {
		os.Exit(0)
	}
	if _, reported := errors.AsType[*exec.ExitError](err); !reported {
		fmt.Fprintln(os.Stderr, "lab:", err)
	}
	os.Exit(1)
}

// program is the [T] of a lab that is not a test.
type program struct {
	failed atomic.Bool

	mu       sync.Mutex // guards cleanups
	cleanups []func()
}

func (p *program) run(story func(h *Host)) (status int) {
	// Each step has its own goroutine, for FailNow to end.
	for step := func() { story(firstHost(p)) }; step != nil; step = p.nextCleanup() {
		var wg sync.WaitGroup
		wg.Go(step)
		wg.Wait()
	}
	if p.Failed() {
		return 1
	}
	return 0
}

func (p *program) nextCleanup() func() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.cleanups) == 0 {
		return nil
	}
	last := p.cleanups[len(p.cleanups)-1]
	p.cleanups = p.cleanups[:len(p.cleanups)-1]
	return last
}

func (p *program) Cleanup(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, f)
}

func (p *program) Helper()      {}
func (p *program) Failed() bool { return p.failed.Load() }

func (p *program) Logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
}

func (p *program) Errorf(format string, args ...any) {
	p.failed.Store(true)
	p.Logf(format, args...)
}

func (p *program) FailNow() {
	p.failed.Store(true)
	runtime.Goexit()
}
