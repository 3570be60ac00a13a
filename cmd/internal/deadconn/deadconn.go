// Package deadconn closes the TCP connections of an address that is lost. The kernel would let their
// owners wait for minutes, and a Nomad client loses its allocations long before that.
package deadconn

import (
	"net/netip"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/cmd/internal/history"
	"github.com/readdress/readdress/netwatch"
)

// again is how often an address on a link without carrier is looked at: programs can still connect from it.
const again = 5 * time.Second

// A Closer must not be used concurrently.
type Closer struct {
	Log *zap.Logger
	// Spare reports a local address and port whose connections work all the same. It may be nil.
	Spare func(local netip.AddrPort) bool

	// due is when each lost address is to be looked at again. It is zero for never.
	due map[netip.Addr]time.Time
}

// Update closes what is dead, and returns when it must be called again, if ever.
func (c *Closer) Update(departures []history.Departure, network netwatch.Snapshot, now time.Time) (next time.Time) {
	due := map[netip.Addr]time.Time{}
	for _, d := range departures {
		if !d.Lost(now) {
			continue
		}
		at, seen := c.due[d.From]
		if !seen || !at.IsZero() && !now.Before(at) {
			closed, err := c.closeFrom(d, network, now)
			if at = (time.Time{}); network.Has(d.From) || err != nil {
				at = now.Add(again)
			}
			if closed > 0 {
				c.Log.Info("dead connections closed", zap.Stringer("address", d.From), zap.Int("connections", closed))
			}
			if err != nil && !seen {
				c.Log.Warn("dead connections not closed", zap.Stringer("address", d.From), zap.Error(err))
			}
		}
		if due[d.From] = at; !at.IsZero() && (next.IsZero() || at.Before(next)) {
			next = at
		}
	}
	c.due = due
	return next
}

func (c *Closer) closeFrom(d history.Departure, network netwatch.Snapshot, now time.Time) (closed int, err error) {
	isOnHost := network.Has(d.From)
	if !isOnHost && netwatch.IsLocal(d.From) {
		return 0, nil // it is back already, or a route makes it ours without an address
	}
	connections, err := netwatch.Connections(0)
	for _, conn := range connections {
		if conn.Local.Addr() != d.From || c.Spare != nil && c.Spare(conn.Local) || isOnHost && mayWork(conn, network, now.Sub(d.OutSince)) {
			continue
		}
		wasOpen, err := conn.Close()
		if err != nil {
			return closed, err
		}
		if wasOpen {
			closed++
		}
	}
	return closed, err
}

// mayWork is for an address that is still on the host, on a link without carrier. The host itself
// reaches that, and so do its containers and the neighbours on another link.
func mayWork(conn netwatch.Connection, network netwatch.Snapshot, outFor time.Duration) bool {
	const tick = 100 * time.Millisecond // the kernel's clock for sockets is coarse
	if conn.SilentFor < outFor-tick {
		return true
	}
	route := netwatch.RouteTo(conn.Peer.Addr())
	isNeighbour := route.Gw == nil && route.Via == nil
	return isNeighbour && network.Link(route.LinkIndex).Carrier
}
