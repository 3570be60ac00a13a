package privileged

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/readdress/readdress/config"
)

const (
	unit = "consul.service"
	// goodbye is how long the agent gets to leave the cluster before it is killed; the rest of its shutdown would
	// wait 30 s on a dead connection. Gossip sends the goodbye in rounds of 200 ms: 4 for up to 999 members, 7 for 10,000.
	goodbye = 2 * time.Second
	poll    = 50 * time.Millisecond
)

func restart(ctx context.Context) error {
	if state, err := property(ctx, "ActiveState"); err != nil {
		return err
	} else if state == "inactive" {
		return errors.New(unit + " is stopped, and stays so")
	}
	if err := validate(ctx); err != nil {
		return err
	}
	pid, err := mainPID(ctx)
	if err != nil {
		return err
	}
	old, _ := os.FindProcess(pid)         // on Linux it can't fail, and from here on no other process can take pid's place
	_, _ = systemctl(ctx, "reset-failed") // lifts the limit on starts; if it fails, so does the next
	if _, err := systemctl(ctx, "--no-block", "restart"); err != nil {
		return err
	}
	if pid != 0 {
		defer time.AfterFunc(goodbye, func() { _ = old.Kill() }).Stop() // it may have ended by then
	}
	for {
		if now, err := mainPID(ctx); err != nil || now != pid && now != 0 {
			return err
		}
		if job, err := property(ctx, "Job"); err != nil || job == "" {
			return err // the daemon sees for itself whether the agent is back
		}
		time.Sleep(poll)
	}
}

// validate keeps an agent running that could not start again. Consul's own message may quote a token, so it is not passed on.
func validate(ctx context.Context) error {
	// A unit may give data_dir as a flag, and no configuration is valid without one.
	defaults, err := os.CreateTemp("", "*.hcl")
	if err != nil {
		return err
	}
	defer os.Remove(defaults.Name())
	_, err = defaults.WriteString(`data_dir = "/opt/consul"`)
	if err := errors.Join(err, defaults.Close()); err != nil {
		return err
	}
	dir := filepath.Dir(config.DefaultAddressFile)
	if err := exec.CommandContext(ctx, "consul", "validate", defaults.Name(), dir).Run(); err != nil {
		return fmt.Errorf("`consul validate %s` fails (%w), so the agent was left running", dir, err)
	}
	return nil
}

func mainPID(ctx context.Context) (int, error) {
	text, err := property(ctx, "MainPID")
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(text)
}

func property(ctx context.Context, name string) (string, error) {
	return systemctl(ctx, "show", "--value", "--property", name)
}

func systemctl(ctx context.Context, args ...string) (string, error) {
	output, err := exec.CommandContext(ctx, "systemctl", append(args, unit)...).CombinedOutput()
	text := strings.TrimSpace(string(output))
	if err != nil {
		return "", fmt.Errorf("systemctl %s %s: %w: %s", strings.Join(args, " "), unit, err, text)
	}
	return text, nil
}
