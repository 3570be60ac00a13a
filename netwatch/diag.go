package netwatch

import (
	"encoding/binary"
	"errors"
	"math"
	"net/netip"
	"time"
	"unsafe"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// This file speaks sock_diag. The netlink library's own calls fetch every socket whatever its
// state and port, leave out IPV6_V6ONLY, and can close IPv4 sockets only.

// socketID is struct inet_diag_sockid of linux/inet_diag.h.
type socketID struct {
	LocalPort, PeerPort [2]byte
	Local, Peer         [16]byte
	Link                uint32
	// Cookie tells a socket from a later one with the same addresses.
	Cookie [2]uint32
}

// diagRequest is struct inet_diag_req_v2.
type diagRequest struct {
	Family, Protocol, Extensions uint8
	_                            byte
	States                       uint32
	ID                           socketID
}

// diagMessage is struct inet_diag_msg.
type diagMessage struct {
	Family, State uint8
	_             [2]byte
	ID            socketID
	_             [16]byte
	Inode         uint32
}

// A socket is a diagMessage with its attributes.
type socket struct {
	diagMessage
	ipv6Only  bool
	silentFor time.Duration
}

func (r diagRequest) Len() int { return binary.Size(r) }

func (r diagRequest) Serialize() []byte {
	wire, _ := binary.Append(nil, binary.NativeEndian, r) // cannot fail for a fixed-size struct
	return wire
}

// list has the kernel pick out the sockets in r's states, on one local port or on all for port 0.
func (r diagRequest) list(port uint16) (sockets []socket, err error) {
	binary.BigEndian.PutUint16(r.ID.LocalPort[:], port)
	for _, r.Family = range []uint8{unix.AF_INET, unix.AF_INET6} {
		req := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
		req.AddData(r)
		messages, err := req.Execute(unix.NETLINK_SOCK_DIAG, nl.SOCK_DIAG_BY_FAMILY)
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return nil, err
		}
		for _, message := range messages {
			s, err := parseSocket(message)
			if err != nil {
				return nil, err
			}
			sockets = append(sockets, s)
		}
	}
	return sockets, nil
}

func parseSocket(message []byte) (socket, error) {
	s := socket{silentFor: math.MaxInt64}
	size, err := binary.Decode(message, binary.NativeEndian, &s.diagMessage)
	if err != nil {
		return s, err
	}
	attrs, err := attributes(message[size:])
	s.ipv6Only = len(attrs[netlink.INET_DIAG_SKV6ONLY]) > 0 && attrs[netlink.INET_DIAG_SKV6ONLY][0] != 0

	const lastAckAt = unsafe.Offsetof(unix.TCPInfo{}.Last_ack_recv)
	if info := attrs[netlink.INET_DIAG_INFO]; len(info) > int(lastAckAt) && s.State != netlink.TCP_SYN_SENT {
		s.silentFor = time.Duration(number(info[lastAckAt:])) * time.Millisecond
	}
	return s, err
}

func (s socket) local() netip.AddrPort { return s.end(s.ID.Local, s.ID.LocalPort) }
func (s socket) peer() netip.AddrPort  { return s.end(s.ID.Peer, s.ID.PeerPort) }

func (s socket) end(raw [16]byte, port [2]byte) netip.AddrPort {
	addr := netip.AddrFrom16(raw).Unmap() // an IPv6 socket may carry IPv4
	if s.Family == unix.AF_INET {
		addr = netip.AddrFrom4([4]byte(raw[:4]))
	}
	return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(port[:]))
}

func destroy(family uint8, id socketID) error {
	req := nl.NewNetlinkRequest(nl.SOCK_DESTROY, unix.NLM_F_ACK)
	req.AddData(diagRequest{Family: family, Protocol: unix.IPPROTO_TCP, ID: id})
	_, err := req.Execute(unix.NETLINK_SOCK_DIAG, 0)
	return err
}
