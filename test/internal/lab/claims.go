package lab

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"os"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// CountClaims counts the frames by which the link's host tells its neighbours that it has an address:
// ARP packets and neighbour solicitations that come from it, and neighbour advertisements for it.
func (l *Link) CountClaims(address string) *atomic.Int32 {
	l.host.Helper()
	all := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	var fd int
	require.NoError(l.host, l.host.world.wires.Do(func() (err error) {
		if fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
			return err
		}
		return unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: all, Ifindex: l.far.Attrs().Index})
	}))
	wire := os.NewFile(uintptr(fd), "wire")
	l.host.Cleanup(func() { _ = wire.Close() })

	var claims atomic.Int32
	go func() {
		frame := make([]byte, 128)
		for _, err := wire.Read(frame); err == nil; _, err = wire.Read(frame) {
			if bytes.Equal(frame[6:12], l.Device.Attrs().HardwareAddr) && isClaim(frame, netip.MustParseAddr(address).AsSlice()) {
				claims.Add(1)
			}
		}
	}()
	return &claims
}

func isClaim(frame, address []byte) bool {
	const solicitation, advertisement = 135, 136
	packet := frame[14:]
	at := func(offset int) bool { return bytes.HasPrefix(packet[offset:], address) }
	switch binary.BigEndian.Uint16(frame[12:]) {
	case unix.ETH_P_ARP:
		return at(14)
	case unix.ETH_P_IPV6:
		return packet[6] == unix.IPPROTO_ICMPV6 && (packet[40] == solicitation && at(8) || packet[40] == advertisement && at(48))
	}
	return false
}
