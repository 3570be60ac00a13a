package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// What the outer process tells the inner ones.
const (
	envDir        = "READDRESS_LAB_DIR"
	envBuildError = "READDRESS_LAB_BUILD_ERROR"
	envConsul     = "READDRESS_LAB_CONSUL"
	binaryFD      = 3 // the readdress binary, unless its build failed
)

// launch executes this binary again as the init process of a new lab.
func launch(ctx context.Context, args []string, stdout, stderr io.Writer) (err error) {
	dir, err := os.MkdirTemp("", "lab")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	cmd, err := self(ctx, args)
	if err != nil {
		return err
	}
	cmd.Stdout, cmd.Stderr = stdout, stderr
	cmd.Env = append(cleanEnvironment(), envDir+"="+dir, envConsul+"="+chosenConsul())
	if binary, err := readdressBinary(); err != nil {
		cmd.Env = append(cmd.Env, envBuildError+"="+err.Error())
	} else {
		cmd.ExtraFiles = []*os.File{binary}
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID,
		Pdeathsig:  syscall.SIGKILL,
	}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}

	// Pdeathsig fires when the starting thread ends, so that one must stay.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("creating namespaces, which takes root or unprivileged user namespaces: %w", err)
	}
	return cmd.Wait()
}

func self(ctx context.Context, args []string) (*exec.Cmd, error) {
	path, err := os.Executable()
	return exec.CommandContext(ctx, path, args...), err
}

// cleanEnvironment leaves out whatever would aim a program in the lab at the
// caller's own agents, proxies or service manager.
func cleanEnvironment() []string {
	foreign := []string{"CONSUL_", "NOMAD_", "VAULT_", "HTTP_PROXY=", "HTTPS_PROXY=", "ALL_PROXY=", "NOTIFY_SOCKET=", "LISTEN_", "WATCHDOG_", "STATE_DIRECTORY="}
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc(foreign, func(prefix string) bool {
			return strings.HasPrefix(strings.ToUpper(variable), prefix)
		})
	})
	// By default a program with the race detector sleeps for a second at exit.
	return append(env, "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
}

// The first process of a lab never reaches main: it is the lab's init.
func init() {
	if !inside() || os.Getpid() != 1 {
		return
	}
	status, err := supervise()
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
	os.Exit(status)
}

// supervise prepares the file system, starts the process that runs the story,
// and reaps orphans until that one ends.
func supervise() (status int, err error) {
	if err := prepareFileSystem(); err != nil {
		return 0, err
	}
	cmd, err := self(context.Background(), os.Args[1:])
	if err != nil {
		return 0, err
	}
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	for {
		var ended unix.WaitStatus
		pid, err := unix.Wait4(-1, &ended, 0, nil)
		if pid == cmd.Process.Pid {
			return ended.ExitStatus(), nil
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			return 0, err
		}
	}
}

func prepareFileSystem() error {
	unix.Umask(0o022)
	if err := errors.Join(os.Chmod(os.Getenv(envDir), 0o755), os.Mkdir(memoryDir(), 0o755)); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	if err := unix.Mount("tmpfs", memoryDir(), "tmpfs", 0, "mode=0755"); err != nil {
		return fmt.Errorf("mounting a tmpfs: %w", err)
	}
	if err := os.Mkdir(binDir(), 0o755); err != nil {
		return err
	}
	return installReaddress()
}

func memoryDir() string { return filepath.Join(os.Getenv(envDir), "mem") }
func binDir() string    { return filepath.Join(memoryDir(), "bin") }
