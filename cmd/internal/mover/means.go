package mover

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/cmd/internal/addressfile"
	"github.com/readdress/readdress/cmd/internal/cluster"
	"github.com/readdress/readdress/cmd/internal/privileged"
	"github.com/readdress/readdress/config"
)

const (
	// restartLimit is above the 30 s for which a stranded agent's shutdown hangs.
	restartLimit = time.Minute
	// outputFile takes the restart command's output. A pipe would end the command, and the agent with it, when readdress does.
	outputFile = "restart.log"

	cureSocket = "run `systemctl enable --now readdress-agent.socket`; without the package, set agent.address_file and agent.restart"
	cureFile   = "make agent.address_file a file of its own, in a folder that readdress may write and Consul loads; with the package, leave it out"
	cureHang   = "make agent.restart return once it has started the agent, and kill an agent that has not ended a second or two after SIGTERM"
)

// hasPrivilegedPart reports that the package's part that runs as root is turned on.
func hasPrivilegedPart() bool { return unix.Access(privileged.Socket, unix.W_OK) == nil }

// isWrittenByRoot reports that path is written for us by the package's part that runs as root.
func isWrittenByRoot(path string) bool {
	return path == config.DefaultAddressFile && hasPrivilegedPart()
}

// checkMeans returns what can be seen beforehand to keep the file from being written, or the restart from being run.
func checkMeans(c *config.Agent) failure {
	if c.Restart == nil && !hasPrivilegedPart() {
		return failure{"nothing that could restart the agent listens on " + privileged.Socket, cureSocket}
	}
	if _, err := addressfile.Read(c.AddressFile); err != nil {
		return failure{"agent.address_file: " + err.Error(), cureFile}
	}
	if err := unix.Access(filepath.Dir(c.AddressFile), unix.W_OK); err != nil && !isWrittenByRoot(c.AddressFile) {
		return failure{fmt.Sprintf("agent.address_file: %s can't be written: %v", c.AddressFile, err), cureFile}
	}
	if c.Restart != nil {
		if _, err := exec.LookPath(c.Restart[0]); err != nil {
			return failure{"agent.restart: " + err.Error(), "name a program that readdress may run"}
		}
	}
	return failure{}
}

func noServer(from netip.Addr, servers []cluster.Server) failure {
	if len(servers) == 0 {
		return failure{"no Consul server has been seen yet, so a restarted agent would have none to join", "restart Consul on " + from.String() + " by hand"}
	}
	var addresses []string
	for _, server := range servers {
		addresses = append(addresses, server.RPC.String())
	}
	return failure{
		fmt.Sprintf("no Consul server (%s) answers from %s, so a restart would not help", strings.Join(addresses, ", "), from),
		fmt.Sprintf("mend the routes, VLAN or firewall between %s and the servers; readdress keeps trying", from),
	}
}

// writeFile writes the file that takes an agent with these addresses to another.
func (m *Mover) writeFile(ctx context.Context, s situation, addresses addressfile.File, to netip.Addr) failure {
	c := s.Config.Agent
	f := addresses.Moved(to, s.Network, c.AllowPublic)
	if len(s.Servers) > 0 {
		f.RetryJoin = nil
	}
	for _, server := range s.Servers {
		f.RetryJoin = append(f.RetryJoin, server.Gossip)
	}
	m.locked(func() { m.Memory.File = c.AddressFile })
	m.save() // so that a daemon which follows a crash knows of the file, and of the attempt
	if err := write(ctx, c.AddressFile, f); err != nil {
		return failure{"agent.address_file: " + err.Error(), cureFile}
	}
	return failure{}
}

func write(ctx context.Context, path string, f addressfile.File) error {
	if isWrittenByRoot(path) {
		return privileged.Write(ctx, f)
	}
	return addressfile.Write(path, f)
}

func remove(ctx context.Context, path string) error {
	if isWrittenByRoot(path) {
		return privileged.Remove(ctx)
	}
	return addressfile.Remove(path)
}

// runRestart starts the restart, and gives its outcome once it has ended.
func (m *Mover) runRestart(ctx context.Context, c *config.Agent) <-chan failure {
	outcome, ended := make(chan failure, 1), make(chan struct{})
	m.command = ended
	go func() {
		defer close(ended)
		// Cut short, a restart would leave the agent stopped, so only its own limit ends it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), restartLimit)
		defer cancel()
		var err error
		cure := "run agent.restart by hand, and mend what it reports; readdress keeps trying"
		if c.Restart == nil {
			err, cure = privileged.Restart(ctx), "mend that; readdress keeps trying"
		} else {
			err = m.runCommand(ctx, c.Restart)
		}
		switch {
		case err == nil:
			outcome <- failure{}
		case ctx.Err() != nil:
			outcome <- failure{fmt.Sprintf("agent.restart hung, and was killed after %s", restartLimit), cureHang}
		default:
			outcome <- failure{"agent.restart failed: " + err.Error(), cure}
		}
	}()
	return outcome
}

func (m *Mover) runCommand(ctx context.Context, command []string) error {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	// An agent that the command starts must not speak to systemd in our name.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "NOTIFY_SOCKET=") })
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error {
		if s := m.now(); s.Agent.Address() == s.attempt.To {
			return nil // the new agent may be the command itself, or in its group
		}
		return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	}
	// A full disk is no reason to leave the agent stranded.
	output, openErr := os.OpenFile(filepath.Join(m.StateDir, outputFile), os.O_CREATE|os.O_TRUNC|os.O_RDWR|os.O_APPEND, 0o600)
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
