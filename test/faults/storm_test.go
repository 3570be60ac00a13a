package faults

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// A storm comes in gusts of so many renumberings. A busy machine can slow one
// to a lull, in which readdress is right to follow each change.
const (
	gust = 125
	lull = 250 * time.Millisecond
)

func TestAStormThatOverflowsNetlinkEndsOnTheRightAddress(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := newSite(h, 1)
		s.daemon.Start()
		calm, start := s.daemon.PeakResident(), time.Now()

		address, issued, lulls := first, 0, 0
		storm := func(events int) {
			for range events / (2 * gust) {
				began := time.Now()
				for range gust {
					issued++
					next := fmt.Sprintf("10.%d.%d.1", issued>>8, issued&0xff)
					s.Renumber(address, next)
					address = next
				}
				if time.Since(began) > lull {
					lulls++
				}
			}
		}
		storm(45_000)
		// readdress may well keep up. While it is frozen it can't, and the event that matters is lost.
		s.daemon.Pause()
		storm(5_000)
		dropped := s.droppedEvents()
		s.Renumber(address, second)
		require.Greater(h, s.droppedEvents(), dropped, "the kernel has dropped the last events")
		lasted := time.Since(start)
		s.daemon.Resume()

		s.waitWholeOn(second)
		s.daemon.WaitHealthy()
		writes, growth := len(s.Front.Writes()), s.daemon.PeakResident()-calm
		h.Logf("%d events dropped in %s, with %d lulls; %d writes; %.1f MB more memory", dropped, lasted.Round(time.Millisecond), lulls, writes, float64(growth)/1e6)
		require.LessOrEqual(h, writes, 20+int(2*lasted.Seconds())+lulls*gust, "a few writes until the storm is recognised, then two a second")
		require.Less(h, growth, 2*calm)
	})
}

// droppedEvents returns the kernel's count of what did not fit into the host's netlink sockets.
func (s *site) droppedEvents() (total int) {
	const dropsColumn = 8
	_, sockets, _ := strings.Cut(s.ReadFile(fmt.Sprintf("/proc/%d/net/netlink", s.daemon.PID())), "\n")
	for line := range strings.Lines(sockets) {
		drops, err := strconv.Atoi(strings.Fields(line)[dropsColumn])
		require.NoError(s, err)
		total += drops
	}
	return total
}
