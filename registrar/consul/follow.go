package consul

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// An agent may be reached at an address of this host that moves. Our calls then go to wherever it listens now, and
// never to the old address once that has left: its next holder would get our tokens.

// whereabouts is what is known of where an agent on this host may be.
type whereabouts struct {
	host atomic.Pointer[binder.Host]
	// shadow is a lost address that can be reached for a moment.
	shadow atomic.Pointer[netip.Addr]
}

// Follow tells the client of the host's addresses.
func (c *Client) Follow(host binder.Host) {
	old := c.where.host.Swap(&host)
	if old != nil && host.Follows(c.Host()) && !old.History.ChangedAt().Equal(host.History.ChangedAt()) {
		c.closeIdle()
	}
}

// UseShadow lets the client call an address that has left the host, or with zero, no longer.
func (c *Client) UseShadow(addr netip.Addr) {
	if old := c.where.shadow.Swap(&addr); old != nil && *old != addr {
		c.closeIdle()
	}
}

// Host returns the agent's address as it was configured, or zero for a name or a unix socket.
func (c *Client) Host() netip.Addr { return definition.ParseAddr(c.URL.Hostname()) }

// places returns the addresses at which to look for an agent that was configured at addr, likeliest first.
func (w *whereabouts) places(addr netip.Addr) []netip.Addr {
	host, shadow := cmp.Or(w.host.Load(), new(binder.Host)), cmp.Or(w.shadow.Load(), new(netip.Addr))
	return host.Places(addr, *shadow)
}

func (w *whereabouts) following(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		at, notLiteral := netip.ParseAddrPort(address)
		if notLiteral != nil {
			return dial(ctx, network, address)
		}
		err = fmt.Errorf("%s has left this host", at.Addr())
		for _, place := range w.places(at.Addr()) {
			if conn, err = dial(ctx, network, netip.AddrPortFrom(place, at.Port()).String()); err == nil {
				break
			}
		}
		return conn, err
	}
}
