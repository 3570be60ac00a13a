// Package deadconn closes the TCP connections of an address that is lost. The kernel would let their
// owners wait for minutes, and a Nomad client loses its allocations long before that.
package deadconn

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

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
		if link, _ := network.Find(d.From); !seen || !at.IsZero() && !now.Before(at) {
			closed, err := c.closeFrom(d, network, now)
			if at = (time.Time{}); link.Index != 0 || err != nil {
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
	link, _ := network.Find(d.From)
	if link.Index == 0 && routeTo(d.From).Type == unix.RTN_LOCAL {
		return 0, nil // it is back already, or a route makes it ours without an address
	}
	connections, err := connectionsFrom(d.From)
	for _, conn := range connections {
		if c.Spare != nil && c.Spare(conn.local) || link.Index != 0 && conn.mayWork(network, now.Sub(d.OutSince)) {
			continue
		}
		if err := destroy(conn.socket); err == nil {
			closed++
		} else if !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ESTALE) { // or else it has ended by itself
			return closed, err
		}
	}
	return closed, err
}

// mayWork is for an address that is still on the host, on a link without carrier. The host itself
// reaches that, and so do its containers and the neighbours on another link.
func (c connection) mayWork(network netwatch.Snapshot, outFor time.Duration) bool {
	const tick = 100 * time.Millisecond // the kernel's clock for sockets is coarse
	if c.silentFor < outFor-tick {
		return true
	}
	route := routeTo(c.peer)
	isNeighbour := route.Gw == nil && route.Via == nil
	return isNeighbour && slices.ContainsFunc(network.Links, func(l netwatch.Link) bool { return l.Index == route.LinkIndex && l.Carrier })
}

// routeTo returns the zero route if there is none.
func routeTo(addr netip.Addr) netlink.Route {
	if routes, _ := netlink.RouteGet(addr.AsSlice()); len(routes) > 0 {
		return routes[0]
	}
	return netlink.Route{}
}
