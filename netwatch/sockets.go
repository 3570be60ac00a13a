package netwatch

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A Protocol is a transport, spelled as net.Dial spells it.
type Protocol string

// The transports that Listeners knows.
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
)

// A Listener is a socket that takes connections or datagrams from anyone.
type Listener struct {
	Addr netip.AddrPort
	// IPv6Only is set on a [::] socket that refuses IPv4.
	IPv6Only bool
	// Link is the index of the link that the socket is bound to, or 0 for any.
	Link int
	// Inode leads to the process that holds the socket.
	Inode uint32
}

// Accepts reports whether l receives what is sent to addr, on l's port, over the given link.
func (l Listener) Accepts(addr netip.Addr, link int) bool {
	if l.Link != 0 && l.Link != link {
		return false
	}
	switch l.Addr.Addr() {
	case netip.IPv4Unspecified():
		return addr.Is4()
	case netip.IPv6Unspecified():
		return addr.Is6() || !l.IPv6Only
	default:
		return l.Addr.Addr() == addr
	}
}

// AcceptsOn is Accepts for a link that may be in a VRF, whose listeners are bound to the VRF's device.
func (l Listener) AcceptsOn(addr netip.Addr, link Link) bool {
	return l.Accepts(addr, link.Index) || link.VRF != 0 && l.Accepts(addr, link.VRF)
}

// Listeners returns the listening sockets of this network namespace, by port.
func Listeners(protocol Protocol) (map[uint16][]Listener, error) { return listeners(protocol, 0) }

// ListenersOn is Listeners for one port. The kernel picks them out, so other ports cost next to nothing.
func ListenersOn(protocol Protocol, port uint16) ([]Listener, error) {
	byPort, err := listeners(protocol, port)
	return byPort[port], err
}

func listeners(protocol Protocol, port uint16) (map[uint16][]Listener, error) {
	query := diagRequest{Protocol: unix.IPPROTO_TCP, States: 1 << netlink.TCP_LISTEN}
	if protocol == UDP {
		query = diagRequest{Protocol: unix.IPPROTO_UDP, States: 1 << netlink.TCP_CLOSE} // not connected
	}
	sockets, err := query.list(port)
	if err != nil {
		return nil, fmt.Errorf("listing %s sockets: %w", protocol, err)
	}
	byPort := map[uint16][]Listener{}
	for _, s := range sockets {
		l := Listener{Addr: s.local(), IPv6Only: s.ipv6Only, Link: int(s.ID.Link), Inode: s.Inode}
		byPort[l.Addr.Port()] = append(byPort[l.Addr.Port()], l)
	}
	return byPort, nil
}

// A Connection is a TCP socket that its owner may be waiting on.
type Connection struct {
	Local, Peer netip.AddrPort
	// Established is false while it is being opened or closed.
	Established bool
	// SilentFor is the time since the peer was last heard from.
	SilentFor time.Duration

	family uint8
	id     socketID
}

// Connections returns the TCP connections of this network namespace on one local port, or on all for port 0.
func Connections(port uint16) ([]Connection, error) {
	const unattended = 1<<netlink.TCP_LISTEN | 1<<netlink.TCP_TIME_WAIT | 1<<netlink.TCP_CLOSE
	query := diagRequest{Protocol: unix.IPPROTO_TCP, States: ^uint32(unattended), Extensions: 1 << (netlink.INET_DIAG_INFO - 1)}
	sockets, err := query.list(port)
	if err != nil {
		return nil, fmt.Errorf("listing connections: %w", err)
	}
	connections := make([]Connection, len(sockets))
	for i, s := range sockets {
		connections[i] = Connection{s.local(), s.peer(), s.State == netlink.TCP_ESTABLISHED, s.silentFor, s.Family, s.ID}
	}
	return connections, nil
}

// Dialed returns the addresses that have yet to answer a TCP connection which this network namespace is opening.
func Dialed() ([]netip.Addr, error) {
	sockets, err := diagRequest{Protocol: unix.IPPROTO_TCP, States: 1 << netlink.TCP_SYN_SENT}.list(0)
	if err != nil {
		return nil, fmt.Errorf("listing connections: %w", err)
	}
	peers := make([]netip.Addr, len(sockets))
	for i, s := range sockets {
		peers[i] = s.peer().Addr()
	}
	return peers, nil
}

// Close resets the connection as `ss -K` does, unless it has ended. Its owner gets ECONNABORTED. It takes CAP_NET_ADMIN.
func (c Connection) Close() (closed bool, err error) {
	err = destroy(c.family, c.id)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESTALE) {
		return false, nil
	}
	return err == nil, err
}

// CanClose returns why this process can't close connections, if that is so.
// It closes a socket of its own, since the kernel looks a socket up before it checks for the capability.
func CanClose() error {
	var plain net.ListenConfig
	plain.SetMultipathTCP(false) // Go's default, whose listeners the kernel refuses to close
	listener, err := plain.Listen(context.Background(), "tcp4", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()

	id := socketID{Local: [16]byte{127, 0, 0, 1}, Cookie: [2]uint32{nl.TCPDIAG_NOCOOKIE, nl.TCPDIAG_NOCOOKIE}}
	binary.BigEndian.PutUint16(id.LocalPort[:], uint16(listener.Addr().(*net.TCPAddr).Port))
	return destroy(unix.AF_INET, id)
}
