package admin

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/internal/nft"
)

func probe() (a Abilities) {
	if err := netwatch.CanClose(); err != nil {
		a.NoClose, a.IsUnprivileged = err.Error(), errors.Is(err, unix.EPERM)
	}
	if err := nft.Check(); err != nil {
		a.NoGoodbye = err.Error()
	}
	return a
}

// checkLost refuses an address that works. A deprecated one may look as if it did, when it is no longer routed.
func checkLost(addr netip.Addr) (netwatch.Snapshot, error) {
	network, err := netwatch.Read(netwatch.Options{})
	_, address := network.Find(addr)
	isLocal := network.Works(addr) && !address.Deprecated || !network.Has(addr) && netwatch.IsLocal(addr) && !nft.SaysGoodbye()
	if err == nil && (isLocal || !addr.IsGlobalUnicast()) {
		err = fmt.Errorf("%s works on this host", addr.WithZone(""))
	}
	return network, err
}

func beginGoodbye(g nft.Goodbye) error {
	const mostPorts = 32
	network, err := netwatch.Read(netwatch.Options{})
	if g.Lost.IsValid() {
		network, err = checkLost(g.Lost)
	}
	isUnfit := func(p nft.Pool) bool { return p.To.IsValid() && !p.To.Addr().IsGlobalUnicast() }
	switch {
	case err != nil:
		return err
	case !network.Works(g.From), g.Lost.IsValid() && g.From.Is4() != g.Lost.Is4(),
		len(g.Ports)+len(g.Pools)+len(g.Cut) > mostPorts, slices.ContainsFunc(g.Pools, isUnfit):
		return fmt.Errorf("no goodbye can leave from %s", g.From.WithZone(""))
	}
	return g.Begin()
}

func endGoodbye(g nft.Goodbye) error {
	var ports []uint16
	for _, pool := range g.Pools {
		ports = append(ports, pool.Port)
	}
	return nft.EndGoodbye(ports...)
}

func closeConnections(r Request) (closed int, err error) {
	network, err := checkLost(r.Lost)
	if err != nil {
		return 0, err
	}
	connections, err := netwatch.Connections(0)
	for _, conn := range connections {
		if conn.Local.Addr() != r.Lost || slices.Contains(r.Spare, conn.Local.Port()) || network.Has(r.Lost) && mayWork(conn, network, r.OutFor) {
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
