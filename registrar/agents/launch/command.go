package launch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// outputFile takes the restart command's output. A pipe would end the command, and the agent with it, when readdress does.
const outputFile = "restart.log"

// RunCommand runs the operator's restart. When ctx ends it is killed, unless it has started an agent: that may be the command itself.
func RunCommand(ctx context.Context, command []string, stateDir string, hasStarted func() bool) error {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env, cmd.SysProcAttr = Environment(), &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error {
		if hasStarted() {
			return nil
		}
		return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	}
	// A full disk is no reason to leave the agent stranded.
	output, openErr := os.OpenFile(filepath.Join(stateDir, outputFile), os.O_CREATE|os.O_TRUNC|os.O_RDWR|os.O_APPEND, 0o600)
	if openErr == nil {
		defer output.Close()
		cmd.Stdout, cmd.Stderr = output, output
	}
	if err := cmd.Start(); err != nil {
		return err
	}

	waited := make(chan error, 1)
	go func() { waited <- cmd.Wait() }()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case err := <-waited:
		if errors.As(err, new(*exec.ExitError)) && openErr == nil {
			return fmt.Errorf("%w: %s", err, endOf(output))
		}
		return err
	}
}

// endOf returns as much of a command's output as fits in a message.
func endOf(output *os.File) []byte {
	const most = 300
	size, _ := output.Seek(0, io.SeekEnd)
	text, _ := io.ReadAll(io.NewSectionReader(output, max(0, size-most), most))
	return bytes.TrimSpace(text)
}
