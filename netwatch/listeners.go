package netwatch

import (
	"encoding/binary"
	"fmt"
	"net/netip"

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
	// The kernel filters by state, so a host's open connections cost nothing.
	// netlink.SocketDiagTCP would fetch them all, and drops IPv6Only.
	query := diagQuery{Protocol: unix.IPPROTO_TCP, States: 1 << netlink.TCP_LISTEN}
	if protocol == UDP {
		query = diagQuery{Protocol: unix.IPPROTO_UDP, States: 1 << netlink.TCP_CLOSE} // not connected
	}
	binary.BigEndian.PutUint16(query.Port[:], port)
	byPort := map[uint16][]Listener{}
	for _, query.Family = range []uint8{unix.AF_INET, unix.AF_INET6} {
		messages, err := query.dump()
		if err != nil {
			return nil, fmt.Errorf("listing %s sockets: %w", protocol, err)
		}
		for _, m := range messages {
			l, err := parseListener(m)
			if err != nil {
				return nil, fmt.Errorf("listing %s sockets: %w", protocol, err)
			}
			byPort[l.Addr.Port()] = append(byPort[l.Addr.Port()], l)
		}
	}
	return byPort, nil
}

// HasClients reports that a TCP connection to this port of this host is open. It is false where the kernel won't tell.
func HasClients(port uint16) bool {
	query := diagQuery{Protocol: unix.IPPROTO_TCP, States: 1 << netlink.TCP_ESTABLISHED}
	binary.BigEndian.PutUint16(query.Port[:], port)
	for _, query.Family = range []uint8{unix.AF_INET, unix.AF_INET6} {
		if messages, _ := query.dump(); len(messages) > 0 {
			return true
		}
	}
	return false
}

// diagQuery is struct inet_diag_req_v2 of linux/inet_diag.h.
type diagQuery struct {
	Family, Protocol uint8
	_                [2]byte
	States           uint32
	Port             [2]byte // the local one, or 0 for any
	_                [46]byte
}

func (q diagQuery) dump() ([][]byte, error) {
	req := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
	req.AddData(q)
	return req.Execute(unix.NETLINK_SOCK_DIAG, nl.SOCK_DIAG_BY_FAMILY)
}

func (q diagQuery) Len() int { return binary.Size(q) }

func (q diagQuery) Serialize() []byte {
	wire, _ := binary.Append(nil, binary.NativeEndian, q) // cannot fail for a fixed-size struct
	return wire
}

// diagAnswer is struct inet_diag_msg.
type diagAnswer struct {
	Family uint8
	_      [3]byte
	Port   [2]byte
	_      [2]byte
	Source [16]byte
	_      [16]byte
	Link   uint32
	_      [28]byte
}

func parseListener(message []byte) (Listener, error) {
	var answer diagAnswer
	size, err := binary.Decode(message, binary.NativeEndian, &answer)
	if err != nil {
		return Listener{}, err
	}
	attrs, err := nl.ParseRouteAttr(message[size:])
	if err != nil {
		return Listener{}, err
	}
	addr := netip.AddrFrom16(answer.Source).Unmap()
	if answer.Family == unix.AF_INET {
		addr = netip.AddrFrom4([4]byte(answer.Source[:4]))
	}
	l := Listener{Addr: netip.AddrPortFrom(addr, binary.BigEndian.Uint16(answer.Port[:])), Link: int(answer.Link)}
	for _, attr := range attrs {
		if attr.Attr.Type == netlink.INET_DIAG_SKV6ONLY {
			l.IPv6Only = attr.Value[0] != 0
		}
	}
	return l, nil
}
