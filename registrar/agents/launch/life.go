package launch

import (
	"context"
	"slices"
	"strconv"
	"time"
)

// A Life says whether an agent has a process, also one that does not listen, and what its supervisor makes of it.
type Life struct {
	// PID is 0 if no process is seen. HasListened says that it is the one that was last found by its port.
	PID         int  `json:"pid,omitempty"`
	HasListened bool `json:"has_listened,omitempty"`
	// Unit is empty for an agent that has none.
	Unit UnitState `json:"unit,omitempty"`
}

// A UnitState sums up what systemd says of an agent's unit.
type UnitState string

// The states of a unit.
const (
	// Up is a unit that runs, or that systemd is about to start.
	Up UnitState = "up"
	// FailedAtStart is a unit that systemd has given up on, as after a boot with a new lease.
	FailedAtStart UnitState = "failed at its start"
	// Failed is one whose process has run for a while. A stop by the operator can leave it so.
	Failed  UnitState = "failed"
	Stopped UnitState = "stopped"
)

// Life looks for the process of an agent that was started as l says.
func (l Launch) Life(ctx context.Context, program Program) (life Life) {
	if l.Unit != "" {
		life.PID, life.Unit = unitLife(ctx, l.Unit)
	}
	if life.Unit == "" && l.PID != 0 {
		life.PID, _ = findProcess(program, func(_ int, args []string) bool {
			return slices.Equal(parseCommandLine(program, args[2:], l.Dir).Places, l.Places)
		})
	}
	life.HasListened = life.PID != 0 && life.PID == l.PID
	return life
}

// unitLife returns no state if systemd can't be asked.
func unitLife(ctx context.Context, name string) (pid int, _ UnitState) {
	const startTime = 10 * time.Second
	const beganKey, endedKey = "ExecMainStartTimestampMonotonic", "ExecMainExitTimestampMonotonic"

	unit, _ := Properties(ctx, name, "MainPID", "ActiveState", beganKey, endedKey)
	pid, _ = strconv.Atoi(unit["MainPID"])
	began, _ := time.ParseDuration(unit[beganKey] + "us")
	ended, _ := time.ParseDuration(unit[endedKey] + "us")
	switch state := unit["ActiveState"]; {
	case state == "":
		return 0, ""
	case state == "failed" && ended-began < startTime:
		return 0, FailedAtStart
	case state == "failed":
		return 0, Failed
	case state == "inactive" || state == "deactivating":
		return pid, Stopped
	}
	return pid, Up
}
