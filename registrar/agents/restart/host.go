package restart

import (
	"net/netip"
	"slices"
	"time"
)

const (
	// An address that lasts for less than steadyTime is not worth a restart, once there have been so many of those in a row.
	steadyTime       = 10 * time.Second
	mostQuickChanges = 6
)

// A hostTrack is what has been seen of the agent's destination.
type hostTrack struct {
	// destination is the last that there was, since changedAt. isOpen says that there is none now.
	destination  []netip.Addr
	changedAt    time.Time
	isOpen       bool
	quickChanges int
}

// calmAt returns when an address that keeps changing has stayed for long enough. It is zero for any other.
func (h hostTrack) calmAt() time.Time {
	if h.quickChanges < mostQuickChanges {
		return time.Time{}
	}
	return h.changedAt.Add(steadyTime)
}

// IsFlapping reports that a restart waits for the address to stop changing.
func (s State) IsFlapping(now time.Time) bool { return now.Before(s.host.calmAt()) }

func (s State) followHost(o Observation) State {
	if o.IsStranded || o.Cluster.HaveMoved {
		s.IsUnsettled, s.cluster.acceptedSince = true, time.Time{}
	}
	wasOpen := s.host.isOpen
	s.host.isOpen = o.Destination == nil
	switch {
	case s.host.isOpen:
	case s.host.destination == nil:
		s.host.destination = o.Destination
	case !slices.Equal(s.host.destination, o.Destination):
		s.host.quickChanges++
		if o.Now.Sub(s.host.changedAt) >= steadyTime {
			s.host.quickChanges = 0
		}
		s.host.destination, s.host.changedAt = o.Destination, o.Now
		s = s.Afresh(o.Now).withStaleProcess(o)
	case wasOpen: // the same lease is back, and a start may have failed for want of it
		s.retryAt, s.EventAt = time.Time{}, o.Now
	}
	return s
}
