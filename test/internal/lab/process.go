package lab

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Nobody is the user and group that the lab's processes run as.
const Nobody = 65534

// owner is who [Nobody] is outside a process's own user namespace: the real
// nobody for root, and otherwise the only user that the lab has.
var owner = sync.OnceValue(func() int {
	mapping, _ := os.ReadFile("/proc/self/uid_map")
	if fields := strings.Fields(string(mapping)); len(fields) == 3 && fields[2] == "1" {
		return 0
	}
	return Nobody
})

// Command prepares a program to run as [Nobody], with no capability. Pass it
// to [Host.Start] or [Host.Exec]. Setting SysProcAttr to nil makes it run as the
// lab's root instead.
func (h *Host) Command(path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(context.Background(), path, args...)
	cmd.Dir = h.Path()
	cmd.Env = append(os.Environ(), "HOME="+h.Path(), "TMPDIR="+h.Path())
	mapping := []syscall.SysProcIDMap{{ContainerID: Nobody, HostID: owner(), Size: 1}}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:                 unix.CLONE_NEWUSER,
		UidMappings:                mapping,
		GidMappings:                mapping,
		GidMappingsEnableSetgroups: owner() == Nobody, // to shed root's groups
		Credential:                 &syscall.Credential{Uid: Nobody, Gid: Nobody},
	}
	return cmd
}

// A Result is what a finished command left.
type Result struct {
	Stdout, Stderr string
	Exit           int
}

// Output returns both streams.
func (r Result) Output() string { return r.Stdout + r.Stderr }

// Exec runs cmd on the host, to its end.
func (h *Host) Exec(cmd *exec.Cmd) Result {
	h.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	exit := h.spawn(cmd.Path, cmd).Wait()
	require.NotContains(h, stderr.String(), raceReport)
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Exit: exit}
}

const raceReport = "WARNING: DATA RACE"

// A Process is a program that runs in the background.
type Process struct {
	host *Host
	name string
	cmd  *exec.Cmd
	done chan struct{}
}

// Start runs cmd on the host, in the background. The end of its output is shown
// if the test fails, and a race report in it fails the test.
func (h *Host) Start(name string, cmd *exec.Cmd) *Process {
	h.Helper()
	log, err := os.CreateTemp(h.Dir("logs"), name)
	require.NoError(h, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log

	p := h.spawn(name, cmd)
	h.Cleanup(func() {
		p.Kill()
		if _, report, found := strings.Cut(p.Log(), raceReport); found {
			h.Errorf("%s has a data race:%s", name, report)
		}
		if h.Failed() {
			h.Logf("log of %s on %s:\n%s", name, h.Name, lastLines(p.Log(), 40))
		}
	})
	return p
}

func (h *Host) spawn(name string, cmd *exec.Cmd) *Process {
	h.Helper()
	require.NoError(h, h.Do(cmd.Start))
	p := &Process{host: h, name: name, cmd: cmd, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // The outcome is in cmd.ProcessState.
	}()
	return p
}

func lastLines(text string, n int) string {
	lines := strings.SplitAfter(text, "\n")
	return strings.Join(lines[max(0, len(lines)-n-1):], "")
}

// PID returns the process's ID within the lab.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log returns all that the process has printed.
func (p *Process) Log() string {
	p.host.Helper()
	return p.host.ReadFile(p.cmd.Stderr.(*os.File).Name())
}

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal os.Signal) {
	p.host.Helper()
	if err := p.cmd.Process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		require.NoError(p.host, err)
	}
}

// Wait waits for the end, and returns the exit status: -1 after a fatal signal.
func (p *Process) Wait() int {
	p.host.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	select {
	case <-p.done:
	case <-ctx.Done():
		require.FailNow(p.host, "gave up waiting for "+p.name+" to end")
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM, and returns the exit status.
func (p *Process) Stop() int {
	p.host.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill is kill -9.
func (p *Process) Kill() {
	p.host.Helper()
	p.Signal(syscall.SIGKILL)
	p.Wait()
}

// Pause freezes the process: its sockets stay open, and nothing answers.
func (p *Process) Pause() { p.Signal(syscall.SIGSTOP) }

// Resume undoes [Process.Pause].
func (p *Process) Resume() { p.Signal(syscall.SIGCONT) }

// WaitReady waits until ready holds, and fails at once if the process ends.
func (p *Process) WaitReady(ready func() bool) {
	p.host.Helper()
	p.host.WaitFor(p.name+" to be ready", func() bool {
		require.True(p.host, p.Running(), "%s ended", p.name)
		return ready()
	})
}
