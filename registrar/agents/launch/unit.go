package launch

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
)

// DaemonUnit is readdress's own, and so never an agent's.
const DaemonUnit = "readdress.service"

// unitOf returns the system unit whose main process pid is. A unit that merely supervises it does not count.
func unitOf(ctx context.Context, pid int) (unit string, killsChildren bool) {
	cgroups, _ := os.ReadFile(procFile(pid, "cgroup"))
	unit = serviceIn(string(cgroups))
	if unit == "" || unit == DaemonUnit {
		return "", false
	}
	properties, err := Properties(ctx, unit, "MainPID", "KillMode")
	if err != nil || properties["MainPID"] != strconv.Itoa(pid) {
		return "", false
	}
	return unit, properties["KillMode"] != "process" && properties["KillMode"] != "none"
}

// serviceIn returns the outermost service in a process's cgroups, which for a user's own services is that user's manager.
func serviceIn(cgroups string) string {
	for part := range strings.FieldsFuncSeq(cgroups, func(r rune) bool { return r == '/' || r == '\n' }) {
		if strings.HasSuffix(part, ".service") {
			return part
		}
	}
	return ""
}

// Properties asks systemd about a unit.
func Properties(ctx context.Context, unit string, names ...string) (map[string]string, error) {
	output, err := Systemctl(ctx, "show", "--property", strings.Join(names, ","), "--", unit)
	properties := map[string]string{}
	for line := range strings.SplitSeq(output, "\n") {
		name, value, _ := strings.Cut(line, "=")
		properties[name] = strings.TrimSpace(properties[name] + " " + value) // some come once for each item
	}
	return properties, err
}

// Systemctl runs that program, and returns its output.
func Systemctl(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "systemctl", args...)
	cmd.Env = Environment()
	var complaint strings.Builder
	cmd.Stderr = &complaint
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("systemctl %s: %w: %s", strings.Join(args, " "), err, strings.TrimSpace(complaint.String()))
	}
	return strings.TrimSpace(string(output)), nil
}

// Environment returns ours for a program that we run. That must not speak to systemd in our name, as systemctl or an agent would.
func Environment() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "NOTIFY_SOCKET=") })
}
