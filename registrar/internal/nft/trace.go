package nft

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/ti-mo/conntrack"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/netwatch"
)

// connectTimeout is ample for a connection that never leaves the host.
const connectTimeout = 250 * time.Millisecond

// bypass is a [net.Dialer.Control] for a socket that our forwards must not apply to.
func (s Settings) bypass(_, _ string, socket syscall.RawConn) error {
	var refused error
	err := socket.Control(func(fd uintptr) { refused = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, int(s.Mark)) })
	return errors.Join(err, refused)
}

// Answers reports whether a TCP connection to at succeeds, through our forwards if any applies.
func Answers(ctx context.Context, at netip.AddrPort) bool {
	conn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", at.String())
	return err == nil && conn.Close() == nil
}

// Trace returns where the host's other NAT rules send a port, whoever made them
// and with whichever tool. It makes one connection, or sends one empty datagram,
// and asks conntrack where that went. The result is at itself if no rule applies.
func (s Settings) Trace(ctx context.Context, protocol netwatch.Protocol, at netip.AddrPort) (netip.AddrPort, error) {
	dialer := net.Dialer{Control: s.bypass}
	if protocol == netwatch.TCP { // UDP waits for nobody, and must not fail because the host is busy
		dialer.Timeout = connectTimeout
	}
	conn, err := dialer.DialContext(ctx, string(protocol), at.String())
	if err != nil {
		return netip.AddrPort{}, err
	}
	defer conn.Close()
	if protocol == netwatch.UDP {
		if _, err := conn.Write(nil); err != nil {
			return netip.AddrPort{}, err
		}
	}
	flows, err := conntrack.Dial(nil)
	if err != nil {
		return netip.AddrPort{}, err
	}
	defer flows.Close()
	from := conn.LocalAddr().(interface{ AddrPort() netip.AddrPort }).AddrPort()
	flow, err := flows.Get(conntrack.Flow{TupleOrig: conntrack.Tuple{
		IP:    conntrack.IPTuple{SourceAddress: from.Addr().Unmap(), DestinationAddress: at.Addr()},
		Proto: conntrack.ProtoTuple{Protocol: protocolNumber(protocol), SourcePort: from.Port(), DestinationPort: at.Port()},
	}})
	if errors.Is(err, unix.ENOENT) { // a host with no NAT tracks nothing
		return at, nil
	}
	if err == nil && protocol == netwatch.UDP {
		err = flows.Delete(flow) // or the next socket to get this port would bypass the forward too
	}
	return netip.AddrPortFrom(flow.TupleReply.IP.SourceAddress, flow.TupleReply.Proto.SourcePort), err
}

// Locate returns the network that a container is on, and the index of the link that
// goes when the container does: its port of a bridge, or else the link that leads to it.
// The container must have been heard from lately.
func Locate(network netwatch.Snapshot, container netip.Addr) (subnet netip.Prefix, link int, err error) {
	route := netwatch.RouteTo(container)
	via := network.Link(route.LinkIndex)
	if via.Index == 0 {
		return subnet, 0, fmt.Errorf("no link that is known leads to %s", container)
	}
	subnet, link = netip.PrefixFrom(container, container.BitLen()), via.Index
	for _, a := range via.Addresses {
		if a.Prefix.Contains(container) {
			subnet = a.Prefix.Masked()
		}
	}
	if via.Kind == "bridge" && route.Gw == nil {
		link, err = bridgePort(link, container)
	}
	return subnet, link, err
}

func bridgePort(bridge int, container netip.Addr) (int, error) {
	neighbours, err := netlink.NeighList(bridge, routingFamily(container))
	if err != nil {
		return 0, err
	}
	stations, err := netlink.NeighList(0, unix.AF_BRIDGE)
	if err != nil {
		return 0, err
	}
	if n := slices.IndexFunc(neighbours, func(n netlink.Neigh) bool { return netwatch.AddrOf(n.IP) == container }); n >= 0 {
		for _, station := range stations {
			if station.MasterIndex == bridge && bytes.Equal(station.HardwareAddr, neighbours[n].HardwareAddr) {
				return station.LinkIndex, nil
			}
		}
	}
	return 0, fmt.Errorf("%s is on no port of its bridge", container)
}

// Forget drops what conntrack knows of the flows to the From of these rules, but for TCP connections that were answered.
// A client that sends again from the same port would otherwise keep the old translation, or the lack of one.
func Forget(rules []Rule) error {
	if len(rules) == 0 {
		return nil
	}
	ports := map[string]bool{}
	for _, r := range rules {
		ports[portKey(r.Protocol, r.From)] = true
	}
	return forgetFlows(func(flow conntrack.Tuple, isAnswered bool) bool {
		to := netip.AddrPortFrom(flow.IP.DestinationAddress, flow.Proto.DestinationPort)
		return flow.Proto.Protocol == unix.IPPROTO_UDP && ports[portKey(netwatch.UDP, to)] ||
			flow.Proto.Protocol == unix.IPPROTO_TCP && ports[portKey(netwatch.TCP, to)] && !isAnswered
	})
}

// forgetFlows drops the flows whose first packet matches. The kernel decides on a translation only at a flow's first packet.
func forgetFlows(matches func(flow conntrack.Tuple, isAnswered bool) bool) error {
	conn, err := conntrack.Dial(nil)
	if err != nil {
		return fmt.Errorf("opening conntrack: %w", err)
	}
	defer conn.Close()
	flows, err := conn.Dump(nil)
	if err != nil {
		return fmt.Errorf("listing tracked flows: %w", err)
	}
	for _, flow := range flows {
		if !matches(flow.TupleOrig, flow.Status.SeenReply()) {
			continue
		}
		if err := conn.Delete(flow); err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("forgetting a flow to %s: %w", flow.TupleOrig.IP.DestinationAddress, err)
		}
	}
	return nil
}
