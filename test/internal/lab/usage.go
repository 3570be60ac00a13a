package lab

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// CPU returns the processor time that the process has used, in all its threads.
func (p *Process) CPU() time.Duration {
	p.host.Helper()
	const schedulerClock = 2 // as in clock_getcpuclockid(3)
	var used unix.Timespec
	require.NoError(p.host, unix.ClockGettime(int32(^p.PID()<<3|schedulerClock), &used))
	return time.Duration(used.Nano())
}

// Resident returns how many bytes of the process are in memory.
func (p *Process) Resident() int { return p.counter("status", "VmRSS") << 10 }

// PeakResident returns the most that [Process.Resident] has been.
func (p *Process) PeakResident() int { return p.counter("status", "VmHWM") << 10 }

// DiskWrites returns how many bytes the process has sent to a disk.
func (p *Process) DiskWrites() int { return p.counter("io", "write_bytes") }

func (p *Process) counter(file, name string) int {
	p.host.Helper()
	_, rest, found := strings.Cut(p.host.ReadFile(fmt.Sprintf("/proc/%d/%s", p.PID(), file)), "\n"+name+":")
	require.True(p.host, found, "no %s for %s", name, p.name)
	n, err := strconv.Atoi(strings.Fields(rest)[0])
	require.NoError(p.host, err)
	return n
}
