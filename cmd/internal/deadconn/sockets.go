package deadconn

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

type connection struct {
	socket netlink.Socket
	local  netip.AddrPort
	peer   netip.Addr
	// silentFor is the time since the peer was last heard from.
	silentFor time.Duration
}

// connectionsFrom leaves out listeners, and the sockets that nobody waits on.
func connectionsFrom(addr netip.Addr) (connections []connection, err error) {
	families := []uint8{unix.AF_INET6} // these carry IPv4 too
	if addr.Is4() {
		families = append(families, unix.AF_INET)
	}
	for _, family := range families {
		sockets, err := netlink.SocketDiagTCPInfo(family)
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return nil, fmt.Errorf("listing sockets: %w", err)
		}
		for _, s := range sockets {
			id, state := s.InetDiagMsg.ID, s.InetDiagMsg.State
			if fromIP(id.Source) != addr || state == netlink.TCP_LISTEN || state == netlink.TCP_TIME_WAIT || state == netlink.TCP_CLOSE {
				continue
			}
			c := connection{*s.InetDiagMsg, netip.AddrPortFrom(addr, id.SourcePort), fromIP(id.Destination), math.MaxInt64}
			if s.TCPInfo != nil && state != netlink.TCP_SYN_SENT {
				c.silentFor = time.Duration(s.TCPInfo.Last_ack_recv) * time.Millisecond
			}
			connections = append(connections, c)
		}
	}
	return connections, nil
}

func fromIP(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

// A destroyRequest is struct inet_diag_req_v2 of linux/inet_diag.h. netlink.SocketDestroy knows only IPv4.
type destroyRequest struct {
	Family, Protocol    uint8
	_                   [6]byte
	SourcePort, DstPort [2]byte
	Source, Destination [16]byte
	Link                uint32
	// Cookie keeps a newer socket with the same addresses from being hit.
	Cookie [2]uint32
}

func (r destroyRequest) Len() int { return binary.Size(r) }

func (r destroyRequest) Serialize() []byte {
	wire, _ := binary.Append(nil, binary.NativeEndian, r) // cannot fail for a fixed-size struct
	return wire
}

// destroy resets a connection. Its owner gets ECONNABORTED.
func destroy(s netlink.Socket) error {
	r := destroyRequest{Family: s.Family, Protocol: unix.IPPROTO_TCP, Link: s.ID.Interface, Cookie: s.ID.Cookie}
	binary.BigEndian.PutUint16(r.SourcePort[:], s.ID.SourcePort)
	binary.BigEndian.PutUint16(r.DstPort[:], s.ID.DestinationPort)
	spell := net.IP.To16
	if s.Family == unix.AF_INET {
		spell = net.IP.To4
	}
	copy(r.Source[:], spell(s.ID.Source))
	copy(r.Destination[:], spell(s.ID.Destination))
	request := nl.NewNetlinkRequest(nl.SOCK_DESTROY, unix.NLM_F_ACK)
	request.AddData(r)
	_, err := request.Execute(unix.NETLINK_SOCK_DIAG, 0)
	return err
}
